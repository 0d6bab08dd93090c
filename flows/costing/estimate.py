"""A run's estimate: its stages, which of them are reused, and its time, disk and memory.

A training run opens with it, even where the data would take long to ingest.
"""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from rich.filesize import decimal

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.images.scan import IMAGES, RESIZED, Pixels, cache_at_sizes
from glve_cedt.components.data.result_cache import Glance
from glve_cedt.components.reader.fine_tuning import CACHED_AS
from glve_cedt.components.training.checkpoints import KEPT
from glve_cedt.components.writer.features import FOR_SCORING, FOR_TRAINING, LARGEST_CACHE
from glve_cedt.flows.costing.timing import Amounts, Changes, Paces, Timing, changed, images, paces_of
from glve_cedt.flows.runtime.plan import plan_training
from glve_cedt.flows.runtime.request import Request
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import (
    CALIBRATE,
    INGEST,
    PRETRAIN,
    REGISTER,
    SCORE_PRETRAINING,
    SCORE_READER,
    VALIDATE,
    Status,
    duration,
    member_stage,
    reports_stage,
    reusable_stages,
    writer_stage,
)
from glve_cedt.flows.runtime.workers import local_worker_count
from glve_cedt.flows.tasks.data import for_training, ingest_sources
from glve_cedt.flows.tasks.pretraining import (
    Extractor,
    image_sides,
    knowing_the_parent,
    pretrain,
    pretrained_weights,
    pretrains,
)
from glve_cedt.flows.tasks.reader import calibrate_reader, member_recipe, reader_predictions, train_reader
from glve_cedt.flows.tasks.scoring import evaluation_of
from glve_cedt.flows.tasks.writer import generate, train_writer
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings import Settings
from glve_cedt.infra.settings_loading import as_overrides, flatten
from glve_cedt.infra.steps.runner import Unfinished
from glve_cedt.infra.storage.files import require_space

INGESTING_A_STUDY = 4e-4  # seconds, besides reading its files
LEAST_FACTOR, MOST_FACTOR = 1e-3, 1e6

MODELS, FEATURES, RECORDS, CHECKPOINTS = "models", "cached features", "manifests and results", "checkpoints"
COPIES_IN_A_CHECKPOINT = 5  # of the weights: as they are, at their best, and Adam's three moments
RECORDS_OF_A_STUDY, RECORDS_OF_A_READING, RECORDS_OF_A_RUN = 1500, 8000, 20 * 10**6
# The memory of each process besides its networks, and for each study that it holds.
FLOW_MEMORY, WORKER_MEMORY, PREFECT_MEMORY, METEOR_MEMORY, STUDY_MEMORY = 1.2e9, 0.8e9, 0.25e9, 0.7e9, 2500
LEFT_BY_INGESTION = 6000  # for each study: freed memory that the flow can't give back

log = logging.getLogger(__name__)

Result = TypeVar("Result")


class Step(NamedTuple):
    name: str
    reused: bool
    seconds: float


@dataclass(frozen=True)
class Estimate:
    steps: list[Step]
    disk: dict[str, int]  # by purpose
    memory_bytes: int
    settings: list[str]  # the changes to the preset, also those that `hours` gave
    gpu_bytes: int | None = None

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def summary(self) -> str:
        if all(step.reused for step in self.steps):
            return "This run reuses every step."
        on_gpu = f" A whole batch needs {decimal(self.gpu_bytes)} of a GPU, or is split." if self.gpu_bytes else ""
        return (
            f"This run takes about {duration(self.seconds)}, {decimal(sum(self.disk.values()))} more of disk, and "
            f"{decimal(self.memory_bytes)} of memory at its peak.{on_gpu}"
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "steps": [step._asdict() | {"seconds": round(step.seconds, 1)} for step in self.steps],
            "seconds": round(self.seconds),
            "disk_bytes": sum(self.disk.values()),
            "memory_bytes": self.memory_bytes,
            "gpu_bytes": self.gpu_bytes,
            "settings": self.settings,
        }


def estimate(
    session: Session, data: Data, extractor: Extractor | None = None, glance: Glance | None = None
) -> Estimate:
    """With a `glance`, ingestion is still to come. It refuses a run that the disk or the memory can't hold."""
    settings, glance, sides = session.settings, glance or Glance(), image_sides(session, needs_weights=False)
    finished = frozenset(finished_stages(session, data, extractor))
    rows = data.rows if glance.unread else 0
    steps = [Step(INGEST, not glance.has_new_items, glance.seconds + rows * INGESTING_A_STUDY)]
    names = reusable_stages(settings, pretrains(settings, data) and not extractor, bool(data.with_reports))
    to_do = set(names) - finished
    if not to_do:  # validating and registering then only confirm what is there
        steps += [Step(name, True, 0) for name in (VALIDATE, *names, REGISTER)]
        return Estimate(steps, {}, round(FLOW_MEMORY + PREFECT_MEMORY), session.changed_settings)
    timing = _timing(session, data, extractor)
    steps += [Step(name, name in finished, value) for name, value in timing.seconds(settings, finished).items()]
    pixels = glance.unread[IMAGES] * sum(side**2 for side in sides) + missing_pixels(session, data, sides)
    disk = disk_needs(session, data, timing.paces, to_do, pixels)
    disk[RECORDS] = disk.get(RECORDS, 0) + rows * RECORDS_OF_A_STUDY
    require_space(session.workspace.root, disk)
    memory = memory_needs(settings, data, timing.paces)
    return Estimate(steps, disk, memory, session.changed_settings, gpu_needs(settings, timing.paces))


def begin(session: Session, data: Data, extractor: Extractor | None = None) -> set[str]:
    """Say what the run will cost, and decode the images that workers would each decode. Returns the stages to do."""
    cost = estimate(session, data, extractor)
    log.info(cost.summary)
    session.status.expect({step.name: step.seconds for step in cost.steps} | {VALIDATE: 0})
    if RESIZED in cost.disk:
        cache_at_sizes(data.images(session.splits), image_sides(session, needs_weights=False), session.workspace)
    return {step.name for step in cost.steps if not step.reused}


def within_hours(session: Session, data: Data, hours: float | None, extractor: Extractor | None = None) -> Session:
    """Scale the amount of training. The choice is a step, so a resumed run keeps it, on any machine."""
    if not hours:
        return session
    choice = partial(_changes_for, _Costing(session, data, extractor), hours)
    changes = session.steps.run("plan", f"Fitting the training to {hours:g} hours", choice).result
    log.info("These settings repeat the run anywhere: --set %s", " --set ".join(as_overrides(flatten(changes))))
    return session.with_settings(changed(session.settings, changes))


@dataclass(frozen=True)
class _Costing:
    session: Session
    data: Data
    extractor: Extractor | None

    @property
    def fingerprint(self) -> object:
        return self.session.inputs(self.data), bool(self.extractor)


def _changes_for(costing: _Costing, hours: float) -> Changes:
    """For a run that reuses nothing, and whose data are ingested."""
    from scipy.optimize import brentq

    settings, timing = costing.session.settings, _timing(costing.session, costing.data, costing.extractor)

    def spare_seconds(factor: float) -> float:
        return hours * 3600 - sum(timing.seconds(changed(settings, timing.amounts.scaled(settings, factor))).values())

    if (spare := spare_seconds(LEAST_FACTOR)) < 0:
        raise InputError(
            f"--hours {hours:g} is too short. Validation and scoring alone take about {duration(hours * 3600 - spare)} "
            "here. Allow more, or use fewer --seeds, or --set evaluate.test=false."
        )
    factor = (
        MOST_FACTOR if spare_seconds(MOST_FACTOR) > 0 else brentq(spare_seconds, LEAST_FACTOR, MOST_FACTOR, rtol=1e-3)
    )
    return timing.amounts.scaled(settings, factor)


def _timing(session: Session, data: Data, extractor: Extractor | None) -> Timing:
    if session.settings.findings.enabled:
        member_recipe(session, data, extractor)  # which refuses data that can't train a reader
    amounts = Amounts.of(session.settings, data, bool(extractor))
    return Timing(data, amounts, paces_of(session, data, amounts), session.splits)


def dry_run(request: Request) -> Estimate:
    """It needs no Prefect server, and logs no run."""
    session, glance = Session(plan_training(request), request.fresh), Glance()
    data = ingest_sources(session, request.sources.each(), image_sides(session), glance)
    return _first_estimate(session, data, glance, request.hours)


def ingest_for_training(session: Session, sources: Sequence[DataSource], hours: float | None) -> Data:
    """Where many files are new, a glance at them gives an estimate first, and a run that can't fit ends at once."""
    sides, glance = image_sides(session), Glance()
    data = ingest_sources(session, sources, sides, glance)
    if not glance.unread:
        return data
    cost = _first_estimate(session, data, glance, hours)
    del data
    log.info(cost.summary)
    session.status.expect({step.name: step.seconds for step in cost.steps})
    with session.status.stage(INGEST):
        return ingest_sources(session, sources, sides)


def _first_estimate(session: Session, data: Data, glance: Glance, hours: float | None) -> Estimate:
    data = data.keeping_back(session.settings.gate.reserve)
    if not glance.unread:  # a sketch has no real pictures by which to know patients
        session, data = knowing_the_parent(session, data)
    session, data = for_training(session, data)
    return estimate(within_hours(session, data, hours), data, glance=glance)


def disk_needs(session: Session, data: Data, paces: Paces, to_do: Collection[str], pixels: int) -> dict[str, int]:
    """What the stages `to_do` write, by purpose. A scheduler's workers check their own disks."""
    settings, needs = session.settings, Counter({RESIZED: pixels})
    glve = reader = paces.glve_bytes
    if PRETRAIN in to_do:
        needs[MODELS] += 2 * glve  # as a step's output, and in MLflow
    if settings.findings.enabled:
        members = sum(member_stage(settings, member) in to_do for member in range(settings.reader.members))
        if settings.reader.tune != "none":
            needs[MODELS] += members * glve
            reader *= settings.reader.members
        elif members:
            needs[FEATURES] += images(data.for_the_reader(settings)) * paces.frozen_values * CACHED_AS.itemsize
        needs[MODELS] += 4 * reader * (CALIBRATE in to_do)  # joined, assembled, in MLflow, and fetched from it
    if SCORE_READER in to_do:
        readings = len(data.studies("train", *session.splits)) + len(data.labelled(*session.splits))
        needs[RECORDS] += RECORDS_OF_A_RUN + readings * RECORDS_OF_A_READING
    if data.with_reports:
        writers = sum(writer_stage(settings, seed) in to_do for seed in settings.seeds)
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


@dataclass
class _UnloggedRun:
    """Takes an MLflow run's place, and drops what is logged to it."""

    tags: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def child(self, name: str) -> Iterator[Self]:
        yield self

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


def finished_stages(session: Session, data: Data, extractor: Extractor | None) -> set[str]:
    """The stages' own tasks are asked, and compute nothing. A stage that builds on an unfinished one is unfinished."""
    session = copy.copy(session)
    session.steps, session.status = replace(session.steps, only_looks=True), Status()
    settings, finished = session.settings, set()
    run: Any = _UnloggedRun()

    def found(stage: str, work: Callable[[], Result]) -> Result | None:
        try:
            result = work()
        except Unfinished:
            return None
        finished.add(stage)
        return result

    if pretrains(settings, data) and not extractor:
        if not (weights := found(PRETRAIN, partial(pretrained_weights, session, run, data))):
            return finished
        found(SCORE_PRETRAINING, partial(pretrain.fn, session, run, data))
        extractor = Extractor(weights.output)
    reader = None
    if settings.findings.enabled:
        recipe = member_recipe(session, data, extractor)
        for member in range(settings.reader.members):
            found(member_stage(settings, member), partial(recipe.train, session, run, member))
        reader = found(CALIBRATE, lambda: calibrate_reader.fn(session, data, train_reader.fn(session, run, recipe)))
        if not reader:
            return finished
        found(SCORE_READER, lambda: [reader_predictions(session, data, reader, split) for split in session.splits])

    def reports(model: Any) -> None:
        for split in session.splits:
            for style, predictions in generate.fn(session, run, data, model, split).items():
                evaluation_of(session, data, predictions, split, style)

    for seed in settings.seeds if data.with_reports else ():
        writer = partial(train_writer.fn, session, run, data, extractor, reader, seed)
        if trained := found(writer_stage(settings, seed), writer):
            found(reports_stage(settings, seed), partial(reports, trained[0]))
    return finished
