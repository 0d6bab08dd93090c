"""What a reader says of a study, and its scores, as plain text."""

from collections.abc import Mapping
from typing import Any

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.evaluation.findings.reader_scores import DatasetScores, MemberSpread
from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.reader.assessment import with_state
from glve_cedt.components.reader.states import INDETERMINATE, NOT_ASSESSED, POSSIBLE
from glve_cedt.components.reporting.terminal import LABELS, number, paragraphs, table, wrap
from glve_cedt.components.writer.editor.finding_names import noun

GROUNDED_SCORES = (
    "present_precision",
    "possible_precision",
    "stated_recall",
    "false_denial_rate",
    "false_alarm_share",
    "decided_share",
    "unread_share",
    "writer_share",
    "clinical_macro_f1",
    "clinical_micro_f1",
    "bleu_4",
)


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
    return paragraphs(document["report"], "\n".join([*lines, f"Model: {document['model']}. For research only."]))


def member_spread(spread: MemberSpread | None) -> str:
    """Such as `0.812 (0.791 ± 0.008)`."""
    if not spread:
        return ""
    return f"{spread.together:.3f}" + ("" if spread.std is None else f" ({spread.mean:.3f} ± {spread.std:.3f})")


def reader_text(name: str, split: str, by_dataset: Mapping[str, DatasetScores], grounded: Evaluation | None) -> str:
    rows = []
    for dataset, scores in by_dataset.items():
        spreads = map(member_spread, (scores.mean_auroc, scores.macro_f1))
        rows.append([dataset, str(scores.n), *spreads, number("_share", scores.miss_rate)])
    metrics = grounded.metrics if grounded else {}
    grounded_rows = [[LABELS[score], number(score, metrics[score])] for score in GROUNDED_SCORES if score in metrics]
    return paragraphs(
        table([f"{name} ({split})", "studies", "mean AUROC", "macro F1", "positives missed"], rows),
        "The members together and, in brackets, the mean ± sd of each alone.",
        table(["Grounded style", "score"], grounded_rows),
    )
