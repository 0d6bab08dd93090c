"""The built-in scores' names, each with the title, the unit and the digits that it has wherever it is shown."""

from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.clinical import CHEXBERT_SCORES
from glve_cedt.components.text.wording import percentage

TITLES = {
    "bleu_1": "BLEU-1",
    "bleu_2": "BLEU-2",
    "bleu_3": "BLEU-3",
    "bleu_4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "clinical_macro_f1": "Clinical macro F1",
    "clinical_micro_f1": "Clinical micro F1",
    "mesh_macro_f1": "MeSH macro F1",
    "mesh_micro_f1": "MeSH micro F1",
    "term_f1": "Term F1",
    "false_denial_rate": "Denied, of the clinical findings",
    "decided_share": "Decided share",
    "present_precision": "Present that is right",
    "possible_precision": "Possible that is right",
    "stated_recall": "True findings that are found",
    "writer_share": "The writer's sentences",
    "unread_share": "Studies left unread",
    "mean_auroc": "Mean AUROC",
    "macro_f1": "Macro F1 of the states",
    "miss_rate": "Assessed positives that are denied",
    "false_alarm_share": "False alarms",
    "brier_score": "Brier score",
    "false_statements": "False statements a study",
    **{
        name: f"CheXbert-{size} {average} F1, uncertain {rule}"
        for (size, average, rule), name in CHEXBERT_SCORES.items()
    },
    "distinct_reports": "Distinct reports",
    "commonest_report_share": "Share of the commonest report",
    "repeated_sentence_share": "Share with a repeated sentence",
    "copied_from_training_share": "Share copied from training",
    "empty_reports": "Empty reports",
    "constant_baseline": "Constant baseline",
    "shuffled_baseline": "Shuffled control",
    "intervals": "Intervals",
}
FINDING_TITLES = {
    "auroc": "AUROC",
    "sensitivity": "Found",
    "false_denial_rate": "Denied",
    "specificity": "Specificity",
    "average_precision": "Average precision",
    "calibration_error": "Calibration error",
}
# By the ends of their names. Any other score has four decimals, as BLEU has in papers.
SHARES = ("share", "_rate", "_recall", "present_precision", "possible_precision", "sensitivity", "specificity")
THREE_DECIMALS = ("f1", "auroc", "average_precision", "calibration_error", "iou")


def title(score: str) -> str:
    """A user's own score is shown by its name."""
    return TITLES.get(score, score)


def number(score: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    if score.endswith(("_reports", "standard_errors")):
        return f"{value:{sign}.1f}".removesuffix(".0")
    if score.endswith(SHARES):
        return percentage(value, sign)
    return f"{value:{sign}.{3 if score.endswith(THREE_DECIMALS) else 4}f}"


def bounds(score: str, interval: Interval | None, sign: str = "") -> str:
    if not interval:
        return ""
    return (" to " if sign else "–").join(number(score, end, sign) for end in (interval.low, interval.high))


def with_interval(score: str, value: float | None, interval: Interval | None) -> str:
    """Such as `0.812 (0.781–0.840)`."""
    return f"{number(score, value)} ({bounds(score, interval)})" if interval else number(score, value)
