"""Checking that the workspace's disk can hold a training run, before hours go into it."""

import logging
from pathlib import Path

from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.reader.extractor import grid_shape
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.training.checkpoints import KEPT
from glve_cedt.components.writer.features import FOR_SCORING, FOR_TRAINING
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.flows.runtime.data import LEARNING_SPLITS, Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.storage.space import require_space, shortage

COPIES_IN_A_CHECKPOINT = 5  # of the weights: as they are, at their best, and Adam's three moments
COPIES_OF_A_MODEL = 3  # as trained, as assembled, and in MLflow
MODELS, FEATURES = "checkpoints and models", "cached features"

log = logging.getLogger(__name__)


def check_disk(session: Session, data: Data) -> None:
    """Which earlier results the run will reuse isn't known yet. So it is refused only if it can't fit with them all."""
    workspace, needs = session.workspace, disk_needs(session, data)
    if not (warning := shortage(workspace.root, needs)):
        return
    there = {MODELS: _size(workspace.steps) + _size(workspace.mlflow), FEATURES: _size(workspace.features)}
    require_space(workspace.root, {purpose: max(0, size - there.get(purpose, 0)) for purpose, size in needs.items()})
    log.warning("This run fits only if it reuses earlier results. %s", warning)


def disk_needs(session: Session, data: Data) -> dict[str, int]:
    """In bytes. A scheduler's workers have disks of their own, and check those as they fill their caches."""
    settings, pixels = session.settings, Pixels.of(session.workspace, session.settings.extractor.resize)
    splits = {*LEARNING_SPLITS, *session.splits}
    images = {image.sha256 for study in (*data.studies(*splits), *data.labelled(*splits)) for image in study.images}
    needs = {"resized images": sum(image not in pixels for image in images) * pixels.size**2}
    if settings.cluster.scheduler:
        return needs
    writer, frozen = ReportModel.build(settings.model, Vocabulary([])).writer, settings.train.freeze_extractor
    whole, trained = (sum(one.nbytes for one in part.parameters()) for part in (writer, writer.transformer))
    checkpoints = (KEPT * len(settings.seeds) + 1) * COPIES_IN_A_CHECKPOINT * (trained if frozen else whole)
    needs[MODELS] = checkpoints + len(settings.seeds) * COPIES_OF_A_MODEL * whole
    if frozen:
        cells, width = grid_shape(writer.extractor, settings.extractor.image_size)
        uses = ((LEARNING_SPLITS, FOR_TRAINING), (session.splits, FOR_SCORING))
        sizes = (len(study.images) * dtype.itemsize for own, dtype in uses for study in data.studies(*own))
        needs[FEATURES] = sum(sizes) * writer.extractor.branches * cells * width
    return needs


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
