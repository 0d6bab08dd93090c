"""Checking that the workspace's disk can hold a training run, before hours go into it."""

import logging
import math
from collections import Counter
from pathlib import Path

from torch import nn

from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.reader.ensemble import Ensemble, LocalSpec
from glve_cedt.components.reader.training.member_inputs import CACHED_AS
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.training.checkpoints import KEPT
from glve_cedt.components.writer.features import FOR_SCORING, FOR_TRAINING, cached_shape
from glve_cedt.components.writer.model import Writer
from glve_cedt.flows.runtime.data import LEARNING_SPLITS, Data
from glve_cedt.flows.runtime.resources import local_worker_count
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.warm_start import reader_start
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.storage.space import require_space, shortage

COPIES_IN_A_CHECKPOINT = 5  # of the weights: as they are, at their best, and Adam's three moments
COPIES_OF_A_MODEL = 3  # as trained, as assembled, and in MLflow
MODELS, FEATURES = "checkpoints and models", "cached features"

log = logging.getLogger(__name__)


def check_disk(session: Session, data: Data) -> None:
    """Refuse a run that can't fit even if it reuses every earlier result. Which it will reuse isn't known yet."""
    workspace = session.workspace
    needs = disk_needs(session, data)
    warning = shortage(workspace.root, needs)
    if not warning:
        return
    stored = {MODELS: _size(workspace.steps) + _size(workspace.mlflow), FEATURES: _size(workspace.features)}
    require_space(workspace.root, {purpose: max(0, size - stored.get(purpose, 0)) for purpose, size in needs.items()})
    log.warning("This run fits only if it reuses earlier results. %s", warning)


def disk_needs(session: Session, data: Data) -> dict[str, int]:
    """The bytes needed for each purpose. A scheduler's workers check their own disks, as they fill their caches.

    The reader's backbone is fetched here, so a wrong one is refused before any training too.
    """
    settings = session.settings
    splits = {*LEARNING_SPLITS, *session.splits}
    images = {image.sha256 for study in (*data.studies(*splits), *data.labelled(*splits)) for image in study.images}
    needs: Counter[str] = Counter()
    member = None
    if settings.findings.enabled:
        member = reader_start(session).member(FINDINGS, LocalSpec.of_reader(settings))
        needs += _reader_needs(member, settings, len(images), bool(data.with_reports))
    pixels = Pixels.of(session.workspace, member.spec.backbone.resize if member else settings.extractor.resize)
    needs["resized images"] += sum(image not in pixels for image in images) * pixels.size**2
    if data.with_reports and not settings.cluster.scheduler:
        needs.update(_writer_needs(session, data, member))
    return {purpose: needs[purpose] for purpose in ("resized images", MODELS, FEATURES) if purpose in needs}


def _reader_needs(member: Ensemble, settings: Settings, images: int, has_writer: bool) -> Counter[str]:
    size = _parameter_bytes(member.network)
    copies = COPIES_OF_A_MODEL
    if has_writer:
        copies += 2 * len(settings.seeds)  # each seed's model holds the reader, as assembled and in MLflow
    if settings.reader.tune == "none":
        cells, width = member.network.backbones[0].grid_shape(member.spec.backbone.image_size)
        return Counter({MODELS: copies * size, FEATURES: images * cells * width * CACHED_AS.itemsize})
    members = settings.reader.members
    return Counter({MODELS: size * (members * (1 + copies) + _checkpoint_copies(settings, members))})


def _writer_needs(session: Session, data: Data, reader: Ensemble | None) -> dict[str, int]:
    settings = session.settings
    writer = Writer.build(settings.model, Vocabulary([]), reader=reader)
    whole = _parameter_bytes(writer.network)
    trained = _parameter_bytes(writer.transformer) if settings.train.freeze_extractor else whole
    checkpoints = _checkpoint_copies(settings, len(settings.seeds)) * trained
    needs = {MODELS: checkpoints + len(settings.seeds) * COPIES_OF_A_MODEL * whole}
    if settings.train.freeze_extractor:
        uses = ((LEARNING_SPLITS, FOR_TRAINING), (session.splits, FOR_SCORING))
        sizes = (len(study.images) * dtype.itemsize for splits, dtype in uses for study in data.studies(*splits))
        needs[FEATURES] = sum(sizes) * math.prod(cached_shape(writer))
    return needs


def _checkpoint_copies(settings: Settings, trainings: int) -> int:
    """Only the trainings under way have checkpoints, and each writes a new one before it drops an old one."""
    return local_worker_count(settings, trainings) * (KEPT + 1) * COPIES_IN_A_CHECKPOINT


def _parameter_bytes(network: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in network.parameters())


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
