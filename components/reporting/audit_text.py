"""An audit in sentences, and as plain text."""

from collections.abc import Mapping
from typing import Any

from glve_cedt.components.evaluation.audit.audit import Audit
from glve_cedt.components.evaluation.audit.gaps import MEAN, Gap
from glve_cedt.components.evaluation.reports.verdict import headline
from glve_cedt.components.reporting import terminal
from glve_cedt.components.reporting.terminal import LABELS, paragraphs, table, words, wrap
from glve_cedt.components.text.wording import counted, listed

SCORE_NAMES = {
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "false_denial_rate": "False denials",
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


def worth_a_row(findings: Mapping[str, Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """Those that some study has, or is said to have."""
    return {name: one for name, one in findings.items() if one["positives"] or one["specificity"] not in (None, 1)}


def audit_headline(audit: Audit) -> tuple[str, str]:
    """With its tone: `yes`, `no`, or none."""
    beats = {one["beats_blind"] for one in audit.findings.values()} - {None}
    if not audit.reads_image:
        return headline(audit.margins), "" if audit.reads_image is None else "no"
    if beats == {False}:
        return f"On no finding does the reader beat {listed(audit.blind_attributes)} alone", "no"
    limits = ["not on every finding"] * (False in beats) + ["not equally in all subgroups"] * any(
        gap.flagged for gap in audit.gaps
    )
    return (f"The model reads the image, but {listed(limits)}", "") if limits else ("The model reads the image", "yes")


def blind_sentence(audit: Audit) -> str:
    if not audit.blind_attributes:
        return NO_ATTRIBUTES
    known = listed(audit.blind_attributes)
    beaten, unbeaten = (
        [words(name) for name, one in audit.findings.items() if one["beats_blind"] is outcome]
        for outcome in (True, False)
    )
    if not (beaten or unbeaten):
        return f"No finding has the probabilities and the patients to be compared with {known} alone."
    opening = f"The reader beats {known} alone on {len(beaten)} of {len(beaten) + len(unbeaten)} findings"
    return f"{opening}, and not on {', '.join(unbeaten)}." if unbeaten else f"{opening}."


def gaps_sentence(audit: Audit) -> str:
    if not audit.gaps:
        return (
            "No subgroups were compared" + ": they are too small, or the scores don't vary" * bool(audit.slices) + "."
        )
    flagged = [gap for gap in audit.gaps if gap.flagged]
    if not flagged:
        return f"None of {len(audit.gaps)} comparisons of subgroups shows a gap, which doesn't rule one out."
    attributes = ", ".join(dict.fromkeys(gap.attribute for gap in flagged))
    return f"{len(flagged)} of {len(audit.gaps)} comparisons of subgroups show a gap, by {attributes}."


def gap_subject(gap: Gap) -> str:
    return "Mean AUROC" if gap.finding == MEAN else f"{SCORE_NAMES[gap.score]}, {words(gap.finding)}"


def audit_summary(audit: Audit) -> str:
    """For the model card."""
    scores = [
        f"{LABELS[name]} {audit.metrics[name]:.2f}"
        + (f" ({span(interval.low, interval.high)})." if (interval := audit.intervals.get(name)) else ".")
        for name in HEADLINE_SCORES
        if name in audit.metrics
    ]
    return " ".join([f"{audit.n:,} studies.", *scores, blind_sentence(audit), gaps_sentence(audit)])


def audit_text(audit: Audit, left_out: Mapping[str, int], warned: Mapping[str, int]) -> str:
    accounts = [
        f"Scored: {audit.n:,} studies of {audit.patients:,} patients ({audit.split}).",
        f"With a reference report: {audit.with_reports:,}.",
        f"Left out: {counted(left_out) or 'none'}.",
        *[f"Scored with a warning: {counted(warned, WARNINGS)}."] * bool(warned),
    ]
    subgroups = [
        [f"{attribute}: {value}", str(one.n), *(_overall(name, one.metrics, one.intervals) for name in HEADLINE_SCORES)]
        for attribute, slices in audit.slices.items()
        for value, one in slices.items()
    ]
    gaps = [
        f"{gap.attribute} {gap.value} against {gap.against}. {gap_subject(gap)}: {gap.own:.2f} against {gap.other:.2f} "
        f"({gap.low:+.2f} to {gap.high:+.2f})"
        for gap in audit.gaps
        if gap.flagged
    ]
    return paragraphs(
        "\n".join(map(wrap, accounts)),
        terminal.scores_table(audit),
        table(
            ["", "positives", "AUROC", "95% interval", "blind", "AP", "sens.", "spec.", "denied", "calibr."],
            [_finding_row(name, one) for name, one in worth_a_row(audit.findings).items()],
        ),
        table(["", "studies", "mean AUROC", "clinical micro F1", "false denials", "false alarms"], subgroups),
        terminal.notes(audit),
        "\n".join(
            [*map(wrap, (audit.verdict, blind_sentence(audit), gaps_sentence(audit))), *(f"  {one}" for one in gaps)]
        ),
    )


def _overall(name: str, metrics: Mapping[str, float], intervals: Mapping[str, Any]) -> str:
    interval = intervals.get(name)
    return score_cell(metrics.get(name)) + (f" ({span(interval.low, interval.high)})" if interval else "")


def _finding_row(name: str, one: Mapping[str, Any]) -> list[str]:
    area, *others = (score_cell(one[score]) for score in SCORE_NAMES)
    interval, blind = span(one["auroc_low"], one["auroc_high"]), score_cell(one["blind_auroc"])
    return [name + " (not assessed)" * (not one["assessed"]), str(one["positives"]), area, interval, blind, *others]
