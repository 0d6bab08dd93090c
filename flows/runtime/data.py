"""The ingested data that a flow hands from task to task."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from glve_cedt.components.data.data_source import DataSource, sources_of
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import WITH_OWN_TABLE, ImageRef, Manifest, Study
from glve_cedt.components.data.splits import is_reserved, stable_sample
from glve_cedt.infra.config.settings import Settings, TrainSettings

LEARNING_SPLITS = ("train", "val")  # a step that learns or chooses anything is never handed the test split


class _ReadOnce:
    """Each manifest's studies. Copies of a Data share them."""

    def __init__(self) -> None:
        self._studies: dict[Path, list[Study]] = {}

    def __call__(self, manifest: Manifest) -> list[Study]:
        if manifest.path not in self._studies:
            self._studies[manifest.path] = read_studies(manifest)
        return self._studies[manifest.path]


@dataclass(frozen=True)
class Data:
    sources: tuple[DataSource, ...]
    manifests: tuple[Manifest, ...]  # of each source
    with_reports: Manifest | None  # what the writer learns from, and is scored on
    with_labels: tuple[Manifest, ...]  # the other studies of each source
    reserved: frozenset[tuple[str, str]] = frozenset()  # the gate's patients, whom no task is given
    # The patients that the reader's starting weights have seen. Only their training studies are used.
    seen_before: frozenset[tuple[str, str]] = frozenset()
    spare: frozenset[tuple[str, str]] = frozenset()  # validation patients beyond the sample that the run uses
    _read: _ReadOnce = field(default_factory=_ReadOnce, compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A worker reads the studies for itself."""
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__} | {
            "_read": _ReadOnce()
        }

    @property
    def synthetic(self) -> bool:
        return any(manifest.synthetic for manifest in self.manifests)

    @property
    def rows(self) -> int:
        return sum(manifest.rows for manifest in self.manifests)

    @property
    def called(self) -> str:
        """A public set by its kind, and a user's own by the end of its path."""
        names = []
        for source in self.sources:
            path = Path(source.address)
            names.append(f"{path.parent.name}/{path.name}" if source.kind in WITH_OWN_TABLE else source.kind)
        return " + ".join(names)[:200]

    @property
    def reports(self) -> Manifest:
        """For the tasks that run only when there are reports."""
        assert self.with_reports
        return self.with_reports

    @property
    def report_sources(self) -> list[DataSource]:
        return sources_of(self.reports.dataset, self.sources)

    @property
    def chestxray14(self) -> Manifest | None:
        return next((manifest for manifest in self.with_labels if manifest.dataset == "chestxray14"), None)

    def studies(self, *splits: str) -> list[Study]:
        """The studies with reports in these splits, or in all."""
        return [study for study in self._studies if (not splits or study.split in splits) and self._is_given(study)]

    def labelled(self, *splits: str, kind: str | None = None) -> list[Study]:
        of_kind = (study for study in self._labelled if kind in (None, study.kind))
        return [study for study in of_kind if study.split in splits and self._is_given(study)]

    def parts(self, split: str) -> list[list[Study]]:
        """The split's studies with reports, and its labelled ones. An empty part is left out."""
        return [studies for studies in (self.studies(split), self.labelled(split)) if studies]

    def to_learn_from(self, with_labels: bool = False) -> list[Study]:
        """The training and validation studies. Those with reports come first."""
        return [*self.studies(*LEARNING_SPLITS), *(self.labelled(*LEARNING_SPLITS) if with_labels else ())]

    def for_the_reader(self, settings: Settings) -> list[Study]:
        return self.to_learn_from(self.takes_labels(settings)) if settings.findings.enabled else []

    def takes_labels(self, settings: Settings) -> bool:
        return bool(settings.finetune.chestxray14_share) or not self.with_reports

    def for_the_writer(self, train: TrainSettings) -> list[Study]:
        """No more training studies than a writer gets through, so that the seeds share their cached features."""
        most = train.epoch_examples and train.epoch_examples * train.epochs
        return [*stable_sample(self.studies("train"), most), *self.studies("val")]

    def images(self, scored: Iterable[str]) -> Iterator[ImageRef]:
        """Of the studies that a run learns from, and of the `scored` splits."""
        splits = {*LEARNING_SPLITS, *scored}
        return (image for study in (*self.studies(*splits), *self.labelled(*splits)) for image in study.images)

    def validating_on(self, most: int | None) -> "Data":
        """Keep about so many validation studies with reports, and as many of each labelled set."""
        parts: dict[str, list[Study]] = {"": self.studies("val")}
        for study in self.labelled("val"):
            parts.setdefault(study.dataset, []).append(study)
        used = {study.person for part in parts.values() for study in stable_sample(part, most)}
        return replace(self, spare=frozenset(study.person for part in parts.values() for study in part) - used)

    def keeping_back(self, share: float, others: Iterable[tuple[str, str]] = ()) -> "Data":
        """Reserve this share of the validation patients, and the `others`, unless validation would be empty then."""
        validation = {study.person for study in self._judged if study.split == "val"}
        reserved = frozenset(person for person in validation if is_reserved(person[1], share)).union(others)
        return self if reserved >= validation else replace(self, reserved=reserved)

    @property
    def for_the_gate(self) -> list[Study]:
        people = self.reserved - self.seen_before
        return [study for study in self._judged if study.person in people]

    @property
    def unused_validation(self) -> list[Study]:
        """The studies with reports that are reserved or spare."""
        people = (self.reserved | self.spare) - self.seen_before
        return [study for study in self._studies if study.person in people]

    def _is_given(self, study: Study) -> bool:
        person = study.person
        if person in self.reserved:
            return False
        return study.split == "train" or not (person in self.seen_before or person in self.spare)

    @property
    def _judged(self) -> list[Study]:
        return self._studies if self.with_reports else self._labelled

    @cached_property
    def _studies(self) -> list[Study]:
        return self._read(self.with_reports) if self.with_reports else []

    @cached_property
    def _labelled(self) -> list[Study]:
        return [study for manifest in self.with_labels for study in self._read(manifest)]
