"""The account of an audit."""

from collections.abc import Mapping

from glve_cedt.components.data.splits import ALL
from glve_cedt.components.evaluation.audit.audit import Audit, Slice
from glve_cedt.components.evaluation.audit.gaps import MEAN, Gap
from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.metrics.titles import FINDING_TITLES, number, title, with_interval
from glve_cedt.components.reporting.account import Account, Block, Cell, Folded, Note, Section, Table
from glve_cedt.components.reporting.scores import INTERVALS_BELOW, estimate_cell, findings_table, heading, scores_blocks
from glve_cedt.components.reporting.served import Grade, counts_section, grade, split_name, tally_blocks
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
RULES = (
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
    each_finding: list[Block] = [blind_sentence(audit), findings_table(audit.findings), INTERVALS_BELOW]
    split = "" if audit.split == ALL else f" of the {split_name(audit.split)} split"
    protocol = f"{heading(audit)}. The wording is scored against {audit.with_reports:,} references."
    return Account(
        scope=f"{truth_sentence(audit, split)} The audit is of the {style} style.",
        colour=graded.colour,
        headline=graded.headline,
        points=[*graded.with_findings(audit.tally), *figures],
        blocks=[audit.verdict, unscored, *tally_blocks(audit.tally, RULES)],
        sections=[
            counts_section(audit.tally),
            Section(
                "findings", "Each finding's scores", [*each_finding, OF_THE_BLIND if audit.blind_attributes else ""]
            ),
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
        rows = [[value, f"{group.n:,}", *_headline_cells(group)] for value, group in slices.items()]
        blocks.append(Table([f"By {attribute}", "Studies", *map(title, HEADLINE_SCORES)], rows))
        blocks += [Folded(f"Each finding in {value}", [findings_table(own.findings)]) for value, own in slices.items()]
    return Section("subgroups", "Subgroups", blocks)


def _headline_cells(group: Slice) -> list[Cell | str]:
    return [estimate_cell(name, group.metrics.get(name), group.intervals.get(name)) for name in HEADLINE_SCORES]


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
