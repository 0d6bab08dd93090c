"""The accounts of an audit, and of an adaptation, which sets the parent's audit beside the adapted model's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glve_cedt.components.adaptation import NO_LABELS, NOT_ASSESSED, Adjustment
from glve_cedt.components.data.splits import ALL
from glve_cedt.components.evaluation.audit import Audit
from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.comparison import Change
from glve_cedt.components.evaluation.finding_scores import Share
from glve_cedt.components.evaluation.subgroups import MEAN, Gap
from glve_cedt.components.evaluation.titles import FINDING_TITLES, bounds, number, title, with_interval
from glve_cedt.components.reader.assessment import Abilities
from glve_cedt.components.reporting.account import (
    AMBER,
    RED,
    Account,
    Block,
    Bullets,
    Cell,
    Folded,
    Note,
    Row,
    Section,
    Table,
)
from glve_cedt.components.reporting.grading import (
    MEASURES,
    TERMS,
    Grade,
    checks_list,
    colour_rules,
    count,
    counts_section,
    grade,
    lost_text,
    missed_sentences,
    share_text,
    shares_of,
    split_name,
    tally_blocks,
)
from glve_cedt.components.reporting.score_tables import (
    FINDING_HEADER,
    INTERVALS_BELOW,
    estimate_cell,
    finding_cells,
    finding_title,
    findings_table,
    heading,
    scores_blocks,
)
from glve_cedt.components.text.finding_names import by_urgency, noun
from glve_cedt.components.text.wording import counted, first_few, listed, studies_count

HEADLINE_SCORES = ("mean_auroc", "clinical_micro_f1", "false_denial_rate", "false_alarm_share")
WARNINGS = {
    "not_chest": "no chest X-ray",
    "turned": "turned",
    "inverted": "inverted",
    "unfamiliar": "unlike the training films",
}
NO_ATTRIBUTES = "There is no blind baseline: these studies don't differ in a known age, sex or projection."
AUDIT_RULES = (
    "An audit is also amber if the model doesn't beat age, sex and projection on every finding, if a gap between "
    "groups is flagged, or if one of those three is unknown or was not grouped by."
)
OF_THE_BLIND = Note(
    "The blind AUROC is the best that age, sex and projection give without the image. It is beaten where the interval "
    "of the model's lead lies above 0."
)
OF_THE_GAPS = Note(
    "A gap is flagged only where its interval excludes 0, once it has been widened for the number of comparisons. "
    "Groups that differ in their diseases can differ in their scores for that alone."
)
YES_NO = {True: "yes", False: "no"}
MOST_CHANGES, MOST_LOST = 3, 4  # that the opening names
ADAPTATION_RULES = (
    "An adaptation is also red if the gate refuses it, and amber if anything is lost or worse, or nothing is better."
)
OF_THE_CHANGES = Note(
    "Beside each change is the 95% interval of the paired difference, which must exclude 0. Of many scores, one may do "
    "so by luck. A model that assesses fewer findings has fewer false alarms for that alone."
)
NOT_JUDGED = "It is the candidate. `glve promote` puts it through the gate, on the studies that were kept back."


def audit_account(audit: Audit, style: str, left_out: Mapping[str, int], warned: Mapping[str, int]) -> Account:
    graded = audit_grade(audit)
    figures = [
        f"{title(name)}: {with_interval(name, audit.metrics[name], audit.intervals.get(name))}."
        for name in HEADLINE_SCORES[:2]
        if name in audit.metrics
    ]
    unscored = f"Left out: {counted(left_out) or 'none'}."
    if warned:
        unscored += f" The input check's warnings: {counted(warned, WARNINGS)}."
    of_the_blind = OF_THE_BLIND if audit.blind_attributes else ""
    each_finding: list[Block] = [blind_sentence(audit), findings_table(audit.findings), INTERVALS_BELOW, of_the_blind]
    split = "" if audit.split == ALL else f" of the {split_name(audit.split)} split"
    protocol = f"{heading(audit)}. The wording is scored against {audit.with_reports:,} references."
    return Account(
        scope=f"{truth_sentence(audit, split)} The audit is of the {style} style.",
        colour=graded.colour,
        headline=graded.headline,
        points=[*graded.with_findings(audit.tally), *figures],
        blocks=[audit.verdict, unscored, *tally_blocks(audit.tally, AUDIT_RULES)],
        sections=[
            counts_section(audit.tally),
            Section("findings", "Each finding's scores", each_finding),
            _subgroups(audit),
            Section("scores", "All scores", [protocol if audit.with_reports else "", *scores_blocks(audit)]),
        ],
    )


def truth_sentence(audit: Audit, which: str) -> str:
    """What the studies can check, and what they can't. `which` goes after their number."""
    studies = f"{studies_count(audit.n)}{which} ({audit.patients:,} {'patient' if audit.patients == 1 else 'patients'})"
    known = list(map(noun, by_urgency(audit.tally.known)))
    if audit.with_reports:
        return f"{studies}, checked against their reports and any labels."
    if not known:
        return f"No finding was labelled in these {studies}."
    only = f"{known[0]} was" if len(known) == 1 else f"{first_few(known, 5)} were"
    return f"Only {only} labelled, in {studies}. Whatever else the model states can't be checked."


def audit_grade(audit: Audit) -> Grade:
    """Green needs age, sex and projection, so leaving out a column never improves the colour."""
    reservations = []
    if any(scores["beats_blind"] is False for scores in audit.findings.values()):
        reservations.append(blind_sentence(audit))
    if gaps := {gap.attribute for gap in audit.gaps if gap.flagged}:
        reservations.append(f"It doesn't work equally for all groups by {listed(sorted(gaps))}.")
    if audit.unchecked:
        reservations.append(f"It was not checked by {listed(audit.unchecked, 'or')}.")
    return grade(audit.reads_image, audit.tally, reservations)


def blind_sentence(audit: Audit) -> str:
    if not audit.blind_attributes:
        return NO_ATTRIBUTES
    known = listed(audit.blind_attributes)
    beaten = [noun(name) for name, scores in audit.findings.items() if scores["beats_blind"] is True]
    unbeaten = [noun(name) for name, scores in audit.findings.items() if scores["beats_blind"] is False]
    if not (beaten or unbeaten):
        return f"No finding has the probabilities and the patients to be compared with {known} alone."
    opening = f"The model beats {known} alone on {len(beaten)} of {len(beaten) + len(unbeaten)} findings"
    sentence = f"{opening}, and not on {', '.join(unbeaten)}." if unbeaten else f"{opening}."
    unassessed = [
        noun(name) for name, scores in audit.findings.items() if scores["positives"] and not scores["assessed"]
    ]
    return f"{sentence} It doesn't assess {', '.join(unassessed)}." if unassessed else sentence


def _subgroups(audit: Audit) -> Section:
    blocks: list[Block] = [_gaps_sentence(audit), OF_THE_GAPS if audit.gaps else ""]
    if gaps := [_gap_row(gap) for gap in audit.gaps if gap.flagged]:
        blocks.append(Table(["Gap", "The worse", "The better", "Difference"], gaps))
    for attribute, slices in audit.slices.items():
        rows = []
        for value, group in slices.items():
            cells = (
                estimate_cell(name, group.metrics.get(name), group.intervals.get(name)) for name in HEADLINE_SCORES
            )
            rows.append([value, f"{group.n:,}", *cells])
        blocks.append(Table([f"By {attribute}", "Studies", *map(title, HEADLINE_SCORES)], rows))
        blocks += [Folded(f"Each finding in {value}", [findings_table(own.findings)]) for value, own in slices.items()]
    return Section("subgroups", "Subgroups", blocks)


def _gaps_sentence(audit: Audit) -> str:
    flagged = [gap for gap in audit.gaps if gap.flagged]
    if not audit.gaps:
        reason = ": they are too small, or the scores don't vary" if audit.slices else ""
        sentence = f"No subgroups were compared{reason}."
    elif flagged:
        attributes = ", ".join(dict.fromkeys(gap.attribute for gap in flagged))
        sentence = f"{len(flagged)} of {len(audit.gaps)} comparisons of subgroups show a gap, by {attributes}."
    else:
        sentence = f"None of {len(audit.gaps)} comparisons of subgroups shows a gap, which doesn't rule one out."
    groups = "; ".join(f"{attribute} {', '.join(values)}" for attribute, values in audit.not_compared.items())
    return f"{sentence} Not compared, as too small or unknown: {groups}." if groups else sentence


def _gap_row(gap: Gap) -> list[Cell | str]:
    sides = [(gap.value, gap.own), (gap.against, gap.other)]
    (worse, of_worse), (better, of_better) = sides if gap.is_worse else sides[::-1]
    subject = "Mean AUROC" if gap.finding == MEAN else f"{FINDING_TITLES[gap.score]}, {noun(gap.finding)}"
    return [
        f"{subject}, by {gap.attribute}: worse for {worse} than for {better}",
        *(number(gap.score, value) for value in (of_worse, of_better)),
        estimate_cell(gap.score, abs(gap.difference), Interval(*sorted([abs(gap.low), abs(gap.high)]))),
    ]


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
        blocks=[
            Table(["Over all findings", "Before", "After"], shares),
            OF_THE_CHANGES,
            TERMS,
            colour_rules(ADAPTATION_RULES),
        ],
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
        if cost:
            return f"It is released. Keep it only if you can accept {cost}"
        return "It has passed the gate, and is released"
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
