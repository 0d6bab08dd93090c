"""The seconds that each stage of a run takes, from the paces of its networks and the amounts of its data."""

import math
from dataclasses import dataclass
from functools import cached_property

from glve_cedt.components.reader.input_check_fitting import FOR_EACH_FILM
from glve_cedt.flows.costing.paces import Amounts, Paces, images
from glve_cedt.flows.runtime import stages
from glve_cedt.flows.runtime.resources import local_worker_count, threads_for, usable_threads
from glve_cedt.flows.runtime.session import Data
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.settings import Settings

# Rough seconds for the work that runs no network. They are not timed, and are the same on every machine.
VALIDATING, VALIDATING_A_STUDY = 2.0, 1.5e-4
STARTING_WORKERS, STARTING_A_TRAINING = 15.0, 2.0
STARTING_METEOR, SCORING_A_REPORT, SCORING_A_READING = 8.0, 0.012, 0.003
EDITING_A_REPORT, COLLECTING_PHRASES = 0.008, 4.0
REGISTERING_A_MODEL, WRITING_THE_PAGE = 1.0, 8.0
MAKING_A_CHECKS_EXAMPLE = 0.003


@dataclass
class Timing:
    data: Data
    amounts: Amounts
    paces: Paces
    splits: tuple[str, ...]  # those that are scored

    def seconds(self, settings: Settings, finished: frozenset[str] = frozenset()) -> dict[str, float]:
        """By stage, in their order. Trainings that run side by side share their time, so the values add up."""
        seconds = {stages.VALIDATE: VALIDATING + VALIDATING_A_STUDY * self.data.rows}
        if self.amounts.pretraining:
            seconds |= self._pretraining(settings)
        if settings.findings.enabled:
            seconds |= self._reader(settings, finished)
        if self.amounts.writer:
            seconds |= self._writers(settings, finished)
        seconds[stages.REGISTER] = REGISTERING_A_MODEL * (2 + len(settings.seeds)) + WRITING_THE_PAGE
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
            stages.PRETRAIN: self._training(settings, "pretrain") + validation,
            stages.SCORE_PRETRAINING: self._scored("chestxray14") * self.paces.glve,
        }

    def _reader(self, settings: Settings, finished: frozenset[str]) -> dict[str, float]:
        amounts, paces, members = self.amounts, self.paces, settings.reader.members
        names = [stages.member(settings, member) for member in range(members)]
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
            stages.CALIBRATE: check
            + validation * self._ensemble(settings)
            + members * amounts.left_out * SCORING_A_READING,
            stages.SCORE_READER: (scored - validation) * self._ensemble(settings)
            + scored * (paces.input_check + SCORING_A_READING)
            + reports,
        }

    def _writers(self, settings: Settings, finished: frozenset[str]) -> dict[str, float]:
        train, pace, seeds = settings.train, self.paces.trainings["train"], settings.seeds
        writers, reports = ([name(settings, seed) for seed in seeds] for name in (stages.writer, stages.reports))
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
