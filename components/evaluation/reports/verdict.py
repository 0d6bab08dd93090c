"""What the scores mean, in plain sentences."""

from collections.abc import Mapping

from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.metrics.titles import number
from glve_cedt.components.text.wording import percentage

NEAR_ZERO = 0.05
FEW_DISTINCT = 0.05  # distinct reports for each study
ONE_REPORT_DOMINATES = 0.5

Margins = Mapping[str, Mapping[str, Difference]]


def reads_image(margins: Margins) -> bool | None:
    """Whether clinical micro F1 is above that of the shuffled reports, with 95 % confidence. None if it is unknown."""
    margin = margins.get("shuffled", {}).get("clinical_micro_f1")
    return None if margin is None or margin.lower_bound is None else margin.ahead


def verdict(studies: int, scores: Mapping[str, float], margins: Margins) -> str:
    sentences = [_against_shuffled(margins), _wording_alone(margins), _against_constant(margins)]
    if scores.get("clinical_macro_f1", 1) < NEAR_ZERO:
        sentences.append(
            f"A clinical macro F1 of {scores['clinical_macro_f1']:.3f} means that it gets almost none of the abnormal "
            "findings right, whatever its BLEU: calling every study normal scores 0."
        )
    if "distinct_reports" in scores and studies > 1:
        distinct = int(scores["distinct_reports"])
        share = scores["commonest_report_share"]
        if distinct == 1:
            sentences.append(f"It writes the same report for all {studies} studies.")
        elif distinct < FEW_DISTINCT * studies or share > ONE_REPORT_DOMINATES:
            sentences.append(
                f"It repeats stock text: {distinct} distinct reports for {studies} studies, "
                f"and {percentage(share)} get the same one."
            )
    if empty := int(scores["empty_reports"]):
        sentences.append(f"Empty reports, which score 0: {empty} of {studies}.")
    return " ".join(filter(None, sentences))


def _against_shuffled(margins: Margins) -> str:
    if reads_image(margins) is None:
        return (
            "Whether the model reads the image can't be told: that takes clinical scores with intervals, "
            "on several studies of which some have findings."
        )
    margin = margins["shuffled"]["clinical_micro_f1"]
    opening = "There is no evidence that the model reads findings from the image"
    if margin.ahead:
        opening = "The model reads the image"
    return (
        f"{opening}: its clinical micro F1 is {margin.a:.3f}, against {margin.b:.3f} with its reports dealt to the "
        f"wrong studies (one-sided 95% lower bound of the gain: {margin.lower_bound:+.3f})."
    )


def _wording_alone(margins: Margins) -> str:
    bleu = margins.get("shuffled", {}).get("bleu_4")
    if reads_image(margins) is False and bleu and bleu.ahead:
        return f"Its wording does vary with the study: shuffling lowers BLEU-4 from {bleu.a:.4f} to {bleu.b:.4f}."
    return ""


def _against_constant(margins: Margins) -> str:
    clauses: list[str] = []
    for metric, label in {"bleu_4": "BLEU-4", "clinical_micro_f1": "clinical micro F1"}.items():
        if gap := margins.get("constant", {}).get(metric):
            otherwise = "does not clearly beat" if gap.difference > 0 else "does not beat"
            outcome = "beats" if gap.ahead else otherwise
            rival = "that report" if clauses else "one fixed report"
            clauses.append(f"{outcome} {rival} on {label} ({number(metric, gap.a)} against {number(metric, gap.b)})")
    return f"It {', and '.join(clauses)}." if clauses else ""
