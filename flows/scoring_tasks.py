"""Generating a split's reports, and scoring them."""

import shutil

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import Manifest
from glve_cedt.components.data.report_files import read_reports, write_reports
from glve_cedt.components.evaluation.evaluation import Evaluation, evaluate
from glve_cedt.components.writer import generation
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.flows.model_tasks import Model
from glve_cedt.flows.session import Session
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.runner import Step

REPORTS = "reports.csv"


@task(task_run_name="generate {split}", cache_policy=NO_CACHE)
def generate(session: Session, run: Run, manifest: Manifest, model: Model, split: str) -> dict[str, str]:
    def compute(step: Step) -> None:
        loaded = ReportModel.load(model.folder)
        loaded.network.to(choose_device(session.settings.device))
        studies = [study for study in read_studies(manifest) if study.split == split]
        images = (image for study in studies for image in study.images)
        pixels = cache_pixels(images, loaded.settings.extractor.resize, session.workspace)
        features = Features(loaded, pixels, session.workspace.cache if model.cache_features else None)
        write_reports(step.output / REPORTS, generation.generate(loaded, features, studies))

    depends_on = (model.identity, manifest.fingerprint, split)
    step = session.steps.run("generate", "components.writer.generation", depends_on, compute)
    run.tag(**{f"{split}_reports": f"{step.output_uri}/{REPORTS}"})
    if session.may_log_patient_data:
        run.log_text(f"reports-{split}.csv", (step.output / REPORTS).read_text(encoding="utf-8"))
    return read_reports(step.output / REPORTS)


@task(task_run_name="score {split}", cache_policy=NO_CACHE)
def score(session: Session, run: Run, manifest: Manifest, reports: dict[str, str], split: str) -> Evaluation:
    settings = session.settings.evaluate

    def compute(step: Step) -> dict[str, object]:
        return evaluate(
            reports,
            read_studies(manifest),
            split,
            protocol=settings.protocol,
            metrics=settings.metrics,
            lexicon=session.lexicon,
            resamples=settings.resamples,
        ).to_json()

    method = settings.model_dump(include={"protocol", "metrics", "resamples"})
    has_java = bool(shutil.which("java"))  # so that METEOR appears once Java is installed
    depends_on = (reports, manifest.fingerprint, split, method, session.lexicon.fingerprint, has_java)
    step = session.steps.run("score", "components.evaluation.evaluation", depends_on, compute)
    evaluation = Evaluation.from_json(step.result)
    run.log_json(f"evaluation-{split}.json", step.result)
    metrics = evaluation.metrics | baseline_metrics(evaluation.baselines)
    run.log_metrics({f"{split}_{name}": value for name, value in metrics.items()})
    return evaluation


def baseline_metrics(baselines: dict[str, dict[str, float]]) -> dict[str, float]:
    return {f"{baseline}_{name}": value for baseline, scores in baselines.items() for name, value in scores.items()}
