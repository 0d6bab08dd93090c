"""The ingested data that a flow hands from task to task."""

from dataclasses import dataclass

from glve_cedt.components.data.manifest import read_labelled_images, read_studies
from glve_cedt.components.data.records import LabelledImage, Manifest, Study
from glve_cedt.flows.runtime.request import Sources

LEARNING_SPLITS = ("train", "val")  # a step that learns or chooses anything is never handed the test split


@dataclass(frozen=True)
class Data:
    sources: Sources
    with_reports: Manifest | None  # IU X-ray, or the user's own studies
    with_labels: Manifest | None  # ChestX-ray14

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for manifest in (self.with_reports, self.with_labels) if manifest]

    @property
    def synthetic(self) -> bool:
        return any(manifest.synthetic for manifest in self.manifests)

    @property
    def reports(self) -> Manifest:
        """For the tasks that run only when there are reports."""
        assert self.with_reports
        return self.with_reports

    def studies(self, *splits: str) -> list[Study]:
        """Of these splits, or of all."""
        return [study for study in read_studies(self.reports) if not splits or study.split in splits]

    def labelled_images(self, *splits: str) -> list[LabelledImage]:
        images = read_labelled_images(self.with_labels) if self.with_labels else []
        return [image for image in images if image.split in splits]
