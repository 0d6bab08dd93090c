"""What the reader's members are trained from, and training them: side by side on Dask workers, or in turn."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.input_check.fitting import check_cnn
from glve_cedt.components.reader.targets import (
    Patients,
    check_enough_patients,
    learnable_findings,
    pretraining_patients,
    report_findings,
)
from glve_cedt.components.reader.training.fine_tuning import MemberDesign, fine_tune
from glve_cedt.components.reader.training.starting_point import StartingPoint
from glve_cedt.components.training.loop import best_epoch
from glve_cedt.flows.runtime import stages
from glve_cedt.flows.runtime.assignment import Assignment
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.workers import dask_workers, when_done
from glve_cedt.flows.tasks.pretraining import Extractor, local_extractor
from glve_cedt.flows.tasks.warm_start import reader_design
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.context import Artifact, History
from glve_cedt.infra.steps.runner import FinishedStep

STEP, RUN_NAME = "finetune", "reader"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MemberRecipe:
    """What all the members are trained from."""

    settings: Settings
    data: Data
    findings: list[str]
    design: MemberDesign
    extractor: Extractor | None  # the pretrained GLVE that they start from
    check_cnn: StartingPoint
    seen_before: Patients  # by the weights that they start from

    @cached_property
    def studies(self) -> list[Study]:
        return self.data.for_the_reader(self.settings)

    @property
    def training(self) -> list[Study]:
        return [study for study in self.studies if study.split == "train"]

    def call(self, member: int) -> partial[History]:
        inputs = self.studies, self.findings, self.design, self.settings.finetune, self.seen_before
        return partial(fine_tune, *inputs, member=member, members=self.settings.reader.members)

    def train(self, session: Session, run: Run, member: int) -> FinishedStep[History]:
        activity = f"Training the reader, member {member + 1} of {self.settings.reader.members}"
        stage, log_curves = stages.member(self.settings, member), partial(_log_curves, run, member)
        with session.status.stage(stage):
            on_epoch = session.status.following(stage, self.settings.finetune.epochs, log_curves)
            step = session.steps.run(STEP, activity, self.call(member), on_epoch=on_epoch)
        log_curves(step.result)
        return step


def member_recipe(session: Session, data: Data, extractor: Extractor | None) -> MemberRecipe:
    """It refuses data that can't train a reader, and fetches the starting weights."""
    settings = session.settings
    training = [study for study in data.for_the_reader(settings) if study.split == "train"]
    findings = sorted({*report_findings(data.studies("train")), *learnable_findings(training)})
    if not findings:
        raise InputError(
            "The labeller sees no finding in the training reports, so no reader can be trained. Add label columns, "
            "or train without a reader: --set findings.enabled=false."
        )
    seen_before = data.seen_before
    if extractor:
        seen_before |= pretraining_patients(training, settings.reader.held_out)
    check_enough_patients(training, settings.reader.members, seen_before)
    design = reader_design(session, extractor.weights if extractor else None)
    return MemberRecipe(
        settings, data, findings, design, extractor, check_cnn(settings, design.start.spec.resize), seen_before
    )


def train_on_workers(
    session: Session, parent: Run, data: Data, recipe: MemberRecipe, finished: Collection[str]
) -> None:
    """Have any workers train the members whose stages are not `finished`.

    This is no task: Prefect would send a task's arguments along to them.
    """
    members = range(session.settings.reader.members)
    untrained = [member for member in members if stages.member(session.settings, member) not in finished]
    with dask_workers(session, len(untrained)) as workers:
        if not workers:
            return
        with parent.child(RUN_NAME) as run:
            assignment = Assignment.of(session, run, data, workers, [STEP])
            extractor = recipe.extractor.for_a_worker() if recipe.extractor else None
            jobs = {
                member: workers.submit(
                    f"train reader, member {member + 1}", MemberJob(assignment, member, extractor).run
                )
                for member in untrained
            }
            done = [when_done(f"member {member + 1}", job) for member, job in jobs.items()]
    if all(done):
        session.steps.delegated = [STEP]


def train_members(session: Session, run: Run, recipe: MemberRecipe) -> list[Artifact]:
    """Those that a worker has trained are found finished."""
    steps = [recipe.train(session, run, member) for member in range(session.settings.reader.members)]
    by_epoch = zip(*(step.result for step in steps), strict=False)
    mean = [{name: fmean(figures[name] for figures in epoch) for name in epoch[0]} for epoch in by_epoch]
    run.log_curves(mean)
    run.log_metrics({"best_epoch": best_epoch(mean, "auroc")})
    run.tag(reused=all(step.reused for step in steps) and STEP not in session.steps.delegated)
    return [step.output for step in steps]


@dataclass(frozen=True)
class MemberJob:
    assignment: Assignment
    member: int
    extractor: Extractor | None

    def run(self) -> bool:
        """False if this machine lacks the images or the backbone, which the flow's machine has."""
        with self.assignment.taken_up() as (session, run):
            extractor = local_extractor(session, self.extractor) if self.extractor else None
            try:
                data = self.assignment.local_data(session, run, self.assignment.data.takes_labels(session.settings))
                recipe = member_recipe(session, data, extractor)
            except InputError as error:
                log.warning("This worker leaves member %d to the flow: %s", self.member + 1, error)
                return False
            recipe.train(session, run, self.member)
        return True


def _log_curves(run: Run, member: int, history: History) -> None:
    shown = ("train_loss", "val_loss", "val_auroc")
    run.log_curves([{f"member_{member + 1}_{name}": epoch[name] for name in shown} for epoch in history])
