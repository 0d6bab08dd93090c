"""The studies on which the gate judges: those that set no weight, threshold or choice of the candidate's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from glve_cedt.components.data.data_source import DataSource, table_or_kind
from glve_cedt.components.data.ingestion.ingest import ingest_source, with_local_images
from glve_cedt.components.data.mixture import with_section
from glve_cedt.components.data.records import WITH_OWN_TABLE, Study
from glve_cedt.components.data.truth import has_truth
from glve_cedt.components.evaluation.chexbert_labels import chexbert_states, with_chexbert_labels
from glve_cedt.components.evaluation.reports.scorer import CHEXBERT
from glve_cedt.components.release.gate import SPLIT
from glve_cedt.components.release.lineage import ADAPTED, IMPORTED, Lineage
from glve_cedt.components.release.seen import GATE, RELEASE, TEST, TRAIN, VAL, Seen
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.storage.s3 import share
from glve_cedt.infra.storage.workspace import Workspace

OUTSIDE_SET = "Name other studies with --set gate.studies=TABLE"


@dataclass(frozen=True)
class GateStudies:
    judged: list[Study]
    note: str
    fingerprint: str
    left_out: int
    unseen: bool  # False where the candidate has none but those that it was tuned on
    outside_set: Seen  # empty for the candidate's own studies


def gate_studies(
    candidate: Version, seen: Seen, champion_seen: Seen, settings: Settings, workspace: Workspace
) -> GateStudies:
    """Also leaves out what shares a patient or a picture with the champion's training or test split."""
    lineage, outside, outside_set = Lineage.of(candidate), settings.gate.studies, Seen()
    offering, fingerprint = seen.own.having(GATE), lineage.fingerprint
    unseen = bool(outside or offering)
    if outside:
        outside_set, fingerprint = _ingested(_with_own_headers(table_or_kind(outside), lineage), settings, workspace)
        offering, note = outside_set, f"the gate set {outside}"
    elif lineage.origin == IMPORTED:
        raise InputError(f"{candidate} was imported, and brings no studies for the gate. {OUTSIDE_SET}, or adapt it.")
    elif lineage.origin == ADAPTED:
        note = "the site's patients that were kept back"
    elif offering:
        note = "the validation studies that were kept back"
    else:
        offering, note = Seen(seen.own.having(VAL).groups[:1]), "the validation split"
    offered = _with_truth(offering, workspace)
    if outside:
        offered = [with_section(study, lineage.section or "findings") for study in offered]
    off_limits = seen.having(TRAIN) + seen.own.having(TEST) + champion_seen.having(TRAIN, TEST)
    if unseen:
        off_limits += seen.own.having(VAL)
    judged = off_limits.new_among(offered, workspace)
    if not judged:
        raise InputError(
            f"No study is left to judge on in {note}: each shares a patient or an image with the models' own data, or "
            "has neither labels nor the section that they write. Name others with --set gate.studies=TABLE."
        )
    if any(champion_seen.own.having(VAL).among(judged, workspace)):
        note += f", on which {'the champion was' if unseen else 'both models were'} tuned"
    elif not unseen:
        note += ", on which the model was tuned"
    judged = with_images_here(judged, offering, workspace)
    return GateStudies(judged, note, fingerprint, len(offered) - len(judged), unseen, outside_set)


def champions_studies(seen: Seen, champion_seen: Seen, least: int, workspace: Workspace) -> list[Study]:
    """Those that the champion was released on and the candidate has not learned from. It refuses too few."""
    offered = champion_seen.having(TRAIN).new_among(_with_truth(champion_seen.released_on, workspace), workspace)
    unseen = (seen.having(TRAIN) + seen.own.having(VAL)).new_among(offered, workspace)
    if len(unseen) < min(least, len(offered) / 2):
        raise InputError(f"The candidate has learned from {len(offered) - len(unseen)} of those {len(offered)}.")
    return with_images_here(unseen, champion_seen.released_on, workspace)


def with_images_here(studies: Sequence[Study], record: Seen, workspace: Workspace) -> list[Study]:
    sources = dict.fromkeys(source for group in record.groups for source in group.sources)
    return with_local_images(studies, list(sources), workspace)


def _with_truth(record: Seen, workspace: Workspace) -> list[Study]:
    """All in the split that is judged, and under ids that differ between manifests."""
    studies = []
    for number, group in enumerate(record.groups):
        prefix = f"{number}/" if number else ""
        studies += [replace(study, id=prefix + study.id, split=SPLIT) for study in group.studies(workspace)]
    return list(filter(has_truth, studies))


def _ingested(source: DataSource, settings: Settings, workspace: Workspace) -> tuple[Seen, str]:
    """An outside set's record, and its fingerprint."""
    manifest = ingest_source(source, workspace)
    if settings.text.labeller == CHEXBERT:
        manifest = with_chexbert_labels(manifest, partial(chexbert_states, settings.evaluate.chexbert or ""), workspace)
    address = share(manifest.path, settings.storage.uri, workspace)
    return Seen.in_manifests([address], lambda study: RELEASE, workspace, sources=(source,)), manifest.fingerprint


def _with_own_headers(source: DataSource, lineage: Lineage) -> DataSource:
    """A table may have the headers that were mapped for the candidate's training."""
    columns = tuple(column for trained_on in lineage.data_sources() for column in trained_on.columns)
    return replace(source, columns=columns, shares_columns=True) if source.kind in WITH_OWN_TABLE else source
