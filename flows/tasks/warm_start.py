"""A reader that starts from a stored model's, and the patients that this model has seen already."""

import logging
import re
from dataclasses import replace
from itertools import compress
from pathlib import Path

from glve_cedt.components.inference.stored_model import CARD_FILE
from glve_cedt.components.reader.description import READER_FILE, ReaderDescription
from glve_cedt.components.reader.ensemble import LocalSpec
from glve_cedt.components.reader.input_check.fitting import check_cnn
from glve_cedt.components.reader.training.fine_tuning import MemberDesign
from glve_cedt.components.reader.training.starting_point import StartingPoint, of_cnn, of_stored_glve, starting_point
from glve_cedt.components.release.audited import Audited
from glve_cedt.components.release.seen import GATE, TRAIN, VAL
from glve_cedt.components.training.starting_weights import starting_weights_file
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.names import is_ours
from glve_cedt.infra.mlflow.registry import ALIASES
from glve_cedt.infra.steps.context import Artifact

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
