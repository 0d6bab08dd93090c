"""A run's estimate: its stages, which of them are reused, and its time, disk and memory."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from rich.filesize import decimal

from glve_cedt.components.data.images.pixels import RESIZED, cache_at_sizes
from glve_cedt.components.data.images.scan import IMAGES
from glve_cedt.components.data.ingestion.result_cache import Glance
from glve_cedt.flows.costing.amounts import Amounts, Changes, changed
from glve_cedt.flows.costing.paces import paces_of
from glve_cedt.flows.costing.reuse import finished_stages
from glve_cedt.flows.costing.space import (
    FLOW_MEMORY,
    PREFECT_MEMORY,
    RECORDS,
    RECORDS_OF_A_STUDY,
    disk_needs,
    gpu_needs,
    memory_needs,
    missing_pixels,
)
from glve_cedt.flows.costing.timing import Timing
from glve_cedt.flows.runtime import stages
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.status import duration
from glve_cedt.flows.tasks.members import member_recipe
from glve_cedt.flows.tasks.pretraining import Extractor, pretrains
from glve_cedt.flows.tasks.warm_start import image_sides
from glve_cedt.infra.config.loading import as_overrides, flatten
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.space import require_space

INGESTING_A_STUDY = 4e-4  # seconds, besides reading its files
LEAST_FACTOR, MOST_FACTOR = 1e-3, 1e6

log = logging.getLogger(__name__)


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
    steps = [Step(stages.INGEST, not glance.has_new_items, glance.seconds + rows * INGESTING_A_STUDY)]
    names = stages.of_steps(settings, pretrains(settings, data) and not extractor, bool(data.with_reports))
    to_do = set(names) - finished
    if not to_do:  # validating and registering then only confirm what is there
        steps += [Step(name, True, 0) for name in (stages.VALIDATE, *names, stages.REGISTER)]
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
    """Say what the run will cost, and decode the images that workers would each decode. Returns the reused stages."""
    cost = estimate(session, data, extractor)
    log.info(cost.summary)
    session.status.expect({step.name: step.seconds for step in cost.steps} | {stages.VALIDATE: 0})
    if RESIZED in cost.disk:
        cache_at_sizes(data.images(session.splits), image_sides(session, needs_weights=False), session.workspace)
    return {step.name for step in cost.steps if step.reused}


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
