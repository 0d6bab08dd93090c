"""An adaptation's changes and its scores before and after, as rows for the terminal, the page and the card."""

from collections.abc import Mapping
from typing import Any

from glve_cedt.components.adaptation.adjustment import NO_LABELS, NOT_ASSESSED, Adjustment
from glve_cedt.components.evaluation.audit.audit import Audit
from glve_cedt.components.reporting.audit_text import score_cell, shown_score, span
from glve_cedt.components.reporting.served_text import count, percentage, shares_of
from glve_cedt.components.text.wording import capitalised
from glve_cedt.components.writer.editor.finding_names import by_urgency, noun

ADJUSTMENTS = ("Finding", "What was done", "Positive patients", "More for a bound", "Can be denied", "Verified here")
YES_NO = {True: "yes", False: "no"}
SCORES = {
    "auroc": "AUROC",
    "calibration_error": "Calibration error",
    "sensitivity": "Found",
    "false_denial_rate": "Denied",
}


def adjustment_rows(adjustments: Mapping[str, Adjustment]) -> list[list[str]]:
    """The assessed findings first, and those without any label last."""

    def place(finding: str) -> tuple[bool, bool]:
        return adjustments[finding].reason == NO_LABELS, adjustments[finding].action == NOT_ASSESSED

    rows = []
    for finding in sorted(by_urgency(adjustments), key=place):
        done = adjustments[finding]
        action = f"{done.action}: {done.reason}" if done.reason else done.action
        counts = map(str, (done.positives, done.more_for_a_bound))
        verified = "" if done.action == NOT_ASSESSED else YES_NO[done.verified]
        rows.append([capitalised(noun(finding)), action, *counts, YES_NO[done.can_deny], verified])
    return rows


def of_the_parents_rules(adjustments: Mapping[str, Adjustment], unlike: str) -> str:
    if unlike:
        return f"None of the parent's rules is kept for this site, since {unlike}."
    kept = sum(not done.verified for done in adjustments.values())
    return f"The site's films are like the parent's, so {kept} findings keep its rule, as not verified here."


def tally_rows(before: Audit, after: Audit) -> list[list[Any]]:
    """Each cell is a share, and its count."""
    return [
        [measure.title, *((percentage(share), count(measure, share)) for share in (old, new))]
        for (measure, old), (_, new) in zip(shares_of(before.tally), shares_of(after.tally), strict=True)
    ]


def finding_rows(before: Audit, after: Audit) -> list[list[Any]]:
    """Two rows for each finding that has a positive. Each score's cell is its value, and its interval."""
    rows = []
    for finding in by_urgency(name for name, scores in after.findings.items() if scores["positives"]):
        for moment, audit in {"before": before, "after": after}.items():
            scores = audit.findings[finding]
            cells = [
                (score_cell(shown_score(scores, name)), span(scores[f"{name}_low"], scores[f"{name}_high"]))
                for name in SCORES
            ]
            title = f"{capitalised(noun(finding))}, {moment}" + ("" if scores["assessed"] else " (not assessed)")
            rows.append([title, scores["positives"], *cells])
    return rows


def summary(before: Audit, after: Audit) -> str:
    changes = [
        f"{measure.title.lower()} {percentage(old)} → {percentage(new)}"
        for (measure, old), (_, new) in zip(shares_of(before.tally), shares_of(after.tally), strict=True)
    ]
    return f"On the {after.n} studies that were kept back, before and after: {'; '.join(changes)}."
