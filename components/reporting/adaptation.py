"""The account of an adaptation: what got better, what got worse, what was lost, and whether to release it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glve_cedt.components.adaptation.adjustment import NO_LABELS, NOT_ASSESSED, Adjustment
from glve_cedt.components.evaluation.audit.audit import Audit
from glve_cedt.components.evaluation.findings.comparison import Change
from glve_cedt.components.evaluation.findings.tally import Share
from glve_cedt.components.evaluation.metrics.titles import FINDING_TITLES, bounds, number
from glve_cedt.components.reader.assessment import Abilities
from glve_cedt.components.reporting.account import AMBER, RED, Account, Block, Bullets, Cell, Note, Row, Section, Table
from glve_cedt.components.reporting.audit import truth_sentence
from glve_cedt.components.reporting.decision import checks_list, lost_text
from glve_cedt.components.reporting.scores import FINDING_HEADER, INTERVALS_BELOW, finding_cells, finding_title
from glve_cedt.components.reporting.served import (
    MEASURES,
    TERMS,
    colour_rules,
    count,
    grade,
    missed_sentences,
    share_text,
    shares_of,
)
from glve_cedt.components.text.finding_names import by_urgency, noun
from glve_cedt.components.text.wording import counted, first_few, studies_count

YES_NO = {True: "yes", False: "no"}
MOST_CHANGES, MOST_LOST = 3, 4  # that the opening names
RULES = (
    "An adaptation is also red if the gate refuses it, and amber if anything is lost or worse, or nothing is better."
)
OF_THE_CHANGES = Note(
    "Beside each change is the 95% interval of the paired difference, which must exclude 0. Of many scores, one may do "
    "so by luck. A model that assesses fewer findings has fewer false alarms for that alone."
)
NOT_JUDGED = "It is the candidate. `glve promote` puts it through the gate, on the studies that were kept back."


@dataclass(frozen=True)
class BeforeAndAfter:
    """The parent and the adapted model, on the studies that were kept back."""

    parent: str
    before: Audit
    after: Audit
    changes: Sequence[Change]  # the clear ones
    lost: Abilities


def adaptation_account(
    result: BeforeAndAfter,
    adjustments: Mapping[str, Adjustment],
    unlike: str,
    fitted: int,
    left_out: Mapping[str, int],
    decision: Mapping[str, Any] | None,
) -> Account:
    graded = grade(result.after.reads_image, result.after.tally)
    better = [_change_text(change) for change in result.changes if change.is_better]
    worse = [_change_text(change) for change in result.changes if not change.is_better]
    lost = lost_text(result.lost, MOST_LOST)
    points = [
        f"Better: {first_few(better, MOST_CHANGES, '; ') if better else 'nothing, clearly'}.",
        f"Worse: {first_few(worse, MOST_CHANGES, '; ') if worse else 'nothing, clearly'}.",
        f"Lost: of the parent's findings, it {lost}." if lost else "Lost: nothing.",
    ]
    colour = graded.colour
    if colour == RED or _is_refused(decision):
        colour = RED
    elif worse or lost or not better:
        colour = AMBER
    shares: list[Row] = [
        [measure.title, _share_cell(old), _share_cell(new)]
        for (measure, old), (_, new) in zip(shares_of(result.before.tally), shares_of(result.after.tally), strict=True)
    ]
    fitting = f"{result.parent} was adapted on {studies_count(fitted)}. Left out: {counted(left_out) or 'none'}."
    changes: list[Block] = [Bullets(texts, title) for title, texts in [("Better:", better), ("Worse:", worse)] if texts]
    if lost:
        changes.append(f"Of the parent's findings, it {lost_text(result.lost)}.")
    gate: list[Block] = [decision["summary"], checks_list(decision)] if decision else [NOT_JUDGED]
    return Account(
        scope=truth_sentence(result.after, " that were kept back"),
        colour=colour,
        headline=_whether_to_release(result, graded.colour == RED, decision),
        points=[*points, *missed_sentences(result.after.tally), *graded.reasons],
        blocks=[Table(["Over all findings", "Before", "After"], shares), OF_THE_CHANGES, TERMS, colour_rules(RULES)],
        sections=[
            Section("changes", "All that changed", changes or ["Nothing has clearly changed."]),
            Section("gate", "The gate", gate),
            Section("findings", "Each finding, before and after", [_findings_table(result), INTERVALS_BELOW]),
            Section("adjustments", "What was done", [fitting, *adjustment_blocks(adjustments, unlike)]),
        ],
    )


def adjustment_blocks(adjustments: Mapping[str, Adjustment], unlike: str) -> list[Block]:
    """`unlike` says why the site's films are unlike the parent's, if they are."""
    if unlike:
        kept = f"None of the parent's rules is kept for this site, since {unlike}."
    else:
        unverified = sum(not done.verified for done in adjustments.values())
        kept = f"The site's films are like the parent's, so {unverified} findings keep its rule, as not verified here."
    rows, unlabelled = [], []
    for finding in sorted(by_urgency(adjustments), key=lambda name: adjustments[name].action == NOT_ASSESSED):
        done = adjustments[finding]
        if (done.action, done.reason) == (NOT_ASSESSED, NO_LABELS):
            unlabelled.append(noun(finding))
            continue
        action = f"{done.action}: {done.reason}" if done.reason else done.action
        counts = map(str, (done.positives, done.more_for_a_bound))
        verified = "" if done.action == NOT_ASSESSED else YES_NO[done.verified]
        rows.append([finding_title(finding, is_assessed=True), action, *counts, YES_NO[done.can_deny], verified])
    header = ["Finding", "What was done", "Positive patients", "More for a bound", "Can be denied", "Verified here"]
    unassessed = f"Never stated or denied, with {NO_LABELS}: {', '.join(unlabelled)}." if unlabelled else ""
    return [kept, Table(header, rows), unassessed]


def _is_refused(decision: Mapping[str, Any] | None) -> bool:
    return decision is not None and decision["outcome"] == "refused"


def _whether_to_release(result: BeforeAndAfter, fails: bool, decision: Mapping[str, Any] | None) -> str:
    lost = sum(map(len, result.lost))
    costs = [f"the loss of {lost} {'finding' if lost == 1 else 'findings'}"] if lost else []
    if not all(change.is_better for change in result.changes):
        costs.append("what got worse")
    cost = " and ".join(costs)
    if _is_refused(decision):
        return "Don't release it: the gate has refused it"
    if decision:
        if fails:
            return "It is released, but fails on these studies: roll it back"
        return (
            f"It is released. Keep it only if you can accept {cost}"
            if cost
            else "It has passed the gate, and is released"
        )
    if fails:
        return "Don't release it: it fails on these studies"
    if not any(change.is_better for change in result.changes):
        return "These studies give no reason to release it"
    return f"Release it only if you can accept {cost}" if cost else "It is fit for the gate"


def _change_text(change: Change) -> str:
    """Such as "pneumonia, found 4% → 93% (by +81% to +95%)"."""
    gap = change.gap
    if change.finding:
        score, subject = change.score, f"{noun(change.finding)}, {FINDING_TITLES[change.score]}"
    else:
        score, subject = "share", MEASURES[change.score].title
    subject = subject.lower().replace("auroc", "AUROC")
    return f"{subject} {number(score, gap.b)} → {number(score, gap.a)} (by {bounds(score, gap.interval, '+')})"


def _share_cell(share: Share) -> Cell:
    return Cell(f"{share_text(share)} ({count(share)})", bounds("share", share.interval))


def _findings_table(result: BeforeAndAfter) -> Table:
    """Two rows for each finding that has a positive."""
    rows = []
    for finding in by_urgency(name for name, scores in result.after.findings.items() if scores["positives"]):
        for moment, audit in {"before": result.before, "after": result.after}.items():
            scores = audit.findings[finding]
            rows.append([f"{finding_title(finding, scores['assessed'])}, {moment}", *finding_cells(scores)])
    return Table(["Finding", *FINDING_HEADER], rows)
