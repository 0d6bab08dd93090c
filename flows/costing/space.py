"""The disk and the memory that a run needs, in bytes."""

from collections import Counter
from collections.abc import Collection

from glve_cedt.components.data.images.scan import RESIZED, Pixels
from glve_cedt.components.reader.fine_tuning import CACHED_AS
from glve_cedt.components.training.checkpoints import KEPT
from glve_cedt.components.writer.features import FOR_SCORING, FOR_TRAINING, LARGEST_CACHE
from glve_cedt.flows.costing.paces import Paces, images
from glve_cedt.flows.runtime import stages
from glve_cedt.flows.runtime.resources import local_worker_count
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.settings import Settings

MODELS, FEATURES, RECORDS, CHECKPOINTS = "models", "cached features", "manifests and results", "checkpoints"
COPIES_IN_A_CHECKPOINT = 5  # of the weights: as they are, at their best, and Adam's three moments
RECORDS_OF_A_STUDY, RECORDS_OF_A_READING, RECORDS_OF_A_RUN = 1500, 8000, 20 * 10**6
# The memory of each process besides its networks, and for each study that it holds.
FLOW_MEMORY, WORKER_MEMORY, PREFECT_MEMORY, METEOR_MEMORY, STUDY_MEMORY = 1.2e9, 0.8e9, 0.25e9, 0.7e9, 2500
LEFT_BY_INGESTION = 6000  # for each study: freed memory that the flow can't give back


def disk_needs(session: Session, data: Data, paces: Paces, to_do: Collection[str], pixels: int) -> dict[str, int]:
    """What the stages `to_do` write, by purpose. A scheduler's workers check their own disks."""
    settings, needs = session.settings, Counter({RESIZED: pixels})
    glve = reader = paces.glve_bytes
    if stages.PRETRAIN in to_do:
        needs[MODELS] += 2 * glve  # as a step's output, and in MLflow
    if settings.findings.enabled:
        members = sum(stages.member(settings, member) in to_do for member in range(settings.reader.members))
        if settings.reader.tune != "none":
            needs[MODELS] += members * glve
            reader *= settings.reader.members
        elif members:
            needs[FEATURES] += images(data.for_the_reader(settings)) * paces.frozen_values * CACHED_AS.itemsize
        needs[MODELS] += 4 * reader * (stages.CALIBRATE in to_do)  # joined, assembled, in MLflow, and fetched from it
    if stages.SCORE_READER in to_do:
        readings = len(data.studies("train", *session.splits)) + len(data.labelled(*session.splits))
        needs[RECORDS] += RECORDS_OF_A_RUN + readings * RECORDS_OF_A_READING
    if data.with_reports:
        writers = sum(stages.writer(settings, seed) in to_do for seed in settings.seeds)
        size = paces.trainings["train"].footprint.weights
        needs[MODELS] += writers * (3 * size + (2 * reader if settings.train.freeze_extractor else 0))
        if writers and settings.train.freeze_extractor and not settings.cluster.scheduler:
            uses = [(data.for_the_writer(settings.train), FOR_TRAINING)]
            uses += [(data.studies(split), FOR_SCORING) for split in session.splits]
            sizes = (images(studies) * paces.feature_values * dtype.itemsize for studies, dtype in uses)
            needs[FEATURES] += sum(size for size in sizes if size <= LARGEST_CACHE)
    # Only the trainings under way have checkpoints, and each writes a new one before it drops an old one.
    largest = max(_workers(settings, name) * pace.footprint.weights for name, pace in paces.trainings.items())
    passing = (KEPT + 1) * COPIES_IN_A_CHECKPOINT * largest
    needs[CHECKPOINTS] = max(0, passing - needs[MODELS] // 2)  # they are gone before most models are written
    return +needs


def missing_pixels(session: Session, data: Data, sides: Collection[int]) -> int:
    hashes = {image.sha256 for image in data.images(session.splits)}
    caches = [Pixels.of(session.workspace, side) for side in sides]
    return sum(pixels.size**2 for pixels in caches for image in hashes if image not in pixels)


def memory_needs(settings: Settings, data: Data, paces: Paces) -> int:
    """The peak over all of this machine's processes. A GPU's own memory is not counted."""
    on_cpu = choose_device(settings.device).type == "cpu"
    rows = data.rows
    peaks = [METEOR_MEMORY]
    for name, pace in {} if settings.cluster.scheduler else paces.trainings.items():
        size, workers = pace.footprint, _workers(settings, name)
        each = COPIES_IN_A_CHECKPOINT * size.weights + on_cpu * size.in_training(getattr(settings, name).batch_size)
        if workers > 1:
            each += round(WORKER_MEMORY) + (0 if name == "train" else STUDY_MEMORY * rows)
        peaks.append(workers * each)
    return round(FLOW_MEMORY + PREFECT_MEMORY + (STUDY_MEMORY + LEFT_BY_INGESTION) * rows + max(peaks))


def gpu_needs(settings: Settings, paces: Paces) -> int | None:
    """Of each GPU, for batches that are not split."""
    if choose_device(settings.device).type != "cuda":
        return None
    return max(
        pace.footprint.in_training(getattr(settings, name).batch_size // settings.train.devices)
        for name, pace in paces.trainings.items()
    )


def _workers(settings: Settings, section: str) -> int:
    jobs = {"pretrain": 1, "finetune": settings.reader.members, "train": len(settings.seeds)}
    return local_worker_count(settings, jobs[section])
