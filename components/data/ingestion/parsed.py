"""What a data set's parser hands to ingestion: its entries, before any image has been opened."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from glve_cedt.components.data.images.views import NO_USABLE_VIEW, is_other_view, preference, stated
from glve_cedt.components.data.ingestion.deidentification import KnownPatients
from glve_cedt.components.data.labels import commonest, voted_labels
from glve_cedt.components.data.records import Exclusion, Study

ATTRIBUTES = {"sex": "", "age": None, "date": "", "site": "", "indication": ""}  # each with its value for unknown


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: str
    view: str = ""  # empty where only the image can tell
    projection: str = ""


class Entry(NamedTuple):
    study: Study  # without its images
    images: tuple[ImageFile, ...]  # the preferred one of each view first


class ImageRow(NamedTuple):
    """A row of a data set whose table has a row for each image."""

    study: Study
    name: str  # orders a study's images of one view
    view: str  # in the table's words
    path: str


@dataclass
class ParsedSource:
    entries: list[Entry] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    published_split: bool = False
    stated_split: bool = False  # by the user's own table or file
    synthetic: bool = False
    whole_reports: bool = False  # the text is still to be split into sections
    patients: KnownPatients | None = None  # of a user's own source, whose identities are removed from its text
    other_views: int = 0  # studies with an image that is neither frontal nor lateral
    disagreements: int = 0  # studies whose rows give a label or an attribute different values

    def exclude(self, item: str, reason: str, detail: str = "") -> None:
        self.excluded.append(Exclusion(item, reason, detail))

    def agreed(self, rows: Sequence[Study]) -> Study:
        """The first of a study's rows, with the labels and the attributes that most of them give."""
        if all(row == rows[0] for row in rows[1:]):
            return rows[0]
        labels = {label for row in rows for label in row.labels}
        disagrees = len(labels) > len({finding for finding, _ in labels})
        values: dict[str, Any] = {}
        for name, unknown in ATTRIBUTES.items():
            votes = [getattr(row, name) for row in rows if getattr(row, name) != unknown]
            values[name] = commonest(votes, unknown)
            disagrees = disagrees or len(set(votes)) > 1
        if disagrees:
            self.disagreements += 1
        return replace(rows[0], labels=voted_labels(row.labels for row in rows), **values)

    def add_image_rows(self, rows: Iterable[ImageRow], find: Callable[[str], str] = str) -> None:
        """Add an entry for each study, whatever the order of the rows. The preferred image's row gives its report.

        `find` turns a row's path into this copy's file, or into "" if it lacks the image.
        """
        by_study: dict[str, list[ImageRow]] = defaultdict(list)
        for row in rows:
            by_study[row.study.id].append(row._replace(path=find(row.path)))
        for name, study_rows in by_study.items():
            usable = {row for row in study_rows if row.path and not is_other_view(row.view)}
            if len({(row.study.patient, row.study.split) for row in study_rows}) > 1:
                self.exclude(name, "conflicting rows", "They give it different patients or splits.")
            elif not any(row.path for row in study_rows):
                self.exclude(name, "image missing")
            elif not usable:
                self.exclude(name, NO_USABLE_VIEW, min(row.view for row in study_rows if row.path))
            else:
                ordered = sorted(usable, key=lambda row: (preference(row.view), row.name, row.study.report))
                files = (ImageFile(row.path, *stated(row.view)) for row in ordered)
                self.entries.append(Entry(self.agreed([row.study for row in ordered]), tuple(dict.fromkeys(files))))
                if any(is_other_view(row.view) for row in study_rows):
                    self.other_views += 1
