"""The studies on which the gate judges: those that set no weight, threshold or choice of the candidate's."""

from dataclasses import dataclass, replace
from functools import partial
from operator import or_

from glve_cedt.components.data.data_source import WITH_OWN_TABLE, DataSource, table_or_kind
from glve_cedt.components.data.ingestion.ingest import ingest_source, with_local_images
from glve_cedt.components.data.leakage import already_seen
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.mixture import with_section
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.splits import is_reserved
from glve_cedt.components.data.truth import has_truth
from glve_cedt.components.evaluation.chexbert_labels import chexbert_states, with_chexbert_labels
from glve_cedt.components.evaluation.reports.scorer import CHEXBERT
from glve_cedt.components.release.gate import SPLIT
from glve_cedt.components.release.lineage import ADAPTED, IMPORTED, Lineage
from glve_cedt.components.release.seen import SeenStudies
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Registry, Version

OUTSIDE_SET = "Name other studies with --set gate.studies=TABLE"


@dataclass(frozen=True)
class GateStudies:
    judged: list[Study]
    training: list[Study]  # the candidate's, for the scoring protocol
    note: str
    fingerprint: str
    left_out: int
    unseen: bool  # False where the candidate has none but those that it was tuned on


def gate_studies(registry: Registry, candidate: Version, champion: Version | None, settings: Settings) -> GateStudies:
    """Also leaves out what shares a patient or a picture with the champion's training or test split."""
    workspace, lineage = registry.tracker.workspace, Lineage.of(candidate)
    seen = SeenStudies.of(registry, candidate)
    reserve, outside = float(lineage.gate_reserve or 0), settings.gate.studies
    offered, fingerprint = (
        reserved_studies(seen, lineage) if reserve else _validation_studies(seen),
        lineage.fingerprint,
    )
    usable_patients = {study.person for study in offered} if reserve or not outside else set()
    off_limits = seen.in_splits("train", "test")
    off_limits += [study for study in seen.in_splits("val") if study.person not in usable_patients]
    ancestries = [seen, *([SeenStudies.of(registry, champion)] if champion else [])]
    off_limits += [study for other in ancestries[1:] for study in other.in_splits("train", "test")]
    if outside:
        manifest = ingest_source(_with_own_headers(table_or_kind(outside), lineage), workspace)
        if settings.text.labeller == CHEXBERT:
            label_texts = partial(chexbert_states, settings.evaluate.chexbert or "")
            manifest = with_chexbert_labels(manifest, label_texts, workspace)
        offered = [with_section(study, lineage.section or "findings") for study in read_studies(manifest)]
        note, fingerprint = f"the gate set {outside}", manifest.fingerprint
        seen.require_its_key(offered)
    elif lineage.origin == IMPORTED:
        raise InputError(f"{candidate} was imported, and brings no studies for the gate. {OUTSIDE_SET}, or adapt it.")
    elif lineage.origin == ADAPTED:
        note = "the site's patients that were kept back"
    elif reserve:
        note = "the validation studies that were kept back"
        if champion and float(Lineage.of(champion).gate_reserve or 0) < reserve:
            note += ", on which the champion was tuned"
    else:
        note = f"the validation split, on which {'both models were' if champion else 'the model was'} tuned"
    offered = list(filter(has_truth, offered))
    shared = already_seen(offered, off_limits, workspace)
    for inherited in filter(None, (other.inherited for other in ancestries)):
        shared = list(map(or_, shared, inherited.among(offered, "train")))
    judged = [replace(study, split=SPLIT) for study, is_shared in zip(offered, shared, strict=True) if not is_shared]
    if not judged:
        raise InputError(
            f"No study is left to judge on in {note}: each shares a patient or an image with the models' own data, or "
            "has neither labels nor the section that they write. Name others with --set gate.studies=TABLE."
        )
    return GateStudies(
        judged=with_local_images(judged, lineage.report_sources(), workspace),
        training=seen.training_reports,
        note=note,
        fingerprint=fingerprint,
        left_out=len(offered) - len(judged),
        unseen=bool(outside or reserve),
    )


def reserved_studies(seen: SeenStudies, lineage: Lineage) -> list[Study]:
    reserve = float(lineage.gate_reserve or 0)
    return [study for study in _validation_studies(seen) if is_reserved(study.patient, reserve)]


def _validation_studies(seen: SeenStudies) -> list[Study]:
    """A model that learned from no report has labelled studies."""
    studies = seen.with_reports or [replace(study, id=f"{study.dataset}/{study.id}") for study in seen.with_labels]
    return [study for study in studies if study.split == "val"]


def _with_own_headers(source: DataSource, lineage: Lineage) -> DataSource:
    """A table may have the headers that were mapped for the candidate's training."""
    columns = tuple(column for trained_on in lineage.data_sources() for column in trained_on.columns)
    return replace(source, columns=columns, shares_columns=True) if source.kind in WITH_OWN_TABLE else source
