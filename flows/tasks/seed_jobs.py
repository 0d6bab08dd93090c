"""Handing seeds to Dask workers, which train their writers and generate their reports."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from glve_cedt.flows.runtime import stages
from glve_cedt.flows.runtime.assignment import Assignment
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.workers import Workers, when_done
from glve_cedt.flows.tasks.pretraining import Extractor, local_extractor
from glve_cedt.flows.tasks.reader import CalibratedReader
from glve_cedt.flows.tasks.writer import generate, train_writer
from glve_cedt.infra.mlflow.tracking import Run

DELEGATED_STEPS = ("train", "assemble", "generate")


@dataclass(frozen=True)
class SeedJob:
    assignment: Assignment
    seed: int
    extractor: Extractor | None
    reader: CalibratedReader | None

    def run(self) -> int:
        with self.assignment.taken_up() as (session, parent):
            data = self.assignment.local_data(session, parent, with_labels=False)
            extractor = local_extractor(session, self.extractor) if self.extractor else None
            reader = self.reader
            if reader:
                stored, ensemble = map(session.steps.local_copy, (reader.stored, reader.ensemble))
                reader = replace(reader, stored=stored, ensemble=ensemble)
            with parent.seed(self.seed) as run:
                model, _ = train_writer.fn(session, run, data, extractor, reader, self.seed)
                session.status.begin(stages.reports(session.settings, self.seed))
                for split in session.splits:
                    generate.fn(session, run, data, model, split)
        return self.seed


def submit_seeds(
    workers: Workers | None,
    session: Session,
    parent: Run,
    data: Data,
    extractor: Extractor | None,
    reader: CalibratedReader | None,
) -> Iterator[int]:
    """Give any workers all the seeds now. The iterator gives the seeds in order, each when its worker is done."""
    seeds = session.settings.seeds
    if not workers:
        return iter(seeds)
    session.steps.delegated = DELEGATED_STEPS
    assignment = Assignment.of(session, parent, data, workers, DELEGATED_STEPS)
    extractor = extractor.for_a_worker() if extractor else None
    jobs = {
        seed: workers.submit(
            f"train writer and write reports, seed {seed}", SeedJob(assignment, seed, extractor, reader).run
        )
        for seed in seeds
    }
    return (when_done(f"seed {seed}", job) for seed, job in jobs.items())
