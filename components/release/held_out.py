"""The studies behind a model version, and the ones on which it may be judged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.data.records import Manifest, Study
from glve_cedt.components.release.gate import SPLIT
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace


@dataclass(frozen=True)
class GateStudies:
    judged: list[Study]
    training: list[Study]  # the candidate's, for the scoring protocol
    note: str
    fingerprint: str
    left_out: int


def manifest_of(version: Version, workspace: Workspace) -> Manifest:
    uri = Lineage.of(version).manifest
    try:
        return read_manifest(local_copy(uri, workspace))
    except InputError as error:
        raise InputError(
            f"The manifest that {version} was trained on can't be read: {error} "
            "To use a version from another machine, train with the setting storage.uri."
        ) from None


def with_images(version: Version, studies: Sequence[Study], workspace: Workspace) -> list[Study]:
    """The version's studies, with their images fetched or unpacked again if this machine doesn't have them."""
    if all(Path(image.uri).exists() for study in studies for image in study.images):
        return list(studies)
    lineage = Lineage.of(version)
    again = read_studies(ingest(lineage.dataset, lineage.source, workspace, lineage.split_file or None))
    now = {image.sha256: image.uri for study in again for image in study.images}
    return [
        replace(study, images=tuple(replace(image, uri=now.get(image.sha256, image.uri)) for image in study.images))
        for study in studies
    ]


def gate_studies(candidate: Version, champion: Version | None, table: str | None, workspace: Workspace) -> GateStudies:
    """Leaves out every study that shares a patient or an image with either model's training or test split."""
    manifest = manifest_of(candidate, workspace)
    own = read_studies(manifest)
    theirs = read_studies(manifest_of(champion, workspace)) if champion else []
    if table:
        manifest = ingest("studies", table, workspace)
        offered, note = read_studies(manifest), f"the gate set {table}"
    else:
        offered = [study for study in own if study.split == "val"]
        note = f"the validation split, on which {'both models were' if champion else 'the model was'} tuned"
    closed = {one for study in (*own, *theirs) if study.split != "val" for one in _identifiers(study)}
    judged = [replace(study, split=SPLIT) for study in offered if closed.isdisjoint(_identifiers(study))]
    if not judged:
        raise InputError(
            f"No study is left to judge on in {note}: each shares a patient or an image with a training or test "
            "split. Name other studies with --set gate.studies=TABLE."
        )
    return GateStudies(
        judged=judged if table else with_images(candidate, judged, workspace),
        training=[replace(study, id=f"training {study.id}") for study in own if study.split == "train"],
        note=note,
        fingerprint=manifest.fingerprint,
        left_out=len(offered) - len(judged),
    )


def refuse_training_images(version: Version, studies: Sequence[Study], workspace: Workspace) -> None:
    own = read_studies(manifest_of(version, workspace))
    trained = {image.sha256 for study in own if study.split == "train" for image in study.images}
    if seen := [study for study in studies if any(image.sha256 in trained for image in study.images)]:
        raise InputError(
            f"{version} was trained on {len(seen)} studies of this {seen[0].split} split, such as {seen[0].id}. "
            "Give the split that it was trained with, or other studies."
        )


def _identifiers(study: Study) -> list[str]:
    return [f"patient {study.patient.casefold()}", *(image.sha256 for image in study.images)]
