"""Generating a split's reports, and scoring them."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.tables.report_files import read_reports
from glve_cedt.components.evaluation.reports.evaluation import Evaluation, evaluate
from glve_cedt.components.evaluation.reports.scorer import CHEXBERT
from glve_cedt.components.reader.description import reader_folder
from glve_cedt.components.writer import generation
from glve_cedt.components.writer.editing import edit
from glve_cedt.components.writer.generation import REPORTS_FILE
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.reading import assess
from glve_cedt.flows.tasks.writer import Model
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.runner import FinishedStep
from glve_cedt.infra.storage.files import sha256


@task(task_run_name="generate {split}", cache_policy=NO_CACHE)
def generate(session: Session, run: Run, data: Data, model: Model, split: str) -> dict[str, str]:
    studies, reader = data.studies(split), reader_folder(model.stored.folder)
    assessments = assess(session, reader, studies).each() if reader else []
    drafting = partial(generation.generate, model.stored, studies, assessments, model.cache_features)
    step: FinishedStep[Any] = session.steps.run("generate", f"Writing the {split} split's reports", drafting)
    if step.result.need_editing:
        editing = partial(edit, model.stored, step.result.by_study)
        step = session.steps.run("generate", f"Editing the {split} split's reports", editing)
    reports = step.output.folder / REPORTS_FILE
    run.tag(**{f"{split}_reports": f"{step.output_uri}/{REPORTS_FILE}"})
    if session.may_log_patient_data:
        run.log_text(f"reports-{split}.csv", reports.read_text(encoding="utf-8"))
    return read_reports(reports)


@task(task_run_name="score {split}", cache_policy=NO_CACHE)
def score(session: Session, run: Run, data: Data, reports: dict[str, str], split: str) -> Evaluation:
    evaluation = evaluate_split(session, data, reports, split, "reports")
    log_evaluation(run, evaluation, split)
    return evaluation


def evaluate_split(session: Session, data: Data, reports: dict[str, str], split: str, called: str) -> Evaluation:
    settings = session.settings.evaluate
    method = settings.model_dump(include={"protocol", "metrics", "resamples", "chexbert"})
    call = partial(evaluate, reports, data.studies(), split, lexicon=session.lexicon, **method)
    has_java = bool(shutil.which("java"))  # so that METEOR appears once Java is installed
    tools = has_java, sha256(Path(settings.chexbert or "").expanduser()) if CHEXBERT in settings.metrics else None
    return session.steps.run("score", f"Scoring the {split} split's {called}", call, environment=tools).result


def log_evaluation(run: Run, evaluation: Evaluation, prefix: str) -> None:
    run.log_json(f"evaluation-{prefix.replace('_', '-')}.json", evaluation.to_json())
    metrics = evaluation.metrics | baseline_metrics(evaluation.baselines)
    run.log_metrics({f"{prefix}_{name}": value for name, value in metrics.items()})


def baseline_metrics(baselines: dict[str, dict[str, float]]) -> dict[str, float]:
    return {f"{baseline}_{name}": value for baseline, scores in baselines.items() for name, value in scores.items()}
