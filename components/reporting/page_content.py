"""What a page shows beside its account, such as which studies are its examples and which words it highlights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from glve_cedt.components.data.records import ABSENT, Study
from glve_cedt.components.data.truth import BROADER_FINDING
from glve_cedt.components.evaluation.audit import Audit
from glve_cedt.components.evaluation.finding_scores import FindingScorer
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.reporting.account import Account
from glve_cedt.components.text.finding_names import noun
from glve_cedt.components.text.labeller.labels import facts
from glve_cedt.components.text.labeller.lexicon import Lexicon, load_lexicon
from glve_cedt.components.text.sections import section_text
from glve_cedt.infra.storage.files import digest

if TYPE_CHECKING:
    from glve_cedt.components.writer.pretraining_scores import ExtractorScores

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
Validated = Mapping[str, Sequence[Sequence[str]]]  # by data set: each expectation, its bound, its value and its outcome
# By name, such as train_loss or val_bleu_4: a value for each epoch, from the first.
LearningCurves = Mapping[str, Sequence[float]]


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


@dataclass(frozen=True)
class Heading:
    title: str
    version: str
    run_id: str
    synthetic: bool
    warnings: Sequence[str] = ()
    # A page whose repr is as before is not written again.
    written: date = field(default_factory=lambda: datetime.now(UTC).date(), repr=False)


@dataclass(frozen=True)
class SeedResult:
    curves: LearningCurves = field(default_factory=dict)
    validation: Mapping[str, float] = field(default_factory=dict)  # the served reports' scores
    val_loss: float | None = None  # of the best epoch, with each study's own images
    val_loss_shuffled: float | None = None  # the same with other studies' images
    level_weights: Sequence[Sequence[float]] | None = None  # [decoder layer][α, β, γ]; None for a last-level decoder


@dataclass(frozen=True)
class RunPage:
    heading: Heading
    account: Account
    seeds: Mapping[int, SeedResult]
    best_seed: int
    pretraining: "ExtractorScores | None" = None
    pretraining_curves: LearningCurves = field(default_factory=dict)
    gallery: Sequence[GalleryItem] = ()  # the best seed's; empty when images and text must not leave the machine
    validated: Validated = field(default_factory=dict)


@dataclass(frozen=True)
class AuditPage:
    heading: Heading
    account: Account
    audit: Audit
    gallery: Sequence[GalleryItem] = ()
    validated: Validated = field(default_factory=dict)
