"""What a data set's parser hands to ingestion: its entries, before any image has been opened.

Their reports are rid of patients' identities, split into sections, cleaned and labelled, each once.
"""

import hashlib
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from glve_cedt.components.data.cells import is_empty
from glve_cedt.components.data.datasets.deidentification import KnownPatients
from glve_cedt.components.data.images.views import NO_USABLE_VIEW, is_other_view, preference, stated
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.components.data.records import (
    ABSENT,
    MAX_REPORT_CHARACTERS,
    UNCERTAIN,
    UNMENTIONED,
    Exclusion,
    Labels,
    Study,
    as_labels,
    joined_labels,
    not_absent,
)
from glve_cedt.components.data.result_cache import Glance, ResultCache
from glve_cedt.components.text.labeller.anatomy import is_left_open
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.components.text.protocols import MANY_CUT
from glve_cedt.components.text.sections import Sections, split_sections
from glve_cedt.components.text.tokeniser import tokenise
from glve_cedt.infra.storage.workspace import Workspace

ATTRIBUTES = {"sex": "", "age": None, "date": "", "site": "", "indication": ""}  # each with its value for unknown
SAMPLE = 2000  # reports whose length is measured

Show = Callable[[str], None]
Vote = TypeVar("Vote")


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
            values[name] = _commonest(votes, unknown)
            disagrees = disagrees or len(set(votes)) > 1
        if disagrees:
            self.disagreements += 1
        return replace(rows[0], labels=_voted_labels(row.labels for row in rows), **values)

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


def _commonest(votes: Iterable[Vote], otherwise: Vote) -> Vote:
    """The commonest vote, or `otherwise` if there is a tie or no vote."""
    ranked = Counter(votes).most_common(2)
    is_tie = len(ranked) == 2 and ranked[0][1] == ranked[1][1]
    return ranked[0][0] if ranked and not is_tie else otherwise


def _voted_labels(rows: Iterable[Labels]) -> Labels:
    """Each finding's majority state over several rows or radiologists. A tie is uncertain. Empty cells don't vote."""
    votes = defaultdict(list)
    for labels in rows:
        for name, state in labels:
            votes[name].append(state)
    return as_labels({name: _commonest(states, UNCERTAIN) for name, states in votes.items()})


class RawReport(NamedTuple):
    report: str
    impression: str
    indication: str
    whole: bool


def read_sections(
    parsed: ParsedSource, workspace: Workspace | None, show: Show | None = None, glance: Glance | None = None
) -> set[str]:
    """Return the ids of the studies whose report has headings. `show` gets one such report, before and after.

    All report text passes here before it is stored. Without a `workspace` for the cache, none of it reaches the disk.
    """
    if parsed.patients:
        parsed.entries = [Entry(parsed.patients.removed_from_study(study), images) for study, images in parsed.entries]

    def text_of(study: Study) -> RawReport:
        return RawReport(study.report, study.impression, study.indication, parsed.whole_reports)

    texts = {text_of(entry.study) for entry in parsed.entries}
    keys = {
        text: hashlib.sha256(ascii(text).encode()).hexdigest()[:32]
        for text in texts
        if max(len(text.report), len(text.impression), len(text.indication)) <= MAX_REPORT_CHARACTERS
    }
    if workspace:
        results = ResultCache("reports", __name__, workspace).results(_split_and_label, keys, glance)
    else:
        results = zip(keys, map_in_processes(_split_and_label, list(keys), description="Reading reports"), strict=True)
    labelled = {
        text: (Sections(*sections), as_labels(findings_states), as_labels(impression_states))
        for text, (sections, findings_states, impression_states) in results
    }
    entries, parsed.entries = parsed.entries, []
    headed = {}
    for study, images in entries:
        if text_of(study) not in labelled:
            parsed.exclude(study.id, "report too long", f"The limit is {MAX_REPORT_CHARACTERS:,} characters.")
            continue
        sections, report_labels, impression_labels = labelled[text_of(study)]
        if not (sections.findings or sections.impression or study.labels):
            parsed.exclude(study.id, "empty report", "It has no findings and no impression." if sections.headed else "")
            continue
        if sections.headed:
            headed[study.id] = (study.report or study.impression, sections)
        study = replace(
            study,
            report=sections.findings,
            impression=sections.impression,
            indication=sections.indication,
            labels=_with_blanks_filled(study.labels, joined_labels(report_labels, impression_labels)),
            report_labels=report_labels,
            impression_labels=impression_labels,
        )
        parsed.entries.append(Entry(study, images))
    if show and headed:
        with_findings = [id for id, (_, sections) in headed.items() if sections.findings]
        example = min(with_findings or headed)
        show(_before_and_after(example, *headed[example]))
    return set(headed)


def length_warning(reports: Iterable[str], max_tokens: int) -> str:
    """A warning if many reports are longer than `max_tokens`, and else ""."""
    written = list(filter(None, reports))
    lengths = _lengths(written)
    share = sum(length > max_tokens for length in lengths) / max(len(lengths), 1)
    if share < MANY_CUT:
        return ""
    return (
        f"{share:.0%} of the reports are cut at text.max_tokens={max_tokens}, so a model never learns how they end. "
        f"--set text.max_tokens={whole_length(written)} keeps nearly all of them whole."
    )


def whole_length(reports: Sequence[str]) -> int:
    """The tokens that 99 % of the reports fit in. It is rounded up, so that a few new reports don't move it."""
    lengths = _lengths(reports) or [0]
    return min(math.ceil(lengths[len(lengths) * 99 // 100] / 20) * 20, 1024)


def _lengths(reports: Sequence[str]) -> list[int]:
    return sorted(len(tokenise(report)) for report in reports[:: len(reports) // SAMPLE + 1])


@lru_cache(maxsize=65_536)
def _with_blanks_filled(labels: Labels, report_labels: Labels) -> Labels:
    """A blank is absent, as CheXpert's authors count it, unless the whole report states it or leaves it open."""
    stated, said = not_absent(report_labels), dict(report_labels)
    blanks = (name for name, state in labels if state == UNMENTIONED)
    filled = {name: "" if name in stated or is_left_open(name, said) else ABSENT for name in blanks}
    return as_labels(dict(labels) | filled)


def _split_and_label(text: RawReport) -> tuple[Sections, dict[str, str], dict[str, str]]:
    to_sections = split_sections if text.whole else Sections
    sections = to_sections(text.report, text.impression, text.indication)
    findings, impression, indication = map(_cleaned, sections[:3])
    return Sections(findings, impression, indication, sections.headed), states(findings), states(impression)


def _cleaned(text: str) -> str:
    if is_empty(text) or not any(map(str.isalnum, text)):
        return ""
    return re.sub(r"[\s\x00-\x1f]+", " ", unicodedata.normalize("NFC", text.encode(errors="replace").decode())).strip()


def _before_and_after(name: str, report: str, sections: Sections) -> str:
    before = ["  | " + "".join(filter(str.isprintable, line)) for line in report.strip().splitlines()]
    after = [f"  {title}: {text or '(none)'}" for title, text in zip(Sections._fields, sections[:3], strict=False)]
    note = "Signatures and notes of calls are dropped. This is no de-identification: names in other sentences stay."
    return "\n".join([f"The report of {name}, as it was read:", *before, "and as it is stored:", *after, note])
