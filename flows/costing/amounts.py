"""How much a run trains: the examples in each training's epoch, and the settings that scale their number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.targets import left_out_by, pretraining_patients
from glve_cedt.components.reader.training.fine_tuning import epoch_mix
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.tasks.pretraining import pretraining_studies, pretrains
from glve_cedt.infra.config.settings import LoopSettings, Settings

Changes = dict[str, dict[str, Any]]  # by section and setting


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
