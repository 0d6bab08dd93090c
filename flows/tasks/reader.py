"""Training the reader, which all of a run's seeds share: its members, their calibration, and the input check."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.assessment import Calibration
from glve_cedt.components.reader.calibration import calibrate
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.input_check.fitting import fit_input_check
from glve_cedt.components.reader.maps import mean_boxes, score_maps
from glve_cedt.components.reader.model import assemble_reader
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.targets import check_enough_patients, learnable_findings, left_out_by, report_findings
from glve_cedt.components.reader.training.assembly import join_members
from glve_cedt.components.reader.training.fine_tuning import fine_tune
from glve_cedt.components.reader.training.starting_point import StartingPoint, of_glve, starting_point
from glve_cedt.components.training.loop import best_epoch
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.pretraining import Extractor
from glve_cedt.flows.tasks.reading import read
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.config.settings import GLVE, FindingSettings
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.progress import doing
from glve_cedt.infra.steps.context import Artifact, History

RUN_NAME = "finetune"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedReader:
    stored: Artifact
    backbone: str
    from_extractor: bool  # it started from the pretrained GLVE
    writer_findings: tuple[str, ...]  # those that the reports word
    validation_prompts: list[Prompt]  # by the default thresholds, so that other `findings` settings train no writer


@task(name="train reader", cache_policy=NO_CACHE)
def train_reader(session: Session, parent: Run, data: Data, extractor: Extractor | None) -> TrainedReader | None:
    """None without labels, and with reports that the labeller can't read. They still train a writer."""
    settings = session.settings
    takes_labels = bool(settings.finetune.chestxray14_share) or not data.with_reports
    studies = data.to_learn_from(session.gate_reserve, takes_labels)
    training = [study for study in studies if study.split == "train"]
    worded = report_findings(data.studies("train"))
    if not (findings := sorted({*worded, *learnable_findings(training)})):
        log.warning("The labeller sees no finding in the training reports, so the model gets no reader.")
        return None
    check_enough_patients(training, settings.reader.members)
    # Pretraining has seen all of ChestX-ray14's folds, so members that learn from it start where pretraining did.
    sees_folds = any(study.kind == "chestxray14" for study in training)
    pretrained = extractor.weights if extractor and settings.reader.backbone == GLVE and not sees_folds else None
    start = starting_point(settings.reader, settings.extractor, pretrained)
    with parent.child(RUN_NAME) as run:
        run.log_params(flatten(settings.model_dump(include={"reader", "finetune", "findings"})))
        members = _train_members(session, run, studies, findings, start)
        joined = session.steps.run("calibrate", "Joining the members", partial(join_members, members, findings, start))
        images = [image for study in training for image in study.images]
        fitting = partial(fit_input_check, images, of_glve(settings.extractor), settings.reader.check_films)
        check = session.steps.run("calibrate", "Fitting the input check", fitting)

        left_out = [study for fold in left_out_by(training, len(members)) for study in fold]
        outputs, boxes = Outputs.load(*(member.folder for member in members)), mean_boxes(training)
        with doing("Calibrating the reader"):
            chosen = calibrate(left_out, findings, outputs, settings.findings)
            default = calibrate(left_out, findings, outputs, FindingSettings())
        maps = score_maps(left_out, findings, outputs.peaks, boxes)
        description = ReaderDescription(joined.output.fingerprint, data.synthetic, chosen, boxes, maps)
        assembly = partial(assemble_reader, joined.output, check.output, description)
        stored = session.steps.run("calibrate", "Putting the reader together", assembly).output

    prompts = _validation_prompts(session, data, stored, default, worded) if worded else []
    return TrainedReader(stored, start.spec.name, bool(pretrained), worded, prompts)


def _validation_prompts(
    session: Session, data: Data, reader: Artifact, calibration: Calibration, findings: Sequence[str]
) -> list[Prompt]:
    studies, reserved = data.studies("val"), data.reserved(session.gate_reserve)
    outputs = Outputs.load(read(session, reader.folder, studies))
    assessed = zip(studies, calibration.assess(outputs.mean_logits, outputs.present).each(), strict=True)
    return [Prompt.of(assessment, findings) for study, assessment in assessed if study.person not in reserved]


def _train_members(
    session: Session, run: Run, studies: Sequence[Study], findings: Sequence[str], start: StartingPoint
) -> list[Artifact]:
    reader, steps = session.settings.reader, []
    training = partial(
        fine_tune, studies, findings, start, reader.tune, session.settings.finetune, members=reader.members
    )
    for member in range(reader.members):
        activity = f"Training the reader, member {member + 1} of {reader.members}"
        log_curves = partial(_log_curves, run, member)
        steps.append(session.steps.run("finetune", activity, partial(training, member=member), on_epoch=log_curves))
        log_curves(steps[-1].result)
    epochs = zip(*(step.result for step in steps), strict=False)
    mean = [{name: fmean(one[name] for one in epoch) for name in epoch[0]} for epoch in epochs]
    run.log_curves(mean)
    run.log_metrics({"best_epoch": best_epoch(mean, "auroc")})
    run.tag(reused=all(step.reused for step in steps))
    return [step.output for step in steps]


def _log_curves(run: Run, member: int, history: History) -> None:
    shown = ("train_loss", "val_loss", "val_auroc")
    run.log_curves([{f"member_{member + 1}_{name}": epoch[name] for name in shown} for epoch in history])
