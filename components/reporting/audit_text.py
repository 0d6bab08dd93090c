"""An audit in sentences, and as plain text."""

from collections.abc import Mapping
from typing import Any

from glve_cedt.components.evaluation.audit.audit import Audit, Slice
from glve_cedt.components.evaluation.audit.gaps import MEAN, Gap
from glve_cedt.components.evaluation.metrics.titles import TITLES
from glve_cedt.components.reporting import terminal
from glve_cedt.components.reporting.served_text import Grade, grade, tally_table
from glve_cedt.components.reporting.terminal import paragraphs, table, words, wrap
from glve_cedt.components.text.wording import counted, listed

SCORE_NAMES = {
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "false_denial_rate": "Denied",
    "calibration_error": "Calibration error",
}
HEADLINE_SCORES = ("mean_auroc", "clinical_micro_f1", "false_denial_rate", "false_alarm_share")
WARNINGS = {
    "not_chest": "no chest X-ray",
    "turned": "turned",
    "inverted": "inverted",
    "unfamiliar": "unlike the training films",
}
NO_ATTRIBUTES = "There is no blind baseline: these studies don't differ in a known age, sex or projection."


def score_cell(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def span(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{score_cell(low)}–{score_cell(high)}"


def shown_score(scores: Mapping[str, Any], name: str) -> float | None:
    """A finding that is not assessed is never invented or denied, which is no merit."""
    return scores[name] if scores["assessed"] or name not in ("specificity", "false_denial_rate") else None


def worth_a_row(findings: Mapping[str, Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """The findings that have a positive or a false positive."""
    return {name: row for name, row in findings.items() if row["positives"] or row["specificity"] not in (None, 1)}


def audit_grade(audit: Audit) -> Grade:
    """Green needs age, sex and projection, so leaving out a column never improves the colour."""
    reservations = []
    if any(scores["beats_blind"] is False for scores in audit.findings.values()):
        reservations.append(blind_sentence(audit))
    if gaps := {gap.attribute for gap in audit.gaps if gap.flagged}:
        reservations.append(f"It doesn't work equally for all groups by {listed(sorted(gaps))}.")
    if audit.unchecked:
        reservations.append(f"It was not checked by {listed(audit.unchecked, 'or')}.")
    return grade(audit, audit.tally, tuple(reservations))


def blind_sentence(audit: Audit) -> str:
    if not audit.blind_attributes:
        return NO_ATTRIBUTES
    known = listed(audit.blind_attributes)
    beaten = [words(name) for name, scores in audit.findings.items() if scores["beats_blind"] is True]
    unbeaten = [words(name) for name, scores in audit.findings.items() if scores["beats_blind"] is False]
    if not (beaten or unbeaten):
        return f"No finding has the probabilities and the patients to be compared with {known} alone."
    opening = f"The reader beats {known} alone on {len(beaten)} of {len(beaten) + len(unbeaten)} findings"
    sentence = f"{opening}, and not on {', '.join(unbeaten)}." if unbeaten else f"{opening}."
    unassessed = [
        words(name) for name, scores in audit.findings.items() if scores["positives"] and not scores["assessed"]
    ]
    return f"{sentence} It doesn't assess {', '.join(unassessed)}." if unassessed else sentence


def gaps_sentence(audit: Audit) -> str:
    if not audit.gaps:
        reason = ": they are too small, or the scores don't vary" if audit.slices else ""
        return f"No subgroups were compared{reason}."
    flagged = [gap for gap in audit.gaps if gap.flagged]
    if not flagged:
        return f"None of {len(audit.gaps)} comparisons of subgroups shows a gap, which doesn't rule one out."
    attributes = ", ".join(dict.fromkeys(gap.attribute for gap in flagged))
    return f"{len(flagged)} of {len(audit.gaps)} comparisons of subgroups show a gap, by {attributes}."


def not_compared_sentence(audit: Audit) -> str:
    groups = "; ".join(f"{attribute} {', '.join(values)}" for attribute, values in audit.not_compared.items())
    return f"Not compared, as too small or unknown: {groups}." if groups else ""


def gap_sides(gap: Gap) -> list[tuple[str, float]]:
    """Each side with its score, the worse first."""
    sides = [(gap.value, gap.own), (gap.against, gap.other)]
    return sides if gap.is_worse else sides[::-1]


def gap_subject(gap: Gap) -> str:
    return "Mean AUROC" if gap.finding == MEAN else f"{SCORE_NAMES[gap.score]}, {words(gap.finding)}"


def audit_summary(audit: Audit) -> str:
    """For the model card."""
    scores = [f"{TITLES[name]} {_overall(name, audit)}." for name in HEADLINE_SCORES if name in audit.metrics]
    graded = audit_grade(audit)
    verdict = [f"{graded.headline}.", *graded.reasons[:1]]
    return " ".join(
        dict.fromkeys([f"{audit.n:,} studies.", *scores, *verdict, blind_sentence(audit), gaps_sentence(audit)])
    )


def audit_text(audit: Audit, left_out: Mapping[str, int], warned: Mapping[str, int]) -> str:
    accounts = [
        f"Scored: {audit.n:,} studies of {audit.patients:,} patients ({audit.split}).",
        f"With a reference report: {audit.with_reports:,}.",
        f"Left out: {counted(left_out) or 'none'}.",
    ]
    if warned:
        accounts.append(f"The input check's warnings: {counted(warned, WARNINGS)}.")
    subgroups = [
        [f"{attribute}: {value}", str(subgroup.n), *(_overall(name, subgroup) for name in HEADLINE_SCORES)]
        for attribute, slices in audit.slices.items()
        for value, subgroup in slices.items()
    ]
    gaps = [
        f"  {gap.attribute} {gap.value} against {gap.against}. {gap_subject(gap)}: "
        f"{gap.own:.2f} against {gap.other:.2f} ({gap.low:+.2f} to {gap.high:+.2f})"
        for gap in audit.gaps
        if gap.flagged
    ]
    graded = audit_grade(audit)
    return paragraphs(
        "\n".join(map(wrap, accounts)),
        wrap(" ".join([f"{graded.headline}.", *graded.reasons])),
        tally_table(audit.tally, "Over all findings"),
        terminal.scores_table(audit),
        table(
            ["", "positives", "AUROC", "95% interval", "blind", "AP", "sens.", "spec.", "denied", "calibr."],
            [_finding_row(name, scores) for name, scores in worth_a_row(audit.findings).items()],
        ),
        table(["", "studies", "mean AUROC", "clinical micro F1", "false denials", "false alarms"], subgroups),
        terminal.notes(audit),
        "\n".join([wrap(audit.verdict), wrap(blind_sentence(audit)), wrap(gaps_sentence(audit)), *gaps]),
        wrap(not_compared_sentence(audit)),
    )


def _overall(name: str, scored: Audit | Slice) -> str:
    value, interval = score_cell(scored.metrics.get(name)), scored.intervals.get(name)
    return f"{value} ({span(interval.low, interval.high)})" if interval else value


def _finding_row(name: str, scores: Mapping[str, Any]) -> list[str]:
    area, *others = (score_cell(shown_score(scores, score)) for score in SCORE_NAMES)
    interval, blind = span(scores["auroc_low"], scores["auroc_high"]), score_cell(scores["blind_auroc"])
    heading = name if scores["assessed"] else f"{name} (not assessed)"
    return [heading, str(scores["positives"]), area, interval, blind, *others]
