"""The seconds that each stage of a run takes, from the amounts of its data and the paces of its networks.

Its own trainings and networks are timed on a few of its studies, and a workspace remembers the result.
"""

import copy
import logging
import math
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
from pydantic import TypeAdapter
from rich.filesize import decimal

from glve_cedt.components.data.images.batches import inference_batch
from glve_cedt.components.data.records import ImageRef, Study
from glve_cedt.components.reader.ensemble import for_pretraining
from glve_cedt.components.reader.fine_tuning import PRETRAINED_FINDINGS, FineTuningJob, MemberDesign, epoch_mix
from glve_cedt.components.reader.input_check_fitting import FOR_EACH_FILM, check_cnn
from glve_cedt.components.reader.targets import left_out_by, pretraining_patients, report_findings
from glve_cedt.components.training.loader import StudyImages
from glve_cedt.components.training.step import TrainingJob
from glve_cedt.components.writer.features import FOR_TRAINING, LEAST_DECODING_BATCH, Features, cached_shape
from glve_cedt.components.writer.model import Prompt
from glve_cedt.components.writer.pretraining import PretrainingJob, build_classifier
from glve_cedt.components.writer.training import WriterJob, read_corpus, untrained_writer
from glve_cedt.flows.costing.training_pace import Footprint, Pace, footprint, seconds, training_seconds
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import (
    CALIBRATE,
    PRETRAIN,
    REGISTER,
    SCORE_PRETRAINING,
    SCORE_READER,
    VALIDATE,
    member_stage,
    reports_stage,
    writer_stage,
)
from glve_cedt.flows.runtime.workers import local_worker_count, memory_limit, threads_for, usable_threads
from glve_cedt.flows.tasks.pretraining import pretraining_studies, pretrains, reader_design
from glve_cedt.infra.devices import choose_device, device_name
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.machine import release_freed_memory
from glve_cedt.infra.progress import doing
from glve_cedt.infra.settings import LoopSettings, Settings
from glve_cedt.infra.steps.folder import StepContext
from glve_cedt.infra.storage.files import digest, write_json

Changes = dict[str, dict[str, Any]]  # by section and setting

# No pace depends on these.
AMOUNT_SETTINGS = {"epochs", "epoch_steps", "patience", "decay_every", "chestxray14_share", "seed"}
REPORTS_READ = 1000  # for a vocabulary of about the real size
SMALLER = "Choose a smaller backbone or image_size, or train fewer of its layers"
SLOW_IMAGE = 0.1  # seconds. A slower network is timed on fewer images.

# Rough seconds for the work that runs no network. They are not timed, and are the same on every machine.
VALIDATING, VALIDATING_A_STUDY = 2.0, 1.5e-4
STARTING_WORKERS, STARTING_A_TRAINING = 15.0, 2.0
STARTING_METEOR, SCORING_A_REPORT, SCORING_A_READING = 8.0, 0.012, 0.003
EDITING_A_REPORT, COLLECTING_PHRASES = 0.008, 4.0
REGISTERING_A_MODEL, WRITING_THE_PAGE = 1.0, 8.0
MAKING_A_CHECKS_EXAMPLE = 0.003

log = logging.getLogger(__name__)


def images(studies: Sequence[Study]) -> int:
    return sum(len(study.images) for study in studies)


@dataclass(frozen=True)
class Amounts:
    """The examples that each training can draw from, or 0 where the run has no such training."""

    pretraining: int
    with_reports: int  # images, for one member
    labelled: int
    left_out: int  # images in one member's fold
    writer: int  # studies

    @classmethod
    def of(cls, settings: Settings, data: Data, has_extractor: bool = False) -> "Amounts":
        """With `has_extractor`, a pretrained GLVE is at hand."""
        is_pretrained = pretrains(settings, data)
        pretraining = pretraining_studies(settings, data) if is_pretrained and not has_extractor else []
        training = [study for study in data.for_the_reader(settings) if study.split == "train"]
        fold: list[Study] = []
        if training:
            seen = pretraining_patients(training, settings.reader.held_out) if is_pretrained else frozenset()
            fold = left_out_by(training, settings.reader.members, data.seen_before | seen)[0]
        with_reports = images([s for s in training if s.report]) - images([s for s in fold if s.report])
        return cls(
            pretraining=sum(study.split == "train" for study in pretraining),
            with_reports=with_reports,
            labelled=images(training) - images(fold) - with_reports,
            left_out=images(fold),
            writer=len(data.studies("train")),
        )

    def in_an_epoch(self, settings: Settings) -> dict[str, int]:
        """By section of the settings."""
        finetune = settings.finetune
        mix = epoch_mix(self.with_reports, self.labelled, finetune.chestxray14_share, finetune.epoch_examples)
        return {
            "pretrain": min(self.pretraining, settings.pretrain.epoch_examples or self.pretraining),
            "finetune": sum(mix),
            "train": min(self.writer, settings.train.epoch_examples or self.writer),
        }

    def scaled(self, settings: Settings, factor: float) -> Changes:
        """The changes that make each training `factor` times as long: first by unseen examples, then by epochs."""
        available = {"pretrain": self.pretraining, "finetune": self.with_reports + self.labelled, "train": self.writer}
        changes = {
            section: _scaled(getattr(settings, section), factor * examples, available[section])
            for section, examples in self.in_an_epoch(settings).items()
            if examples
        }
        if self.with_reports and self.labelled:
            examples = changes["finetune"]["epoch_steps"] * settings.finetune.batch_size
            share = math.ceil(10 * (examples / self.with_reports - 1)) / 10
            changes["finetune"]["chestxray14_share"] = max(share, settings.finetune.chestxray14_share)
        return changes


def _scaled(loop: LoopSettings, wanted: float, available: int) -> dict[str, Any]:
    """`wanted` is the number of examples in each of the present epochs."""
    epochs = math.ceil(loop.epochs * max(1, wanted / available))
    return {
        "epochs": epochs,
        "epoch_steps": math.ceil(wanted * loop.epochs / epochs / loop.batch_size),
        "patience": math.ceil(loop.patience * epochs / loop.epochs),
        "decay_every": math.ceil(loop.decay_every * epochs / loop.epochs),
    }


def changed(settings: Settings, changes: Changes) -> Settings:
    sections = {section: getattr(settings, section).model_copy(update=new) for section, new in changes.items()}
    return settings.model_copy(update=sections)


@dataclass(frozen=True)
class Paces:
    """Each training is timed with the threads that it will have. Networks are timed with all, in seconds an image."""

    trainings: dict[str, Pace]  # by section of the settings. Their `validation` leaves out the image networks.
    glve: float  # one member's, or the paper's extractor
    input_check: float
    glve_bytes: int
    feature_values: int  # in the grids of one image, as the writer takes them
    frozen_values: int  # in a frozen reader's grid


def paces_of(session: Session, data: Data, amounts: Amounts) -> Paces:
    settings = session.settings
    recipe = settings.model_dump(
        include={"extractor", "transformer", "text", "decode", "reader", "pretrain", "finetune", "train", "cluster"},
        exclude=dict.fromkeys(("pretrain", "finetune", "train"), AMOUNT_SETTINGS),
    )
    machine = platform.node(), device_name(choose_device(settings.device)), session.code.fingerprint
    work = data.called, len(settings.seeds), [bool(examples) for examples in amounts.in_an_epoch(settings).values()]
    path, stored = session.workspace.cache / "paces" / f"{digest(recipe, machine, work)}.json", TypeAdapter(Paces)
    if not path.exists():
        log.info("Timing a few batches")
        with doing("Timing a few batches"), TemporaryDirectory(dir=session.workspace.running) as scratch:
            try:
                write_json(path, stored.dump_python(_BatchTimer(session, data, Path(scratch)).paces(amounts)))
            except torch.OutOfMemoryError:
                raise InputError(
                    f"The GPU's free memory doesn't hold the training of two examples. {SMALLER}."
                ) from None
        release_freed_memory()
    return stored.validate_json(path.read_bytes())


class _BatchTimer:
    def __init__(self, session: Session, data: Data, scratch: Path) -> None:
        self.session, self.settings, self.data = session, session.settings, data
        self.device = choose_device(self.settings.device)
        workspace = copy.copy(session.workspace)
        workspace.features = scratch  # the features of untrained networks are of no later use
        self.context = StepContext(workspace, self.settings.device, scratch, scratch, on_epoch=lambda _: None)

    def paces(self, amounts: Amounts) -> Paces:
        settings, examples = self.settings, amounts.in_an_epoch(self.settings)
        trainings, member, input_check, feature_values, frozen_values = {}, None, 0.0, 0, 0
        if settings.findings.enabled:
            design = reader_design(self.session)
            trainings["finetune"] = self._reader(design, settings.finetune, settings.reader.members)
            if examples["pretrain"]:
                trainings["pretrain"] = self._reader(design, settings.pretrain, jobs=1)
            member = glve = design.start.member(PRETRAINED_FINDINGS, design.local)
            check = check_cnn(settings, design.start.spec.resize)
            input_check = self._image_seconds(check.load(), check.spec.image_size)
            if design.tune == "none":
                cells, width = member.network.backbones[0].grid_shape(design.start.spec.image_size)
                frozen_values = cells * width
        elif examples["pretrain"]:
            trainings["pretrain"] = self._classifier()
        if examples["train"]:
            reports = self.data.studies("train")[:: max(1, amounts.writer // REPORTS_READ)]
            findings = report_findings(reports) if member else ()
            corpus = read_corpus(reports, settings.text.min_count, bool(findings))
            writer = untrained_writer(corpus, settings.model, findings, False, member).to(self.device)
            glve, feature_values = writer.extractor, torch.Size(cached_shape(writer)).numel()
            studies = _few(reports, settings.train.batch_size, LEAST_DECODING_BATCH)
            is_frozen = settings.train.freeze_extractor
            features = Features(writer, studies, self.context.workspace, FOR_TRAINING if is_frozen else None)
            prompts = [Prompt.of_report(study, findings) for study in studies if study.split == "val"]
            job = WriterJob("The writer", writer, features, studies, settings.train, prompts)
            trainings["train"] = self._timed(job, settings.train, len(settings.seeds))
        seconds_an_image = self._image_seconds(glve.network, glve.spec.backbone.image_size)
        size = sum(weights.nbytes for weights in glve.network.parameters())
        return Paces(trainings, seconds_an_image, input_check, size, feature_values, frozen_values)

    def _reader(self, design: MemberDesign, loop: LoopSettings, jobs: int) -> Pace:
        studies = _few(self.data.for_the_reader(self.settings), loop.batch_size, validation=1)
        job = FineTuningJob(
            "The reader", design, studies, PRETRAINED_FINDINGS, loop, self.context, labelled_share=len(studies)
        )
        return self._timed(job, loop, jobs)

    def _classifier(self) -> Pace:
        extractor, loop = for_pretraining(self.settings.extractor), self.settings.pretrain
        studies = _few(self.data.labelled("train", kind="chestxray14"), loop.batch_size, validation=0)
        images = StudyImages(studies, extractor.resize, extractor.image_size, self.context.workspace)
        return self._timed(PretrainingJob(build_classifier(extractor).to(self.device), studies, images, loop), loop, 1)

    def _timed(self, job: TrainingJob, loop: LoopSettings, jobs: int) -> Pace:
        size = footprint(job, loop)
        own = threads_for(self.settings, jobs)
        timed = max(own, min(2, usable_threads()))  # a lone thread runs faster than one beside other workers
        with _threads(timed):
            training = training_seconds(job, loop, self._examples_that_fit(job.name, size, loop))
            job.trained.eval()
            with torch.no_grad():
                validation = seconds(job.validate) / len(job.validation) if isinstance(job, WriterJob) else 0.0
        return Pace(training * timed / own, validation * timed / own, size)

    def _examples_that_fit(self, name: str, size: Footprint, loop: LoopSettings) -> int:
        """It refuses a training that can't fit. On a GPU a batch is split, so one example has to fit."""
        on_gpu = self.device.type == "cuda"
        free = torch.cuda.mem_get_info(self.device)[0] if on_gpu else psutil.virtual_memory().available
        needed = size.in_training(1 if on_gpu else loop.batch_size)
        limit = torch.cuda.mem_get_info(self.device)[1] if on_gpu else memory_limit()
        if needed > limit and not self.settings.cluster.scheduler:
            holder, way_out = ("the GPU", SMALLER) if on_gpu else ("this machine", f"{SMALLER}, or lower batch_size")
            raise InputError(
                f"{name} needs about {decimal(needed)} of memory, and {holder} has {decimal(limit)}. {way_out}."
            )
        return max(1, (min(free, limit) // 2 - size.in_training(0)) // max(1, size.example))

    @torch.no_grad()
    def _image_seconds(self, network: torch.nn.Module, side: int) -> float:
        def for_images(count: int) -> float:
            images = torch.rand(count, 1, side, side, device=self.device)
            return seconds(lambda: network(images)[0][0].sum().item()) / count

        network.to(self.device).eval()
        one = for_images(1)
        return one if one > SLOW_IMAGE else for_images(inference_batch(self.device))


def _few(studies: Sequence[Study], training: int, validation: int) -> list[Study]:
    """Spread over the studies. They share their images, so that a frozen network has few to run on."""
    splits = ["train"] * training + ["val"] * validation
    shared: dict[int, tuple[ImageRef, ...]] = {}
    chosen = (studies[number * len(studies) // len(splits)] for number in range(len(splits)))
    return [
        replace(study, id=str(number), split=split, images=shared.setdefault(len(study.images), study.images))
        for number, (study, split) in enumerate(zip(chosen, splits, strict=True))
    ]


@contextmanager
def _threads(count: int) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


@dataclass
class Timing:
    data: Data
    amounts: Amounts
    paces: Paces
    splits: tuple[str, ...]  # those that are scored

    def seconds(self, settings: Settings, finished: frozenset[str] = frozenset()) -> dict[str, float]:
        """By stage, in their order. Trainings that run side by side share their time, so the values add up."""
        seconds = {VALIDATE: VALIDATING + VALIDATING_A_STUDY * self.data.rows}
        if self.amounts.pretraining:
            seconds |= self._pretraining(settings)
        if settings.findings.enabled:
            seconds |= self._reader(settings, finished)
        if self.amounts.writer:
            seconds |= self._writers(settings, finished)
        seconds[REGISTER] = REGISTERING_A_MODEL * (2 + len(settings.seeds)) + WRITING_THE_PAGE
        return {stage: 0.0 if stage in finished else value for stage, value in seconds.items()}

    @cached_property
    def _images(self) -> dict[str, dict[str, int]]:
        """By split: in the studies with reports, in the labelled ones, and in ChestX-ray14."""
        data = self.data
        return {
            split: {
                "reports": images(data.studies(split)),
                "labels": images(data.labelled(split)),
                "chestxray14": len(data.labelled(split, kind="chestxray14")),
                "studies": len(data.studies(split)),
            }
            for split in self.splits
        }

    def _scored(self, *kinds: str) -> int:
        return sum(counts[kind] for counts in self._images.values() for kind in kinds)

    def _training(self, settings: Settings, section: str) -> float:
        """One training's steps, without its validation."""
        devices = settings.train.devices if choose_device(settings.device).type == "cuda" else 1
        examples = getattr(settings, section).epochs * self.amounts.in_an_epoch(settings)[section]
        return STARTING_A_TRAINING + examples * self.paces.trainings[section].training / devices

    def _pretraining(self, settings: Settings) -> dict[str, float]:
        validation = settings.pretrain.epochs * self._images["val"]["chestxray14"] * self.paces.glve
        return {
            PRETRAIN: self._training(settings, "pretrain") + validation,
            SCORE_PRETRAINING: self._scored("chestxray14") * self.paces.glve,
        }

    def _reader(self, settings: Settings, finished: frozenset[str]) -> dict[str, float]:
        amounts, paces, members = self.amounts, self.paces, settings.reader.members
        names = [member_stage(settings, member) for member in range(members)]
        validation = self._images["val"]["reports"] + self._images["val"]["labels"]
        read = settings.finetune.epochs * validation + amounts.left_out
        if settings.reader.tune == "none":  # each image passes the backbone once, for all members
            read = (amounts.with_reports + amounts.labelled + amounts.left_out + validation) // members
        each = _shared_out(
            settings, len(set(names) - finished), self._training(settings, "finetune"), read * paces.glve
        )
        films = min(settings.reader.check_films, amounts.with_reports + amounts.labelled + amounts.left_out)
        check = films * len(FOR_EACH_FILM) * (paces.input_check + MAKING_A_CHECKS_EXAMPLE)
        scored = self._scored("reports", "labels")
        reports = STARTING_METEOR + self._scored("studies") * SCORING_A_REPORT if amounts.writer else 0
        return dict.fromkeys(names, each) | {
            CALIBRATE: check + validation * self._ensemble(settings) + members * amounts.left_out * SCORING_A_READING,
            SCORE_READER: (scored - validation) * self._ensemble(settings)
            + scored * (paces.input_check + SCORING_A_READING)
            + reports,
        }

    def _writers(self, settings: Settings, finished: frozenset[str]) -> dict[str, float]:
        train, pace, seeds = settings.train, self.paces.trainings["train"], settings.seeds
        writers, reports = ([name(settings, seed) for seed in seeds] for name in (writer_stage, reports_stage))
        jobs, styles = len(set(reports) - finished) or 1, 2 if settings.findings.enabled else 1
        training = self._training(settings, "train") + train.epochs * self._images["val"]["studies"] * pace.validation
        writing = self._scored("studies") * styles * (pace.validation + EDITING_A_REPORT) / 2
        for_training = for_scoring = 0.0
        if train.freeze_extractor:
            drawn = min(self.amounts.writer, train.epochs * self.amounts.in_an_epoch(settings)["train"])
            views = self._images["val"]["reports"] / self._images["val"]["studies"]
            for_training = (drawn * views + self._images["val"]["reports"]) * self._ensemble(settings) / jobs
            for_scoring = self._scored("reports") * self._ensemble(settings) / jobs
        scoring = self._scored("studies") * styles * SCORING_A_REPORT
        training += COLLECTING_PHRASES * (styles - 1)
        each_writer = _shared_out(settings, jobs, training, for_training)
        each_reports = _shared_out(settings, jobs, writing, for_scoring, starts=False) + scoring
        return dict.fromkeys(writers, each_writer) | dict.fromkeys(reports, each_reports)

    def _ensemble(self, settings: Settings) -> float:
        has_several = settings.findings.enabled and settings.reader.tune != "none"
        return self.paces.glve * (settings.reader.members if has_several else 1)


def _shared_out(settings: Settings, jobs: int, own_threads: float, all_threads: float, starts: bool = True) -> float:
    """One job's share of the time that all take. Its work was timed partly with a worker's threads, partly with all."""
    jobs = max(1, jobs)
    if settings.cluster.scheduler:  # with a worker like this machine for each job
        return (own_threads + all_threads + STARTING_WORKERS * starts) / jobs
    workers, threads = local_worker_count(settings, jobs), threads_for(settings, jobs)
    if choose_device(settings.device).type == "cpu":
        each = own_threads * max(1, workers * threads / usable_threads()) + all_threads * workers
    else:
        each = own_threads + all_threads
    return (math.ceil(jobs / workers) * each + STARTING_WORKERS * starts * (workers > 1)) / jobs
