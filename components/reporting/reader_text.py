"""What a reader says of a study, and its scores, as plain text."""

from collections.abc import Mapping
from typing import Any

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.evaluation.findings.reader_scores import DatasetScores, MemberSpread
from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, with_state
from glve_cedt.components.reporting.terminal import LABELS, number, paragraphs, table, words, wrap

GROUNDED_SCORES = ("false_denial_rate", "decided_share", "clinical_macro_f1", "clinical_micro_f1", "bleu_4")


def prediction_text(document: Mapping[str, Any]) -> str:
    """From the JSON of one study."""
    findings = {name: state for name, state in document["findings"].items() if name != "no_finding"}
    stated = [f"{words(name)} ({state})" for name, state in findings.items() if state != ABSENT]
    lines, assessment = [f"Findings: {', '.join(stated) or 'none stated'}"], document["assessment"]
    for state in (PRESENT, INDETERMINATE, ABSENT):
        chances = sorted(
            ((assessment[name]["probability"], name) for name in with_state(assessment, state)), reverse=True
        )
        lines += [wrap(f"{state.capitalize()}: {', '.join(f'{words(name)} {p:.0%}' for p, name in chances)}")] * bool(
            chances
        )
    if unassessed := with_state(assessment, NOT_ASSESSED):
        lines.append(wrap(f"Not assessed: {', '.join(map(words, unassessed))}"))
    return paragraphs(document["report"], "\n".join([*lines, f"Model: {document['model']}. For research only."]))


def member_spread(spread: MemberSpread | None) -> str:
    """Such as `0.812 (0.791 ± 0.008)`."""
    if not spread:
        return ""
    return f"{spread.together:.3f}" + ("" if spread.std is None else f" ({spread.mean:.3f} ± {spread.std:.3f})")


def reader_text(name: str, split: str, scores: Mapping[str, DatasetScores], grounded: Evaluation | None) -> str:
    rows = [
        [
            dataset,
            str(one.n),
            member_spread(one.mean_auroc),
            member_spread(one.macro_f1),
            number("_share", one.miss_rate),
        ]
        for dataset, one in scores.items()
    ]
    shown = grounded.metrics if grounded else {}
    return paragraphs(
        table([f"{name} ({split})", "studies", "mean AUROC", "macro F1", "positives missed"], rows),
        "The members together and, in brackets, the mean ± sd of each alone.",
        table(
            ["Grounded style", "score"],
            [[LABELS[one], number(one, shown[one])] for one in GROUNDED_SCORES if one in shown],
        ),
    )
