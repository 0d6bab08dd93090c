"""Training and calibrating the reader, which all of a run's seeds share."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from prefect import task

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Calibration, as_assessment
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.input_check.fitting import check_cnn, fit_input_check
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.targets import check_enough_patients, report_findings
from glve_cedt.components.reader.training.assembly import assemble_reader, calibrate_members, join_members
from glve_cedt.components.writer.drafting import Prompt
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.members import member_recipe, reader_findings, reader_studies, train_members
from glve_cedt.flows.tasks.predicting import reader_outputs
from glve_cedt.flows.tasks.pretraining import Extractor
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.config.settings import GLVE, FindingSettings
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.context import Artifact

RUN_NAME = "finetune"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedReader:
    members: list[Artifact]
    ensemble: Artifact
    input_check: Artifact
    training: list[Study]
    findings: list[str]
    backbone: str
    from_extractor: bool  # it started from the pretrained GLVE


@dataclass(frozen=True)
class CalibratedReader:
    stored: Artifact
    description: ReaderDescription
    backbone: str
    from_extractor: bool
    writer_findings: tuple[str, ...]  # those that the reports word
    validation_prompts: list[Prompt]  # by the default thresholds, so that other `findings` settings train no writer


@task(name="train reader", persist_result=False)
def train_reader(session: Session, parent: Run, data: Data, extractor: Extractor | None) -> TrainedReader | None:
    """None if there are no labels and the labeller can't read the reports. Such reports still train a writer."""
    settings = session.settings
    training = [study for study in reader_studies(session, data) if study.split == "train"]
    findings = reader_findings(data, training)
    if not findings:
        log.warning("The labeller sees no finding in the training reports, so the model gets no reader.")
        return None
    check_enough_patients(training, settings.reader.members)
    # Pretraining has seen all of ChestX-ray14's folds, so members that learn from it start where pretraining did.
    sees_folds = any(study.kind == "chestxray14" for study in training)
    pretrained = extractor if settings.reader.backbone == GLVE and not sees_folds else None
    recipe = member_recipe(session, data, findings, pretrained)
    start = recipe.start
    with parent.child(RUN_NAME) as run:
        run.log_params(flatten(settings.model_dump(include={"reader", "finetune", "findings"})))
        members = train_members(session, run, data, recipe, pretrained)
        joined = session.steps.run("calibrate", "Joining the members", partial(join_members, members, findings, start))
        images = [image for study in training for image in study.images]
        fitting = partial(fit_input_check, images, check_cnn(settings.extractor), settings.reader.check_films)
        check = session.steps.run("calibrate", "Fitting the input check", fitting)
    return TrainedReader(members, joined.output, check.output, training, findings, start.spec.name, bool(pretrained))


@task(name="calibrate reader", persist_result=False)
def calibrate_reader(session: Session, data: Data, reader: TrainedReader) -> CalibratedReader:
    def calibrated(settings: FindingSettings) -> ReaderDescription:
        inputs = reader.members, reader.ensemble, reader.training, reader.findings, data.synthetic, settings
        return session.steps.run("calibrate", "Calibrating the reader", partial(calibrate_members, *inputs)).result

    description = calibrated(session.settings.findings)
    assembly = partial(assemble_reader, reader.ensemble, reader.input_check, description)
    stored = session.steps.run("calibrate", "Putting the reader together", assembly).output
    worded = report_findings(data.studies("train"))
    prompts = []
    if worded:
        by_default = calibrated(FindingSettings(enabled=True))
        prompts = _validation_prompts(session, data, stored, by_default.calibration, worded)
    return CalibratedReader(stored, description, reader.backbone, reader.from_extractor, worded, prompts)


def _validation_prompts(
    session: Session, data: Data, reader: Artifact, calibration: Calibration, findings: Sequence[str]
) -> list[Prompt]:
    studies, reserved = data.studies("val"), data.reserved(session.gate_reserve)
    outputs = Outputs.load(reader_outputs(session, reader.folder, studies).folder)
    assessments = calibration.assess(outputs.mean_logits, outputs.present)
    return [
        Prompt.of(as_assessment(*assessed), assessments.conventional_findings(row), findings)
        for row, (study, assessed) in enumerate(zip(studies, assessments.by_study(), strict=True))
        if study.person not in reserved
    ]
