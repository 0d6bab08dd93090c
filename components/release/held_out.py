"""The studies behind a model version, and the ones on which it may be judged."""

import json
import logging
from dataclasses import dataclass, replace
from itertools import compress

from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.leakage import already_seen
from glve_cedt.components.data.manifest import read_manifest, read_studies, write_manifest
from glve_cedt.components.data.mixture import with_section
from glve_cedt.components.data.records import Exclusion, Manifest, Study
from glve_cedt.components.data.relocation import with_local_images
from glve_cedt.components.release.gate import SPLIT
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

MAX_SEEN_SHARE = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GateStudies:
    judged: list[Study]
    training: list[Study]  # the candidate's, for the scoring protocol
    note: str
    fingerprint: str
    left_out: int


def manifest_of(version: Version, workspace: Workspace, uri: str | None = None) -> Manifest:
    """That of its studies with reports, unless `uri` names another of its own."""
    try:
        return read_manifest(local_copy(uri or Lineage.of(version).manifest, workspace))
    except InputError as error:
        raise InputError(
            f"The manifest that {version} was trained on can't be read: {error} "
            "To use a version from another machine, train with the setting storage.uri."
        ) from None


def gate_studies(candidate: Version, champion: Version | None, table: str | None, workspace: Workspace) -> GateStudies:
    """Leaves out every study that shares a patient or a picture with either model's training or test split."""
    manifest, lineage = manifest_of(candidate, workspace), Lineage.of(candidate)
    own = read_studies(manifest)
    known = [*own, *_labelled_training(candidate, workspace)]
    if champion:
        known += [*read_studies(manifest_of(champion, workspace)), *_labelled_training(champion, workspace)]
    if table:
        manifest = ingest("studies", table, workspace)
        written = (with_section(study, lineage.section or "findings") for study in read_studies(manifest))
        offered, note = [study for study in written if study.report], f"the gate set {table}"
        if not offered:
            raise InputError(f"{table} has no report with the section that {candidate} writes. Name other studies.")
    else:
        offered = [study for study in own if study.split == "val"]
        note = f"the validation split, on which {'both models were' if champion else 'the model was'} tuned"
    closed = [study for study in known if study.split != "val"]
    seen = already_seen(offered, closed, tables_share_patients=bool(table))
    judged = [replace(study, split=SPLIT) for study, is_seen in zip(offered, seen, strict=True) if not is_seen]
    if not judged:
        raise InputError(
            f"No study is left to judge on in {note}: each shares a patient or an image with a training or test "
            "split. Name other studies with --set gate.studies=TABLE."
        )
    return GateStudies(
        judged=with_local_images(judged, lineage.report_sources(), workspace),
        training=[replace(study, id=f"training {study.id}") for study in own if study.split == "train"],
        note=note,
        fingerprint=manifest.fingerprint,
        left_out=len(offered) - len(judged),
    )


def without_training_studies(version: Version, manifest: Manifest, split: str, workspace: Workspace) -> Manifest:
    """Less the studies of `split` that the version was trained on. If that is most of them, the split is wrong."""
    own = manifest_of(version, workspace)
    trained = [*(one for one in read_studies(own) if one.split == "train"), *_labelled_training(version, workspace)]
    studies = read_studies(manifest)
    scored = [study for study in studies if study.split == split]
    seen = list(compress(scored, already_seen(scored, trained, tables_share_patients=False)))
    if len(seen) > MAX_SEEN_SHARE * len(scored):
        raise InputError(
            f"{version} was trained on {len(seen)} studies of this {split} split, such as {seen[0].id}. "
            "Give the split that it was trained with, or other studies."
        )
    if not seen:
        return manifest
    log.warning(
        "%d studies, such as %s, are left out: %s has seen their patient or picture.", len(seen), seen[0].id, version
    )
    left_out = {study.id for study in seen}
    kept = [study for study in studies if study.id not in left_out]
    excluded = [Exclusion(id, "seen in training") for id in left_out]
    return write_manifest(manifest.dataset, kept, excluded, workspace, synthetic=manifest.synthetic)


def _labelled_training(version: Version, workspace: Workspace) -> list[Study]:
    manifests = [
        manifest_of(version, workspace, uri) for uri in json.loads(Lineage.of(version).label_manifests or "[]")
    ]
    return [study for manifest in manifests for study in read_studies(manifest) if study.split == "train"]
