"""Scoring the reader and its grounded reports, and registering it as a model of its own."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.tables.report_output import reports_csv
from glve_cedt.components.evaluation.findings.reader_scores import DatasetScores, score_reader
from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.inference.grounded_report import grounded_report
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.release.card import annotate
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.components.release.packaging import register_model
from glve_cedt.components.release.reader_card import reader_tags
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.lineage import run_lineage
from glve_cedt.flows.tasks.pretraining import Extractor
from glve_cedt.flows.tasks.reader import RUN_NAME, TrainedReader
from glve_cedt.flows.tasks.reading import assess, read
from glve_cedt.flows.tasks.scoring import evaluate_split, log_evaluation
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run

NOT_CARRIED_OVER = (
    "On the validation split of %s, the reader calls %.0f %% of the positives absent, which is more than "
    "findings.max_miss allows. That split may differ from the training split. Don't rely on its denials."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReaderOutcome:
    trained: TrainedReader
    description: ReaderDescription
    version: Version
    scores: dict[str, dict[str, DatasetScores]]  # by split and data set
    reports: dict[str, dict[str, str]]  # the grounded ones, by split and study
    grounded: dict[str, Evaluation]  # by split. No writer bears on them.

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.version.name,
            "model_version": self.version.number,
            "run_id": self.version.run_id,
            "test": {},
            **{split: {name: asdict(one) for name, one in scores.items()} for split, scores in self.scores.items()},
        }


@task(name="score and register reader", cache_policy=NO_CACHE)
def score_and_register(
    session: Session, parent: Run, data: Data, extractor: Extractor | None, trained: TrainedReader
) -> ReaderOutcome:
    description = ReaderDescription.load(trained.stored.folder)
    splits = [split for split in session.splits if data.studies(split) or data.labelled(split)]
    with parent.child(RUN_NAME) as run:
        scores = {split: _score_labels(session, run, data, trained, split) for split in splits}
        for dataset, own in scores["val"].items():
            if own.breaks_bound(description.calibration.max_miss):
                log.warning(NOT_CARRIED_OVER, dataset, 100 * (own.miss_rate or 0))
        reports, grounded = {}, {}
        for split in filter(data.studies, splits):
            reports[split], grounded[split] = _score_grounded(session, run, data, trained, split)
        lineage = _lineage(session, run, data, extractor if trained.from_extractor else None)
        version = register_model(session.registry, session.reader_name(data), run, trained.stored, lineage)
        version = annotate(session.registry, version, reader_tags(trained.backbone, description, scores, grounded))
        session.registry.set_alias(version.name, "candidate", version.number)
        stated = ", ".join(description.calibration.ever_present) or "none"
        log.info("The reader is registered as %s. The findings that it can state: %s.", version, stated)
        run.tag(model_version=version, findings=stated)
    return ReaderOutcome(trained, description, version, scores, reports, grounded)


def _score_labels(
    session: Session, run: Run, data: Data, trained: TrainedReader, split: str
) -> dict[str, DatasetScores]:
    folder, parts = trained.stored.folder, list(filter(None, (data.studies(split), data.labelled(split))))
    outputs = Outputs.load(*(read(session, folder, studies) for studies in parts))
    scores = score_reader([study for studies in parts for study in studies], ReaderDescription.load(folder), *outputs)
    run.log_json(f"reader-{split}.json", {name: asdict(one) for name, one in scores.items()})
    for number, (dataset, own) in enumerate(scores.items()):
        prefix = f"{split}_{dataset.replace('-', '_').replace('#', '_')}" if number else split
        run.log_metrics({f"{prefix}_{name}": value for name, value in own.metrics().items()})
    return scores


def _score_grounded(
    session: Session, run: Run, data: Data, trained: TrainedReader, split: str
) -> tuple[dict[str, str], Evaluation]:
    studies = data.studies(split)
    assessments = assess(session, trained.stored.folder, studies)
    reports = {study.id: grounded_report(one) for study, one in zip(studies, assessments.each(), strict=True)}
    evaluation = evaluate_split(session, data, reports, split, "grounded reports")
    if (decided := assessments.decided_share) is not None:
        evaluation = replace(evaluation, metrics=evaluation.metrics | {"decided_share": decided})
    log_evaluation(run, evaluation, f"{split}_grounded")
    if session.may_log_patient_data:
        run.log_text(f"reports-{split}-grounded.csv", reports_csv(reports))
    return reports, evaluation


def _lineage(session: Session, run: Run, data: Data, extractor: Extractor | None) -> Lineage:
    manifests = [*filter(None, [data.with_reports]), *data.with_labels]
    seed = session.settings.finetune.seed
    return replace(run_lineage(session, run, data, extractor, seed, manifests, data.sources), variant="reader")
