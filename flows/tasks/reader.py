"""Training and calibrating the reader, which all of a run's seeds share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from glve_cedt.components.reader.assessment import Calibration, as_assessment
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.input_check.fitting import fit_input_check
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.targets import report_findings
from glve_cedt.components.reader.training.assembly import assemble_reader, calibrate_members, join_members
from glve_cedt.components.writer.drafting import Prompt
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.task import named_for_its_work, task
from glve_cedt.flows.tasks.members import RUN_NAME, STEP, MemberRecipe, train_members
from glve_cedt.flows.tasks.predicting import ensemble_outputs
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.config.settings import FindingSettings
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.context import Artifact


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


@task(name="train reader", task_run_name=named_for_its_work(STEP, "train reader", "join members, fit input check"))
def train_reader(session: Session, parent: Run, recipe: MemberRecipe) -> TrainedReader:
    settings, start = session.settings, recipe.design.start
    with parent.child(RUN_NAME) as run:
        run.log_params(flatten(settings.model_dump(include={"extractor", "reader", "finetune", "findings"})))
        members = train_members(session, run, recipe)
        joined = session.steps.run("calibrate", "Joining the members", partial(join_members, members, start))
        images = [image for study in recipe.training for image in study.images]
        fitting = partial(fit_input_check, images, recipe.check_cnn, settings.reader.check_films)
        check = session.steps.run("calibrate", "Fitting the input check", fitting)
    return TrainedReader(members, joined.output, check.output, recipe)


@task(name="calibrate reader")
def calibrate_reader(session: Session, data: Data, reader: TrainedReader) -> CalibratedReader:
    parts = data.parts("val")
    validation, recipe = list(chain(*parts)), reader.recipe
    outputs = [ensemble_outputs(session, reader.ensemble, part) for part in parts]

    def calibrated(settings: FindingSettings) -> ReaderDescription:
        inputs = reader.members, reader.ensemble, recipe.training, recipe.findings, data.synthetic, settings
        call = partial(calibrate_members, *inputs, validation, outputs, recipe.seen_before)
        return session.steps.run("calibrate", "Calibrating the reader", call).result

    description = calibrated(session.settings.findings)
    assembly = partial(assemble_reader, reader.ensemble, reader.input_check, description)
    stored = session.steps.run("calibrate", "Putting the reader together", assembly).output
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
