"""Scoring reports in either style, and the reader."""

import shutil
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.tables.report_output import reports_csv
from glve_cedt.components.evaluation.findings import reader_scores
from glve_cedt.components.evaluation.findings.estimates import values_and_intervals
from glve_cedt.components.evaluation.findings.reader_scores import DatasetScores
from glve_cedt.components.evaluation.findings.report_shares import report_shares
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.evaluation.findings.table import FindingTable
from glve_cedt.components.evaluation.findings.tally import Tally
from glve_cedt.components.evaluation.reports.evaluation import Evaluation, evaluate
from glve_cedt.components.evaluation.reports.scorer import CHEXBERT, Method
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED, Prediction, reports_by_id
from glve_cedt.components.reader.maps import score_maps
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.targets import rows_by_dataset
from glve_cedt.components.release.logged_runs import READER_SCORES, predictions_tag
from glve_cedt.flows.runtime.data import LEARNING_SPLITS, Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.task import task
from glve_cedt.flows.tasks.members import RUN_NAME
from glve_cedt.flows.tasks.predicting import input_faults, predict, reader_outputs
from glve_cedt.flows.tasks.reader import CalibratedReader
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.provenance import own_code_version
from glve_cedt.infra.storage.files import sha256


@dataclass(frozen=True)
class ScoredReader:
    calibrated: CalibratedReader
    run: Run
    scores: dict[str, dict[str, DatasetScores]]  # by split and data set
    grounded: dict[str, Evaluation]  # by split, of its reports in fixed sentences
    tallies: dict[str, Tally]  # by split, of the studies with reports or, without any, of the labelled ones


@task(name="score reports", task_run_name="score reports, {split}, conventional")
def score(session: Session, run: Run, data: Data, predictions: list[Prediction], split: str) -> Evaluation:
    evaluation = evaluation_of(session, data, predictions, split, CONVENTIONAL)
    log_evaluation(run, evaluation, split)
    return evaluation


@task(name="score reader")
def score_reader(session: Session, parent: Run, data: Data, reader: CalibratedReader) -> ScoredReader:
    scores, grounded, tallies = {}, {}, {}
    with parent.child(RUN_NAME) as run:
        for split in session.splits:
            parts, answers = data.parts(split), reader_predictions(session, data, reader, split)
            if not parts:
                continue
            predictions = [predicted for predicted, _ in answers]
            for holder in (run, parent):  # the best seed's predictions replace those of the parent later
                holder.tag(**{predictions_tag(split, GROUNDED): answers[0][1]})
            tallies[split] = tally(session, parts[0], predictions[0])
            scores[split] = _score_findings(session, reader, parts, predictions)
            _log_findings(run, parent, scores[split], split)
            if data.studies(split):
                grounded[split] = score_grounded.fn(session, run, data, predictions[0], split)
    return ScoredReader(reader, run, scores, grounded, tallies)


def reader_predictions(
    session: Session, data: Data, reader: CalibratedReader, split: str
) -> list[tuple[list[Prediction], str]]:
    """As `predict` gives them: for the studies with reports, and for the labelled ones."""
    return [
        predict(session, reader.stored, studies, GROUNDED, input_faults(session, reader.stored, studies))
        for studies in data.parts(split)
    ]


def _score_findings(
    session: Session, reader: CalibratedReader, parts: list[list[Study]], predicted: list[list[Prediction]]
) -> dict[str, DatasetScores]:
    """By data set. One data set may have studies in both parts: those with reports, and those with labels alone."""
    studies = [study for part in parts for study in part]
    predictions = [prediction for part in predicted for prediction in part]
    outputs = Outputs.load(*(reader_outputs(session, reader.stored.folder, part).folder for part in parts))
    description, scores = reader.description, {}
    for dataset, rows in rows_by_dataset(studies).items():
        of_dataset = [studies[row] for row in rows]
        table = FindingTable.of(of_dataset, [predictions[row] for row in rows], session.lexicon)
        members = [
            description.calibration.assess(outputs.logits[rows, :, member], outputs.present[rows])
            for member in range(outputs.logits.shape[2])
        ]
        maps = score_maps(of_dataset, description.findings, outputs.peaks[rows], description.mean_boxes)
        scores[dataset] = reader_scores.score_reader(table, members, maps, session.settings.evaluate.resamples)
    return scores


def _log_findings(run: Run, parent: Run, by_dataset: dict[str, DatasetScores], split: str) -> None:
    run.log_json(f"reader-{split}.json", {dataset: asdict(scores) for dataset, scores in by_dataset.items()})
    for number, (dataset, scores) in enumerate(by_dataset.items()):
        prefix = f"{split}_{dataset.replace('-', '_').replace('#', '_')}" if number else split
        metrics = scores.metrics()
        run.log_metrics({f"{prefix}_{name}": value for name, value in metrics.items()})
        parent.log_metrics({f"{prefix}_{name}": metrics[name] for name in READER_SCORES if name in metrics})


def tally(session: Session, studies: list[Study], predictions: list[Prediction]) -> Tally:
    return Tally.of(FindingScorer.of(studies, predictions, session.lexicon, session.settings.evaluate.resamples))


@task(name="score grounded reports", task_run_name="score reports, {split}, grounded")
def score_grounded(session: Session, run: Run, data: Data, predictions: list[Prediction], split: str) -> Evaluation:
    evaluation = evaluation_of(session, data, predictions, split, GROUNDED)
    scorer = FindingScorer.of(data.studies(split), predictions, session.lexicon, session.settings.evaluate.resamples)
    estimates = scorer.of_the_states(scorer.all_rows) | scorer.false_alarms(scorer.all_rows)
    values, intervals = values_and_intervals(estimates)
    metrics = evaluation.metrics | values | report_shares(predictions)
    evaluation = replace(evaluation, metrics=metrics, intervals=evaluation.intervals | intervals)
    log_evaluation(run, evaluation, f"{split}_grounded")
    log_reports(session, run, reports_by_id(predictions), f"{split}-grounded")
    return evaluation


def evaluation_of(session: Session, data: Data, predictions: list[Prediction], split: str, style: str) -> Evaluation:
    settings = session.settings.evaluate
    # The test split's constant baseline is chosen on the whole validation split, as `glve score` chooses it.
    studies = data.studies(*LEARNING_SPLITS) if split == "val" else [*data.studies(), *data.unused_validation]
    call = partial(evaluate, reports_by_id(predictions), studies, split, Method.of(settings, session.lexicon))
    has_java = bool(shutil.which("java"))  # so that METEOR appears once Java is installed
    chexbert = sha256(Path(settings.chexbert or "").expanduser()) if CHEXBERT in settings.metrics else None
    environment = has_java, chexbert, own_code_version(*settings.metrics)
    activity = f"Scoring the {split} split's {style} reports"
    return session.steps.run("score", activity, call, environment=environment).result


def log_reports(session: Session, run: Run, reports: dict[str, str], name: str) -> None:
    if session.may_log_patient_data:
        run.log_text(f"reports-{name}.csv", reports_csv(reports))


def log_evaluation(run: Run, evaluation: Evaluation, prefix: str) -> None:
    run.log_json(f"evaluation-{prefix.replace('_', '-')}.json", evaluation.to_json())
    run.log_metrics({f"{prefix}_{name}": value for name, value in evaluation.metrics.items()})
    group = "served baselines/" if prefix.endswith(("_grounded", "_parent")) else ""
    run.log_metrics(
        {f"{group}{prefix}_{name}": value for name, value in baseline_metrics(evaluation.baselines).items()}
    )


def baseline_metrics(baselines: dict[str, dict[str, float]]) -> dict[str, float]:
    return {f"{baseline}_{name}": value for baseline, scores in baselines.items() for name, value in scores.items()}
