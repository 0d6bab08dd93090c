"""Checking that the workspace's disk can hold a training run, before hours go into it."""

import logging
from collections import Counter
from pathlib import Path

from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.reader.backbone import BackboneSpec
from glve_cedt.components.reader.training.member_inputs import CACHED_AS
from glve_cedt.components.reader.training.starting_point import starting_point
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.training.checkpoints import KEPT
from glve_cedt.components.writer.extractor import grid_shape
from glve_cedt.components.writer.features import FOR_SCORING, FOR_TRAINING
from glve_cedt.components.writer.model import Writer
from glve_cedt.flows.runtime.data import LEARNING_SPLITS, Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.config.settings import Settings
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
    """In bytes. A scheduler's workers have disks of their own, and check those as they fill their caches.

    The reader's backbone is fetched here, so a wrong one is refused before any training too.
    """
    settings, splits = session.settings, {*LEARNING_SPLITS, *session.splits}
    images = {image.sha256 for study in (*data.studies(*splits), *data.labelled(*splits)) for image in study.images}
    needs, sides = Counter[str](), {settings.extractor.resize}
    if settings.findings.enabled:
        start = starting_point(settings.reader, settings.extractor)
        needs += _reader_needs(start.spec, settings, len(images), bool(data.with_reports))
        sides.add(start.spec.resize)
    for pixels in (Pixels.of(session.workspace, side) for side in sides):
        needs["resized images"] += sum(image not in pixels for image in images) * pixels.size**2
    if data.with_reports and not settings.cluster.scheduler:
        needs.update(_writer_needs(session, data))
    return {purpose: needs[purpose] for purpose in ("resized images", MODELS, FEATURES) if purpose in needs}


def _reader_needs(spec: BackboneSpec, settings: Settings, images: int, has_writer: bool) -> Counter[str]:
    backbone, members = spec.build(), settings.reader.members
    size, copies = (
        sum(one.nbytes for one in backbone.parameters()),
        COPIES_OF_A_MODEL + 2 * len(settings.seeds) * has_writer,
    )
    if settings.reader.tune == "none":
        cells, width = backbone.grid_shape(spec.image_size)
        return Counter({MODELS: copies * size, FEATURES: images * cells * width * CACHED_AS.itemsize})
    return Counter({MODELS: members * size * (KEPT * COPIES_IN_A_CHECKPOINT + 1 + copies)})


def _writer_needs(session: Session, data: Data) -> dict[str, int]:
    settings, needs = session.settings, {}
    writer, frozen = Writer.build(settings.model, Vocabulary([])).network, settings.train.freeze_extractor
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
