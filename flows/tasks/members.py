"""Training the reader's members, side by side on Dask workers or one after the other."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from prefect import task

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.targets import learnable_findings, report_findings
from glve_cedt.components.reader.training.fine_tuning import fine_tune
from glve_cedt.components.reader.training.starting_point import StartingPoint, starting_point
from glve_cedt.components.training.loop import best_epoch
from glve_cedt.flows.runtime.assignment import Assignment
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.workers import dask_workers, when_done
from glve_cedt.flows.tasks.pretraining import Extractor, local_extractor
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.context import Artifact, History
from glve_cedt.infra.steps.runner import FinishedStep

STEP = "finetune"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MemberRecipe:
    """What all the members are trained from."""

    settings: Settings
    studies: list[Study]
    findings: list[str]
    start: StartingPoint

    def call(self, member: int) -> partial[History]:
        reader = self.settings.reader
        inputs = self.studies, self.findings, self.start, reader.tune, self.settings.finetune
        return partial(fine_tune, *inputs, member=member, members=reader.members)

    def train(self, session: Session, run: Run, member: int) -> FinishedStep[History]:
        activity = f"Training the reader, member {member + 1} of {self.settings.reader.members}"
        log_curves = partial(_log_curves, run, member)
        step = session.steps.run(STEP, activity, self.call(member), on_epoch=log_curves)
        log_curves(step.result)
        return step


def takes_labels(session: Session, data: Data) -> bool:
    return bool(session.settings.finetune.chestxray14_share) or not data.with_reports


def reader_studies(session: Session, data: Data) -> list[Study]:
    return data.to_learn_from(session.gate_reserve, takes_labels(session, data))


def reader_findings(data: Data, training: Sequence[Study]) -> list[str]:
    return sorted({*report_findings(data.studies("train")), *learnable_findings(training)})


def member_recipe(session: Session, data: Data, findings: list[str], extractor: Extractor | None) -> MemberRecipe:
    settings = session.settings
    start = starting_point(settings.reader, settings.extractor, extractor.weights if extractor else None)
    return MemberRecipe(settings, reader_studies(session, data), findings, start)


def train_members(
    session: Session, run: Run, data: Data, recipe: MemberRecipe, extractor: Extractor | None
) -> list[Artifact]:
    """`extractor` is the pretrained GLVE, if the members start from it."""
    members = range(session.settings.reader.members)
    untrained = [member for member in members if not session.steps.is_finished(STEP, recipe.call(member))]
    with dask_workers(session, len(untrained)) as workers:
        if workers:
            assignment = Assignment.of(session, run, data, workers, [STEP])
            first = MemberJob(assignment, 0, recipe.findings, extractor.for_a_worker() if extractor else None)
            jobs = {member: workers.runner.submit(work, {"job": replace(first, member=member)}) for member in untrained}
            done = [when_done(f"member {member + 1}", job) for member, job in jobs.items()]
            session.steps.delegated = [STEP] if all(done) else []
    steps = [recipe.train(session, run, member) for member in members]
    by_epoch = zip(*(step.result for step in steps), strict=False)
    mean = [{name: fmean(figures[name] for figures in epoch) for name in epoch[0]} for epoch in by_epoch]
    run.log_curves(mean)
    run.log_metrics({"best_epoch": best_epoch(mean, "auroc")})
    run.tag(reused=not untrained)
    return [step.output for step in steps]


@dataclass(frozen=True)
class MemberJob:
    assignment: Assignment
    member: int
    findings: list[str]
    extractor: Extractor | None

    def run(self) -> bool:
        """False if this machine lacks the images or the backbone, which the flow's machine has."""
        with self.assignment.taken_up() as (session, run):
            extractor = local_extractor(session, self.extractor) if self.extractor else None
            try:
                data = self.assignment.local_data(session, run, takes_labels(session, self.assignment.data))
                recipe = member_recipe(session, data, self.findings, extractor)
            except InputError as error:
                log.warning("This worker leaves member %d to the flow: %s", self.member + 1, error)
                return False
            recipe.train(session, run, self.member)
        return True


@task(name="work on a member", task_run_name="reader, fold {job.member}", persist_result=False)
def work(job: MemberJob) -> bool:
    return job.run()


def _log_curves(run: Run, member: int, history: History) -> None:
    shown = ("train_loss", "val_loss", "val_auroc")
    run.log_curves([{f"member_{member + 1}_{name}": epoch[name] for name in shown} for epoch in history])
