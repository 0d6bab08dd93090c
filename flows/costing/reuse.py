"""Which of a run's stages an earlier run has finished. The stages' own tasks are asked, and compute nothing."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

from glve_cedt.flows.runtime import stages
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.status import Status
from glve_cedt.flows.tasks.members import member_recipe
from glve_cedt.flows.tasks.pretraining import Extractor, pretrain, pretrained_weights, pretrains
from glve_cedt.flows.tasks.reader import calibrate_reader, train_reader
from glve_cedt.flows.tasks.scoring import evaluation_of, reader_predictions
from glve_cedt.flows.tasks.writer import generate, train_writer
from glve_cedt.infra.steps.runner import Unfinished

Result = TypeVar("Result")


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
    """A stage that builds on an unfinished one is unfinished too."""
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
        if not (weights := found(stages.PRETRAIN, partial(pretrained_weights, session, run, data))):
            return finished
        found(stages.SCORE_PRETRAINING, partial(pretrain.fn, session, run, data))
        extractor = Extractor(weights.output)
    reader = None
    if settings.findings.enabled:
        recipe = member_recipe(session, data, extractor)
        for member in range(settings.reader.members):
            found(stages.member(settings, member), partial(recipe.train, session, run, member))
        reader = found(
            stages.CALIBRATE, lambda: calibrate_reader.fn(session, data, train_reader.fn(session, run, recipe))
        )
        if not reader:
            return finished
        found(
            stages.SCORE_READER, lambda: [reader_predictions(session, data, reader, split) for split in session.splits]
        )

    def reports(model: Any) -> None:
        for split in session.splits:
            for style, predictions in generate.fn(session, run, data, model, split).items():
                evaluation_of(session, data, predictions, split, style)

    for seed in settings.seeds if data.with_reports else ():
        writer = partial(train_writer.fn, session, run, data, extractor, reader, seed)
        if trained := found(stages.writer(settings, seed), writer):
            found(stages.reports(settings, seed), partial(reports, trained[0]))
    return finished
