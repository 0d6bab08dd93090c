"""Training one seed, and registering it."""

from dataclasses import asdict, dataclass
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.images.pixels import Pixels, cache_pixels
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.evaluation import Evaluation
from glve_cedt.components.release.card import annotate
from glve_cedt.components.release.lineage import Lineage, score_tags
from glve_cedt.components.release.packaging import register_model
from glve_cedt.components.writer import assembly as guidance
from glve_cedt.components.writer import training as report_training
from glve_cedt.components.writer.training import TrainingResult
from glve_cedt.flows.extractor_tasks import Extractor, recorder, weights_identity
from glve_cedt.flows.finding_tasks import fine_tuning_step
from glve_cedt.flows.session import Data, Session
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.config.settings import FindingSettings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.mlflow.ledger import Ledger
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.runner import Step


@dataclass(frozen=True)
class Model:
    folder: Path
    identity: str  # a hash of its files
    cache_features: bool = False


@task(task_run_name="train seed {seed}", cache_policy=NO_CACHE)
def train(
    session: Session, run: Run, data: Data, extractor: Extractor | None, seed: int
) -> tuple[Model, TrainingResult]:
    settings = session.settings
    # Training goes by the default `findings`, so that other ones need only the last step again.
    architecture = settings.model.model_copy(update={"findings": FindingSettings(enabled=settings.findings.enabled)})
    tuned = fine_tuning_step(session, run, data, extractor) if settings.findings.enabled else None

    def compute(step: Step) -> dict[str, object]:
        training = report_training.train(
            *_training_data(session, data),
            architecture,
            settings.train,
            seed=seed,
            pretrained=tuned.output if tuned else extractor.folder if extractor else None,
            synthetic=data.synthetic,
            device=choose_device(settings.device),
            cache=session.workspace.cache,
            output=step.output,
            checkpoints=step.checkpoints,
            on_epoch=recorder(step, run),
        )
        return asdict(training)

    recipe = {**architecture.model_dump(), "train": settings.train.model_dump(), "seed": seed}
    findings = settings.findings.model_dump()
    run.log_params(flatten({"variant": settings.variant, "preset": settings.preset, **recipe, "findings": findings}))
    start = tuned.output_digest if tuned else weights_identity(session, extractor)
    depends_on = (data.reports.fingerprint, data.synthetic, recipe, start)
    trained = session.steps.run("train", "components.writer.training", depends_on, compute)
    step = _guide(session, data, trained, tuned, seed) if tuned else trained
    training = TrainingResult(**trained.result)
    run.tag(reused=run.tags.get("reused", trained.reused))
    run.log_curves(training.history)
    losses = {"val_loss": training.best["val_loss"], "val_loss_shuffled": training.val_loss_shuffled}
    weights = {
        f"decoder_layer_{layer}_level_{level}_weight": weight
        for layer, row in enumerate(training.level_weights or (), start=1)
        for level, weight in enumerate(row, start=1)
    }
    run.log_metrics({"best_epoch": training.best_epoch, **losses, **weights})
    return Model(step.output, step.output_digest, settings.train.freeze_extractor), training


def _guide(session: Session, data: Data, trained: Step, tuned: Step, seed: int) -> Step:
    def compute(step: Step) -> None:
        guidance.guide(
            trained.output,
            tuned.output,
            *_training_data(session, data),
            session.settings.findings,
            seed=seed,
            device=choose_device(session.settings.device),
            cache=session.workspace.cache,
            output=step.output,
        )

    depends_on = (trained.folder.name, trained.output_digest, session.settings.findings.model_dump())
    return session.steps.run("train", "components.writer.assembly", depends_on, compute)


def _training_data(session: Session, data: Data) -> tuple[list[Study], Pixels]:
    studies = [study for study in read_studies(data.reports) if study.split != "test"]
    images = (image for study in studies for image in study.images)
    return studies, cache_pixels(images, session.settings.extractor.resize, session.workspace)


@task(task_run_name="register seed {seed}", cache_policy=NO_CACHE)
def register(
    session: Session,
    run: Run,
    data: Data,
    extractor: Extractor | None,
    seed: int,
    model: Model,
    evaluations: dict[str, Evaluation],
) -> Version:
    dataset, source = data.sources.reports
    lineage = Lineage(
        variant=session.settings.variant,
        preset=session.settings.preset,
        seed=str(seed),
        data=run.tags["data"],
        dataset=dataset,
        source=source,
        split_file=data.sources.split or "",
        fingerprint=data.reports.fingerprint,
        manifest=run.tags["manifest"],
        studies=", ".join(f"{count} {split}" for split, count in data.reports.splits.items()),
        extractor=str(extractor.version) if extractor else "",
        code=session.code_version,
    )
    name = session.model_name(data)
    if not session.prefix:
        Ledger(session.registry, name)
    version = register_model(session.registry, name, run, model.folder, model.identity, lineage)
    # The same weights may come from data that has moved or gained test studies, so these follow the latest run.
    tags: dict[str, object] = {key: getattr(lineage, key) for key in ("source", "manifest", "fingerprint", "studies")}
    for split, evaluation in evaluations.items():
        tags |= score_tags(split, evaluation.metrics)
        tags |= {f"{split}_run": run.id, "verdict": f"On the {split} split: {evaluation.verdict}"}
    run.tag(model_version=version)
    return annotate(session.registry, version, tags)
