"""Predicting for a run's or an audit's studies, and scoring the reports.

A run's seeds, styles and thresholds share the reader's outputs.
"""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.table_io import reports_csv
from glve_cedt.components.evaluation.bootstrap import values_and_intervals
from glve_cedt.components.evaluation.finding_scores import FindingScorer, Tally, report_shares
from glve_cedt.components.evaluation.report_scores import Evaluation, evaluate
from glve_cedt.components.evaluation.scorer import CHEXBERT, Method
from glve_cedt.components.inference import cached_studies
from glve_cedt.components.inference.cached_studies import Faults, check_inputs
from glve_cedt.components.inference.prediction import GROUNDED, Prediction, reports_by_id
from glve_cedt.components.inference.prediction_files import read_predictions
from glve_cedt.components.reader.description import ReaderDescription, reader_folder
from glve_cedt.components.reader.input_check import WEIGHTS_FILE as CHECK_WEIGHTS
from glve_cedt.components.reader.reading import read
from glve_cedt.flows.runtime.session import LEARNING_SPLITS, Data, Session
from glve_cedt.flows.runtime.supervision import task
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.infra.steps.provenance import own_code_version
from glve_cedt.infra.storage.files import digest, sha256


def reader_outputs(session: Session, reader: Path, studies: Sequence[Study]) -> Artifact:
    """The folder of the members' `Outputs` for the studies."""
    return ensemble_outputs(session, Artifact(reader, ReaderDescription.load(reader).ensemble), studies)


def ensemble_outputs(session: Session, ensemble: Artifact, studies: Sequence[Study]) -> Artifact:
    return session.steps.run("read", f"Reading {_called(studies)}", partial(read, ensemble, studies)).output


def input_faults(session: Session, model: Artifact, studies: Sequence[Study]) -> Faults | None:
    """What the model's input check finds in the studies. None if it has no such check."""
    reader = reader_folder(model.folder)
    if not reader:
        return None
    check = Artifact(
        reader, digest(sha256(reader / CHECK_WEIGHTS), ReaderDescription.load(reader).calibration.tested_views)
    )
    return session.steps.run("read", f"Checking {_called(studies)}", partial(check_inputs, check, studies)).result


def predict(
    session: Session,
    model: Artifact,
    studies: Sequence[Study],
    style: str,
    faults: Faults | None,
    cache_features: bool = False,
) -> tuple[list[Prediction], str]:
    """Also returns the address at which any worker finds them. Without `faults`, the input check is off.

    With `cache_features`, other seeds and styles share GLVE's results. Without it, one pass feeds heads and writer.
    """
    reader, outputs = reader_folder(model.folder), None
    if reader and (cache_features or reader == model.folder):
        outputs = reader_outputs(session, reader, studies)
    call = partial(cached_studies.predict, model, studies, style, outputs, faults, cache_features)
    step = session.steps.run("generate", f"Writing {style} reports for {_called(studies)}", call)
    return read_predictions(step.output.folder), step.output_uri


def _called(studies: Sequence[Study]) -> str:
    return f"{len(studies):,} {'studies' if studies[0].report else 'labelled studies'} ({studies[0].split})"


@task(name="score reports", task_run_name="score reports, {split}, {style}")
def score_reports(
    session: Session, run: Run, data: Data, predictions: list[Prediction], split: str, style: str
) -> Evaluation:
    evaluation = evaluation_of(session, data, predictions, split, style)
    if style == GROUNDED:
        resamples = session.settings.evaluate.resamples
        scorer = FindingScorer.of(data.studies(split), predictions, session.lexicon, resamples)
        estimates = scorer.of_the_states(scorer.all_rows) | scorer.false_alarms(scorer.all_rows)
        values, intervals = values_and_intervals(estimates)
        metrics = evaluation.metrics | values | report_shares(predictions)
        evaluation = replace(evaluation, metrics=metrics, intervals=evaluation.intervals | intervals)
    log_evaluation(run, evaluation, metric_prefix(split, style))
    log_reports(session, run, predictions, split, style)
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


def tally(session: Session, studies: list[Study], predictions: list[Prediction]) -> Tally:
    return Tally.of(FindingScorer.of(studies, predictions, session.lexicon, session.settings.evaluate.resamples))


def metric_prefix(split: str, style: str) -> str:
    return f"{split}_grounded" if style == GROUNDED else split


def log_reports(session: Session, run: Run, predictions: list[Prediction], split: str, style: str) -> None:
    if session.may_log_patient_data:
        name = metric_prefix(split, style).replace("_", "-")
        run.log_text(f"reports-{name}.csv", reports_csv(reports_by_id(predictions)))


def log_evaluation(run: Run, evaluation: Evaluation, prefix: str) -> None:
    run.log_json(f"evaluation-{prefix.replace('_', '-')}.json", evaluation.to_json())
    run.log_metrics({f"{prefix}_{name}": value for name, value in evaluation.metrics.items()})
    group = "served baselines/" if prefix.endswith(("_grounded", "_parent")) else ""
    run.log_metrics(
        {f"{group}{prefix}_{name}": value for name, value in baseline_metrics(evaluation.baselines).items()}
    )


def baseline_metrics(baselines: dict[str, dict[str, float]]) -> dict[str, float]:
    return {f"{baseline}_{name}": value for baseline, scores in baselines.items() for name, value in scores.items()}
