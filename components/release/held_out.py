"""The studies on which the gate judges: those that set no weight, threshold or choice of the candidate's."""

from dataclasses import dataclass, replace
from functools import partial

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
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.components.release.seen import SeenStudies, manifest_of
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Registry, Version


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
    seen, manifest = SeenStudies.of(registry, candidate), manifest_of(candidate, workspace)
    reserve, outside = float(lineage.gate_reserve or 0), settings.gate.studies
    offered = [
        one for one in seen.with_reports if one.split == "val" and (is_reserved(one.patient, reserve) or not reserve)
    ]
    spared = {study.person for study in offered if reserve or not outside}
    closed = [one for one in seen.in_splits("train", "val", "test") if one.split != "val" or one.person not in spared]
    if champion:
        closed += SeenStudies.of(registry, champion).in_splits("train", "test")
    if outside:
        manifest = ingest_source(_with_own_headers(table_or_kind(outside), lineage), workspace)
        if settings.text.labeller == CHEXBERT:
            label_texts = partial(chexbert_states, settings.evaluate.chexbert or "")
            manifest = with_chexbert_labels(manifest, label_texts, workspace)
        written = (with_section(study, lineage.section or "findings") for study in read_studies(manifest))
        offered, note = [study for study in written if has_truth(study)], f"the gate set {outside}"
        seen.require_its_key(offered)
    elif reserve:
        was_tuned = champion and float(Lineage.of(champion).gate_reserve or 0) < reserve
        note = "the validation studies that were kept back" + ", on which the champion was tuned" * bool(was_tuned)
    else:
        note = f"the validation split, on which {'both models were' if champion else 'the model was'} tuned"
    shared = already_seen(offered, closed, workspace)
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
        fingerprint=manifest.fingerprint,
        left_out=len(offered) - len(judged),
        unseen=bool(outside or reserve),
    )


def _with_own_headers(source: DataSource, lineage: Lineage) -> DataSource:
    """A table may have the headers that were mapped for the candidate's training."""
    columns = tuple(column for own in lineage.data_sources() for column in own.columns)
    return replace(source, columns=columns, shares_columns=True) if source.kind in WITH_OWN_TABLE else source
