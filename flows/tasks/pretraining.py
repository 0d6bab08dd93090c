"""The weights that a run starts from: published ones, a stored model's reader, or GLVE pretrained on ChestX-ray14."""

import logging
import re
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

from glve_cedt.components.data.records import Study
from glve_cedt.components.inference.stored_model import CARD_FILE
from glve_cedt.components.reader import fine_tuning
from glve_cedt.components.reader.description import READER_FILE, ReaderDescription
from glve_cedt.components.reader.ensemble import LocalSpec, for_pretraining
from glve_cedt.components.reader.fine_tuning import MemberDesign
from glve_cedt.components.reader.input_check_fitting import check_cnn
from glve_cedt.components.reader.starting_point import (
    StartingPoint,
    of_cnn,
    of_stored_glve,
    starting_point,
    starting_weights_file,
    starting_weights_id,
)
from glve_cedt.components.reader.targets import pretraining_patients
from glve_cedt.components.release.audited import Audited
from glve_cedt.components.release.seen import GATE, TRAIN, VAL
from glve_cedt.components.training.loop import best_epoch
from glve_cedt.components.writer import pretraining
from glve_cedt.components.writer.pretraining_scores import ExtractorScores, score_extractor
from glve_cedt.flows.runtime.session import LEARNING_SPLITS, Data, Session
from glve_cedt.flows.runtime.status import PRETRAIN, SCORE_PRETRAINING
from glve_cedt.flows.runtime.supervision import task
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import ALIASES, EXTRACTOR, Version, is_ours
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.own_code import is_own
from glve_cedt.infra.settings import ReaderSettings, Settings
from glve_cedt.infra.settings_loading import departures, flatten
from glve_cedt.infra.steps.folder import Artifact, History
from glve_cedt.infra.steps.provenance import own_code_version
from glve_cedt.infra.steps.runner import FinishedStep
from glve_cedt.infra.storage.files import digest

VERSION = re.compile(rf"v?\d+|{'|'.join(ALIASES)}|(models:/)?(?P<name>[\w.-]+)[/@]\w+")

log = logging.getLogger(__name__)


def names_a_model(backbone: str) -> bool:
    folder = Path(backbone).expanduser()
    signs = (CARD_FILE, "MLmodel", READER_FILE, f"*/{READER_FILE}")
    version = VERSION.fullmatch(backbone.lower())
    if version and (not version["name"] or is_ours(version["name"])):
        return True
    return folder.is_dir() and any(any(folder.glob(sign)) for sign in signs)


def warm_parent(session: Session) -> Audited | None:
    """The model that `reader.backbone` names, if it names one."""
    backbone = session.settings.reader.backbone
    if not (session.settings.findings.enabled and names_a_model(backbone)):
        return None
    parent = Audited.named(session.registry, backbone, to_build_on=True)
    if not parent.predictor.model.reader:
        raise InputError(f"reader.backbone: {parent.predictor.name} has no reader to start from. Name a guided model.")
    return parent


def reader_start(session: Session, pretrained: Artifact | None = None) -> StartingPoint:
    """The `pretrained` GLVE, or else what `reader.backbone` names."""
    settings, parent = session.settings, warm_parent(session)
    stored = pretrained
    if parent and parent.predictor.model.reader:
        folder = parent.predictor.model.reader.folder
        stored = Artifact(folder, ReaderDescription.load(folder).ensemble)
    if not stored:
        return starting_point(settings.reader, settings.extractor)
    return of_stored_glve(stored, settings.reader.image_size, settings.extractor)


def reader_design(session: Session, pretrained: Artifact | None = None) -> MemberDesign:
    settings = session.settings
    return MemberDesign(reader_start(session, pretrained), LocalSpec.of_reader(settings), settings.reader.tune)


def image_sides(session: Session, needs_weights: bool = True) -> set[int]:
    """The sizes at which a run caches images. The starting weights are fetched here, so a lack is noticed at once."""
    settings = session.settings
    if needs_weights:
        starting_files(settings)
    if not settings.findings.enabled:
        return {settings.extractor.resize}
    side = reader_start(session).spec.resize
    return {side, check_cnn(settings, side).spec.resize}


def starting_files(settings: Settings) -> list[Path]:
    """Fetches the published weights that a run starts from."""
    starts = [of_cnn(settings.extractor)]
    if settings.findings.enabled:
        starts = [check_cnn(settings, settings.extractor.resize)]
        if not names_a_model(settings.reader.backbone):
            starts.append(starting_point(settings.reader, settings.extractor))
    folders = [start.files.folder for start in starts if start.files]
    return folders + list(filter(None, (starting_weights_file(start.extractor) for start in starts if start.extractor)))


def knowing_the_parent(session: Session, data: Data) -> tuple[Session, Data]:
    """The patients that the parent has learned from still train the reader, but set no threshold and give no score.

    An alias is resolved here, once, since the run itself may move it.
    """
    parent = warm_parent(session)
    if not parent:
        return session, data
    if parent.version:
        reader = session.settings.reader.model_copy(update={"backbone": str(parent.version)})
        session = session.with_settings(session.settings.model_copy(update={"reader": reader}))
    if not parent.seen:
        return session, data
    studies = [*data.studies(), *data.labelled("train", "val", "test"), *data.for_the_gate]
    tests = [study for study in studies if study.split == "test"]
    trained_on = compress(studies, parent.seen.having(TRAIN).among(studies, session.workspace))
    tuned_on = compress(tests, parent.seen.having(VAL, GATE).among(tests, session.workspace))
    people = frozenset(study.person for study in (*trained_on, *tuned_on))
    data = replace(data, seen_before=people)
    new = {study.split for study in data.to_learn_from(with_labels=not data.with_reports) if study.person not in people}
    if lacking := [split for split in ("train", "val") if split not in new]:
        raise InputError(
            f"reader.backbone: {parent.predictor.name} has learned from every patient of the {lacking[0]} split, "
            "so none is left to set thresholds or choose epochs on. Add new studies, or leave reader.backbone out."
        )
    log.info(
        "%s has seen %d of these patients. They set no threshold and give no score.", parent.predictor.name, len(people)
    )
    return session, data


@dataclass(frozen=True)
class Extractor:
    weights: Artifact
    version: Version | None = None  # once it is registered
    # The rest are None for an extractor that was found in the registry.
    run: Run | None = None
    history: History | None = None
    scores: ExtractorScores | None = None


def can_be_pretrained(reader: ReaderSettings) -> bool:
    """A frozen backbone has nothing to pretrain, and a warm start has its parent's weights."""
    return reader.tune != "none" and not names_a_model(reader.backbone)


def is_pretrained(settings: Settings) -> bool:
    return settings.extractor.pretrained and (not settings.findings.enabled or can_be_pretrained(settings.reader))


def pretrains(settings: Settings, data: Data) -> bool:
    """A run on labels alone has nothing to pretrain for."""
    return bool(data.with_reports) and is_pretrained(settings)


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
        with session.status.stage(SCORE_PRETRAINING):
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
    with session.status.stage(PRETRAIN):
        on_epoch = session.status.following(PRETRAIN, settings.pretrain.epochs, run.log_curves)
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


def for_a_worker(extractor: Extractor | None) -> Extractor | None:
    return Extractor(extractor.weights, extractor.version) if extractor else None


def local_extractor(session: Session, extractor: Extractor | None) -> Extractor | None:
    """On a worker: the flow's extractor, with this machine's copy of its weights."""
    if not extractor:
        return None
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
