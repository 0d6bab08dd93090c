"""Training, calibrating and scoring the reader, which all of a run's seeds share."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import chain
from statistics import fmean

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation import summary
from glve_cedt.components.evaluation.finding_scores import FindingTable, Tally
from glve_cedt.components.evaluation.report_scores import Evaluation
from glve_cedt.components.evaluation.summary import DatasetScores
from glve_cedt.components.inference.prediction import GROUNDED, Prediction
from glve_cedt.components.reader.assessment import Calibration, as_assessment
from glve_cedt.components.reader.building import assemble_reader, calibrate_members, join_members
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.ensemble import Outputs
from glve_cedt.components.reader.fine_tuning import MemberDesign, fine_tune
from glve_cedt.components.reader.input_check_fitting import check_cnn, fit_input_check
from glve_cedt.components.reader.localisation import score_maps
from glve_cedt.components.reader.starting_point import StartingPoint
from glve_cedt.components.reader.targets import (
    Patients,
    check_enough_patients,
    learnable_findings,
    pretraining_patients,
    report_findings,
    rows_by_dataset,
)
from glve_cedt.components.release.lineage import READER_SCORES, predictions_tag
from glve_cedt.components.training.loop import best_epoch
from glve_cedt.components.writer.model import Prompt
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import member_stage
from glve_cedt.flows.runtime.supervision import task
from glve_cedt.flows.runtime.workers import dask_workers, local_data
from glve_cedt.flows.tasks.pretraining import Extractor, for_a_worker, local_extractor, reader_design
from glve_cedt.flows.tasks.scoring import ensemble_outputs, input_faults, predict, reader_outputs, score_reports, tally
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.settings import FindingSettings, Settings
from glve_cedt.infra.settings_loading import flatten
from glve_cedt.infra.steps.folder import Artifact, History
from glve_cedt.infra.steps.runner import FinishedStep

RUN_NAME = "reader"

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

    def train(self, session: Session, run: Run, member: int) -> FinishedStep[History]:
        members, loop = self.settings.reader.members, self.settings.finetune
        inputs = self.studies, self.findings, self.design, loop, self.seen_before
        call = partial(fine_tune, *inputs, member=member, members=members)
        activity = f"Training the reader, member {member + 1} of {members}"
        stage, log_curves = member_stage(self.settings, member), partial(_log_curves, run, member)
        with session.status.stage(stage):
            on_epoch = session.status.following(stage, loop.epochs, log_curves)
            step = session.steps.run("finetune", activity, call, on_epoch=on_epoch)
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
    session: Session, parent: Run, recipe: MemberRecipe, to_do: Collection[str]
) -> dict[int, FinishedStep[History]]:
    """The members that any workers train, of those whose stages are `to_do`.

    This is no task: Prefect would send a task's arguments along to them.
    """
    settings, trained = session.settings, {}
    untrained = [member for member in range(settings.reader.members) if member_stage(settings, member) in to_do]
    with dask_workers(session, len(untrained)) as workers:
        if not workers:
            return {}
        with parent.child(RUN_NAME) as run:
            work = partial(_member_on_a_worker, recipe.data, for_a_worker(recipe.extractor))
            jobs = {
                member: workers.submit("train reader", f"member {member + 1}", session, run, partial(work, member))
                for member in untrained
            }
            for member, wait in jobs.items():
                if step := wait():
                    trained[member] = replace(step, output=session.steps.local_copy(step.output))
                    session.status.finish(member_stage(settings, member))
    return trained


def _member_on_a_worker(
    data: Data, extractor: Extractor | None, member: int, session: Session, run: Run
) -> FinishedStep[History] | None:
    """None if this machine lacks the images or the backbone, which the flow's machine has."""
    extractor = local_extractor(session, extractor)
    try:
        recipe = member_recipe(session, local_data(session, run, data, data.takes_labels(session.settings)), extractor)
    except InputError as error:
        log.warning("This worker leaves member %d to the flow: %s", member + 1, error)
        return None
    return recipe.train(session, run, member)


def _log_curves(run: Run, member: int, history: History) -> None:
    shown = ("train_loss", "val_loss", "val_auroc")
    run.log_curves([{f"member_{member + 1}_{name}": epoch[name] for name in shown} for epoch in history])


@dataclass(frozen=True)
class TrainedReader:
    members: list[Artifact]
    ensemble: Artifact
    input_check: Artifact
    recipe: MemberRecipe


@dataclass(frozen=True)
class CalibratedReader:
    stored: Artifact
    description: ReaderDescription
    ensemble: Artifact  # its GLVE alone, which other thresholds leave the same
    backbone: str
    writer_findings: tuple[str, ...]  # those that the reports word
    validation_prompts: list[Prompt]  # by the default thresholds, so that other `findings` settings train no writer


@task(
    name="train reader",
    task_run_name=lambda parameters: "join members, fit input check" if parameters["by_workers"] else "train reader",
)
def train_reader(
    session: Session, parent: Run, recipe: MemberRecipe, by_workers: Mapping[int, FinishedStep[History]] | None = None
) -> TrainedReader:
    settings, done = session.settings, by_workers or {}
    with parent.child(RUN_NAME) as run:
        run.log_params(flatten(settings.model_dump(include={"extractor", "reader", "finetune", "findings"})))
        steps = [done.get(member) or recipe.train(session, run, member) for member in range(settings.reader.members)]
        by_epoch = zip(*(step.result for step in steps), strict=False)
        mean = [{name: fmean(figures[name] for figures in epoch) for name in epoch[0]} for epoch in by_epoch]
        run.log_curves(mean)
        run.log_metrics({"best_epoch": best_epoch(mean, "auroc")})
        run.tag(reused=all(step.reused for step in steps))

        members = [step.output for step in steps]
        joined = session.steps.run("join", "Joining the members", partial(join_members, members, recipe.design.start))
        images = [image for study in recipe.training for image in study.images]
        fitting = partial(fit_input_check, images, recipe.check_cnn, settings.reader.check_films)
        check = session.steps.run("check", "Fitting the input check", fitting)
    return TrainedReader(members, joined.output, check.output, recipe)


@task(name="calibrate reader")
def calibrate_reader(session: Session, data: Data, reader: TrainedReader) -> CalibratedReader:
    parts = data.parts("val")
    validation, recipe = list(chain(*parts)), reader.recipe
    outputs = [ensemble_outputs(session, reader.ensemble, part) for part in parts]

    def calibrated(settings: FindingSettings) -> ReaderDescription:
        inputs = reader.members, reader.ensemble, recipe.training, recipe.findings, data.synthetic, settings
        call = partial(calibrate_members, *inputs, validation, outputs, recipe.seen_before)
        return session.steps.run("thresholds", "Calibrating the reader", call).result

    description = calibrated(session.settings.findings)
    assembly = partial(assemble_reader, reader.ensemble, reader.input_check, description)
    stored = session.steps.run("bundle", "Putting the reader together", assembly).output
    worded = report_findings(data.studies("train"))
    prompts = []
    if worded:
        by_default = calibrated(FindingSettings(enabled=True))
        prompts = _validation_prompts(Outputs.load(outputs[0].folder), by_default.calibration, worded)
    return CalibratedReader(stored, description, reader.ensemble, recipe.design.start.spec.name, worded, prompts)


def _validation_prompts(outputs: Outputs, calibration: Calibration, findings: Sequence[str]) -> list[Prompt]:
    assessments = calibration.assess(outputs.mean_logits, outputs.present)
    return [
        Prompt.of(as_assessment(*assessed), assessments.conventional_findings(row), findings)
        for row, assessed in enumerate(assessments.by_study())
    ]


@dataclass(frozen=True)
class ScoredReader:
    calibrated: CalibratedReader
    run: Run
    scores: dict[str, dict[str, DatasetScores]]  # by split and data set
    grounded: dict[str, Evaluation]  # by split, of its reports in fixed sentences
    tallies: dict[str, Tally]  # by split, of the studies with reports or, without any, of the labelled ones


@task(name="score reader")
def score_reader(session: Session, parent: Run, data: Data, reader: CalibratedReader) -> ScoredReader:
    scores, grounded, tallies = {}, {}, {}
    with parent.child(RUN_NAME) as run:
        for split in session.splits:
            parts, answers = data.parts(split), reader_predictions(session, data, reader, split)
            if not parts:
                continue
            predictions = [predicted for predicted, _ in answers]
            for holder in (run, parent):  # the best seed's predictions replace those of the parent later
                holder.tag(**{predictions_tag(split, GROUNDED): answers[0][1]})
            tallies[split] = tally(session, parts[0], predictions[0])
            scores[split] = _score_findings(session, reader, parts, predictions)
            _log_findings(run, parent, scores[split], split)
            if data.studies(split):
                grounded[split] = score_reports(session, run, data, predictions[0], split, GROUNDED)
    return ScoredReader(reader, run, scores, grounded, tallies)


def reader_predictions(
    session: Session, data: Data, reader: CalibratedReader, split: str
) -> list[tuple[list[Prediction], str]]:
    """As `predict` gives them: for the studies with reports, and for the labelled ones."""
    return [
        predict(session, reader.stored, studies, GROUNDED, input_faults(session, reader.stored, studies))
        for studies in data.parts(split)
    ]


def _score_findings(
    session: Session, reader: CalibratedReader, parts: list[list[Study]], predicted: list[list[Prediction]]
) -> dict[str, DatasetScores]:
    """By data set. One data set may have studies in both parts: those with reports, and those with labels alone."""
    studies = [study for part in parts for study in part]
    predictions = [prediction for part in predicted for prediction in part]
    outputs = Outputs.load(*(reader_outputs(session, reader.stored.folder, part).folder for part in parts))
    description, scores = reader.description, {}
    for dataset, rows in rows_by_dataset(studies).items():
        of_dataset = [studies[row] for row in rows]
        table = FindingTable.of(of_dataset, [predictions[row] for row in rows], session.lexicon)
        members = [
            description.calibration.assess(outputs.logits[rows, :, member], outputs.present[rows])
            for member in range(outputs.logits.shape[2])
        ]
        maps = score_maps(of_dataset, description.findings, outputs.peaks[rows], description.mean_boxes)
        scores[dataset] = summary.score_reader(table, members, maps, session.settings.evaluate.resamples)
    return scores


def _log_findings(run: Run, parent: Run, by_dataset: dict[str, DatasetScores], split: str) -> None:
    run.log_json(f"reader-{split}.json", {dataset: asdict(scores) for dataset, scores in by_dataset.items()})
    for number, (dataset, scores) in enumerate(by_dataset.items()):
        prefix = f"{split}_{dataset.replace('-', '_').replace('#', '_')}" if number else split
        metrics = scores.metrics()
        run.log_metrics({f"{prefix}_{name}": value for name, value in metrics.items()})
        parent.log_metrics({f"{prefix}_{name}": metrics[name] for name in READER_SCORES if name in metrics})
