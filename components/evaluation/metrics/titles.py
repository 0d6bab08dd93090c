"""The built-in scores' names, each with the title that tables give it."""

from glve_cedt.components.evaluation.metrics import chexbert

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
    "false_denial_rate": "False denial rate",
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
        for (size, average, rule), name in chexbert.NAMES.items()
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


def title(score: str) -> str:
    """A user's own score is shown by its name."""
    return TITLES.get(score, score)
