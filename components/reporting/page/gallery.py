"""Which studies a report page shows, and which of their words it highlights."""

from collections.abc import Mapping, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from glve_cedt.components.data.labels import ABSENT
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import BROADER_FINDING
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.text.finding_names import noun
from glve_cedt.components.text.labeller.facts import facts
from glve_cedt.components.text.labeller.lexicon import Lexicon, load_lexicon
from glve_cedt.components.text.sections import section_text
from glve_cedt.infra.storage.files import digest

# A study is shown in the first group that fits it.
GROUPS = {
    "denied": "Studies with a denied finding",
    "invented": "Studies with an invented finding",
    "unmentioned": "Studies with a true finding that is neither found nor denied",
    "found": "Studies with all findings found",
    "unchecked": "Studies with a stated finding that their labels don't cover",
    "normal": "Studies with no known finding, and none stated",
}
FEW_LABELS = 3  # of so few, the absent ones are shown too

Outcomes = Mapping[str, str]  # for each finding that a study has or that is stated, any of GROUPS but the last


class GalleryItem(NamedTuple):
    id: str
    views: Sequence[View]
    reference: str  # with its impression
    generated: str
    outcomes: Outcomes


class Passage(NamedTuple):
    text: str
    finding: str  # empty for plain text
    outcome: str


def outcomes_of(scorer: FindingScorer, row: int) -> Outcomes:
    findings = scorer.table.findings
    return {findings[column]: outcome for outcome, mask in scorer.outcomes.items() for column in mask[row].nonzero()[0]}


def group_of(outcomes: Outcomes) -> str:
    return next((group for group in GROUPS if group in outcomes.values()), "normal")


def by_group(items: Sequence[GalleryItem]) -> dict[str, list[GalleryItem]]:
    """By the titles of the groups that have any."""
    groups = {title: [item for item in items if group_of(item.outcomes) == group] for group, title in GROUPS.items()}
    return {title: own for title, own in groups.items() if own}


def choose_gallery(studies: Sequence[Study], scorer: FindingScorer, count: int) -> list[int]:
    """Take rows in turn from each of GROUPS, by the hashes of their ids, so that none is picked for its looks."""
    groups: dict[str, list[int]] = {group: [] for group in GROUPS}
    for row in sorted(range(len(studies)), key=lambda row: digest(studies[row].id)):
        groups[group_of(outcomes_of(scorer, row))].append(row)
    return [row for turn in zip_longest(*groups.values()) for row in turn if row is not None][:count]


def reference_of(study: Study) -> str:
    """Its whole report or, without one, its labels."""
    if report := section_text(study.report, study.impression, "both"):
        return report
    labels = [(finding, state) for finding, state in study.labels if state != ABSENT or len(study.labels) <= FEW_LABELS]
    return f"Labels only. {'; '.join(f'{noun(finding)}: {state}' for finding, state in labels) or 'None is present'}."


def passages(text: str, outcomes: Outcomes, lexicon: Lexicon | None) -> list[Passage]:
    """Cut a generated report or its reference into plain text and the mentions of stated and denied findings."""
    by_subject = {BROADER_FINDING.get(finding, finding): outcome for finding, outcome in outcomes.items()}
    by_subject.update(outcomes)  # a broader finding's own outcome comes before that of its kinds
    owners = [""] * len(text)  # the finding that each character is a mention of
    for fact in facts(text, lexicon or load_lexicon()):
        if fact.subject in by_subject and (fact.state != ABSENT or by_subject[fact.subject] == "denied"):
            owners[fact.start : fact.end] = [fact.subject] * (fact.end - fact.start)
    return [
        Passage("".join(character for character, _ in run), finding, by_subject.get(finding, ""))
        for finding, run in groupby(zip(text, owners, strict=True), key=lambda pair: pair[1])
    ]
