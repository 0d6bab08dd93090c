"""The ingested data that a flow hands from task to task."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from glve_cedt.components.data.data_source import DataSource, sources_of
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import Manifest, Study
from glve_cedt.components.data.splits import is_reserved

LEARNING_SPLITS = ("train", "val")  # a step that learns or chooses anything is never handed the test split


@dataclass(frozen=True)
class Data:
    sources: tuple[DataSource, ...]
    manifests: tuple[Manifest, ...]  # of each source
    with_reports: Manifest | None  # what the writer learns from, and is scored on
    with_labels: tuple[Manifest, ...]  # the other studies of each source

    def __getstate__(self) -> dict[str, Any]:
        """A worker reads the studies for itself."""
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @property
    def synthetic(self) -> bool:
        return any(manifest.synthetic for manifest in self.manifests)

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
        return [study for study in self._studies if not splits or study.split in splits]

    def labelled(self, *splits: str, kind: str | None = None) -> list[Study]:
        return [study for study in self._labelled if study.split in splits and kind in (None, study.kind)]

    def reserved(self, share: float) -> set[tuple[str, str]]:
        """The validation patients that are kept back for the gate. There are none if that would leave no others."""
        validation = {study.person for study in (self.studies("val") if self.with_reports else self.labelled("val"))}
        reserved = {person for person in validation if is_reserved(person[1], share)}
        return set() if reserved == validation else reserved

    def to_learn_from(self, reserve: float, with_labels: bool = False) -> list[Study]:
        """The training and validation studies, less the gate's. Those with reports come first."""
        studies = [*self.studies(*LEARNING_SPLITS), *(self.labelled(*LEARNING_SPLITS) if with_labels else ())]
        reserved = self.reserved(reserve)
        return [study for study in studies if study.person not in reserved]

    @cached_property
    def _studies(self) -> list[Study]:
        return read_studies(self.with_reports) if self.with_reports else []

    @cached_property
    def _labelled(self) -> list[Study]:
        return [study for manifest in self.with_labels for study in read_studies(manifest)]
