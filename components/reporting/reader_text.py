"""What a reader says of a study, and its scores, as plain text."""

from collections.abc import Collection, Mapping
from typing import Any

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.evaluation.findings.reader_scores import DatasetScores, MemberSpread
from glve_cedt.components.reader.assessment import with_state
from glve_cedt.components.reader.states import INDETERMINATE, NOT_ASSESSED, POSSIBLE
from glve_cedt.components.reporting.audit_text import score_cell, shown_score, span
from glve_cedt.components.reporting.terminal import paragraphs, table, wrap
from glve_cedt.components.text.wording import capitalised
from glve_cedt.components.writer.editor.finding_names import noun


def prediction_text(document: Mapping[str, Any]) -> str:
    """From the JSON of one study."""
    lines, assessment = [], document["assessment"]
    if not assessment:
        labels = document["findings"].items()
        stated = [f"{noun(name)} ({state})" for name, state in labels if state != ABSENT and name != "no_finding"]
        lines.append(f"Stated: {', '.join(stated) or 'nothing'}")
    for state in (PRESENT, POSSIBLE, INDETERMINATE, ABSENT):
        chances = sorted((assessment[name]["probability"], name) for name in with_state(assessment, state))
        if shown := [f"{noun(name)} {chance:.0%}" for chance, name in reversed(chances)]:
            lines.append(wrap(f"{state.capitalize()}: {', '.join(shown)}"))
    if unassessed := with_state(assessment, NOT_ASSESSED):
        named = "any finding" if len(unassessed) == len(assessment) else ", ".join(map(noun, unassessed))
        lines.append(wrap(f"Not assessed: {named}"))
    if unverified := [noun(name) for name, assessed in assessment.items() if not assessed["verified"]]:
        lines.append(wrap(f"Not verified at this site: {', '.join(unverified)}"))
    return paragraphs(document["report"], "\n".join([*lines, f"Model: {document['model']}. For research only."]))


def member_spread(spread: MemberSpread | None) -> str:
    """Such as `0.812 (0.791 ± 0.008)`."""
    if not spread:
        return ""
    return f"{spread.together:.3f}" + ("" if spread.std is None else f" ({spread.mean:.3f} ± {spread.std:.3f})")


def with_interval(scores: DatasetScores, name: str) -> str:
    """Such as `0.81 (0.78–0.84)`."""
    score, interval = getattr(scores, name), scores.intervals.get(name)
    value = score.together if isinstance(score, MemberSpread) else score
    return f"{value:.2f} ({span(interval.low, interval.high)})" if interval else ""


def reader_text(name: str, split: str, by_dataset: Mapping[str, DatasetScores]) -> str:
    rows = [
        [
            dataset,
            str(scores.n),
            *(with_interval(scores, score) for score in ("mean_auroc", "macro_f1", "miss_rate")),
            str(scores.assessed_positives),
        ]
        for dataset, scores in by_dataset.items()
    ]
    return table([f"{name} ({split})", "studies", "mean AUROC", "macro F1", "denied", "of positives"], rows)


def finding_rows(scores: DatasetScores) -> list[list[Any]]:
    """For the report page. A score comes with its interval."""
    rows = []
    for finding, row in scores.findings.items():
        if row["positives"]:
            values = row | {"auroc": row["auroc"].together if row["auroc"] else None}
            shown = ("auroc", "calibration_error", "sensitivity", "false_denial_rate")
            cells = [
                (score_cell(shown_score(values, name)), span(row[f"{name}_low"], row[f"{name}_high"])) for name in shown
            ]
            name = capitalised(noun(finding)) + ("" if row["assessed"] else " (not assessed)")
            rows.append([name, row["positives"], *cells])
    return rows


def map_rows(scores: DatasetScores, shown: Collection[str]) -> list[list[Any]]:
    return [
        [
            capitalised(noun(finding)),
            score.boxes,
            *map(score_cell, (score.hits, score.blind_hits, score.iou, score.blind_iou)),
            "yes" if finding in shown else "no",
        ]
        for finding, score in scores.maps.items()
    ]
