"""Pretraining GLVE and scoring it, or finding one in the registry."""

import logging
from dataclasses import asdict, dataclass
from functools import partial

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.targets import pretraining_patients
from glve_cedt.components.reader.training import fine_tuning
from glve_cedt.components.training.loop import best_epoch
from glve_cedt.components.training.starting_weights import starting_weights_id
from glve_cedt.components.writer import pretraining
from glve_cedt.components.writer.extractor import for_pretraining
from glve_cedt.components.writer.pretraining_scores import ExtractorScores, score_extractor
from glve_cedt.flows.runtime import stages
from glve_cedt.flows.runtime.data import LEARNING_SPLITS, Data
from glve_cedt.flows.runtime.plan import NOT_PRETRAINED
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.task import task
from glve_cedt.flows.tasks.warm_start import names_a_model, reader_design
from glve_cedt.infra.config.loading import departures, flatten
from glve_cedt.infra.config.settings import ReaderSettings, Settings
from glve_cedt.infra.mlflow.names import EXTRACTOR
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.own_code import is_own
from glve_cedt.infra.steps.context import Artifact, History
from glve_cedt.infra.steps.provenance import own_code_version
from glve_cedt.infra.steps.runner import FinishedStep
from glve_cedt.infra.storage.files import digest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extractor:
    weights: Artifact
    version: Version | None = None  # once it is registered
    # The rest are None for an extractor that was found in the registry.
    run: Run | None = None
    history: History | None = None
    scores: ExtractorScores | None = None

    def for_a_worker(self) -> "Extractor":
        return Extractor(self.weights, self.version)


def can_be_pretrained(reader: ReaderSettings) -> bool:
    """A frozen backbone has nothing to pretrain, and a warm start has its parent's weights."""
    return reader.tune != "none" and not names_a_model(reader.backbone)


def is_pretrained(settings: Settings) -> bool:
    return settings.extractor.pretrained and (not settings.findings.enabled or can_be_pretrained(settings.reader))


def pretrains(settings: Settings, data: Data) -> bool:
    """A run on labels alone has nothing to pretrain for."""
    return bool(data.with_reports) and is_pretrained(settings)


def pretrain_if_wanted(session: Session, parent: Run, data: Data) -> Extractor | None:
    if is_pretrained(session.settings):
        return pretrain(session, parent, data)
    if not data.chestxray14:
        log.info(NOT_PRETRAINED)
    return None


def pretraining_studies(settings: Settings, data: Data) -> list[Study]:
    studies = data.labelled(*LEARNING_SPLITS, kind="chestxray14")
    if not settings.findings.enabled:
        return studies
    patients = pretraining_patients(studies, settings.reader.held_out)
    return [study for study in studies if study.split == "val" or study.person in patients]


@task(name="pretrain GLVE")
def pretrain(session: Session, parent: Run, data: Data) -> Extractor:
    with parent.child("pretraining") as run:
        step = pretrained_weights(session, run, data)
        with session.status.stage(stages.SCORE_PRETRAINING):
            for split in session.splits:
                scoring = partial(score_extractor, step.output, data.labelled(split, kind="chestxray14"))
                scores = session.steps.run("score", f"Scoring GLVE on the {split} split", scoring)
                run.log_metrics({f"{split}_{name}": value for name, value in scores.result.metrics().items()})
        run.tag(reused=step.reused)
    return Extractor(step.output, run=run, history=step.result, scores=scores.result)


def pretrained_weights(session: Session, run: Run, data: Data) -> FinishedStep[History]:
    """With finding heads if GLVE is to be a reader, and otherwise as in the paper."""
    settings, studies = session.settings, pretraining_studies(session.settings, data)
    if settings.findings.enabled:
        call = partial(fine_tuning.pretrain, studies, reader_design(session), settings.pretrain)
        parameters = settings.model_dump(include={"extractor", "reader", "pretrain"})
        environment, select_by = None, "auroc"
    else:
        architecture = for_pretraining(settings.extractor)
        call = partial(pretraining.pretrain, studies, architecture, settings.pretrain)
        parameters = {"extractor": architecture.model_dump(), "pretrain": settings.pretrain.model_dump()}
        environment = starting_weights_id(architecture), own_code_version(architecture.crop)
        select_by = "loss"
    run.log_params(flatten(parameters))
    with session.status.stage(stages.PRETRAIN):
        on_epoch = session.status.following(stages.PRETRAIN, settings.pretrain.epochs, run.log_curves)
        step = session.steps.run("pretrain", "Pretraining GLVE", call, environment=environment, on_epoch=on_epoch)
    run.log_curves(step.result)
    run.log_metrics({"best_epoch": best_epoch(step.result, select_by)})
    return step


@task(name="find extractor")
def registered_extractor(session: Session, data: Data) -> Extractor | None:
    """The newest one that was pretrained with these settings and, if ChestX-ray14 is given, on that very data."""
    name = session.registered_name(EXTRACTOR, data)
    same_data = {"fingerprint": data.chestxray14.fingerprint} if data.chestxray14 else {}
    versions = session.registry.versions(name, recipe=extractor_recipe(session), **same_data)
    versions = list(filter(session.registry.has_files, versions))
    if not versions:
        return None
    log.info("Reusing the pretrained extractor %s.", versions[-1])
    return from_registry(session, versions[-1])


def from_registry(session: Session, version: Version) -> Extractor:
    return Extractor(Artifact(session.registry.download(version), version.tags["identity"]), version)


def local_extractor(session: Session, extractor: Extractor) -> Extractor:
    """On a worker: the flow's extractor, with this machine's copy of its weights."""
    if extractor.version:
        return from_registry(session, extractor.version)
    return Extractor(session.steps.local_copy(extractor.weights))


def extractor_recipe(session: Session) -> str:
    """Registered extractors carry this hash, so another way of computing it would hide them from retraining."""
    settings = session.settings
    loop = settings.pretrain.model_dump()
    if "pretrain.epoch_steps" not in departures(settings):  # an extractor may be older than this setting
        del loop["epoch_steps"]
    if settings.findings.enabled:
        design = reader_design(session)
        return digest(design.start.fingerprint, asdict(design.local), design.tune, loop, settings.reader.held_out)
    extractor = for_pretraining(settings.extractor)
    own_rule = [extractor.crop, own_code_version(extractor.crop)] if is_own(extractor.crop) else []
    return digest(extractor.model_dump(exclude={"crop"}), loop, starting_weights_id(extractor), *own_rule)
