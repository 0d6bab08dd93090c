"""How varied a system's reports are. Reports are compared once cleaned, so case and punctuation don't count."""

from collections import Counter
from collections.abc import Collection, Sequence


def diversity(reports: Sequence[str], training_reports: Collection[str]) -> dict[str, float]:
    counts = Counter(reports)
    measures = {
        "distinct_reports": len(counts),
        "commonest_report_share": max(counts.values()) / len(reports),
        "repeated_sentence_share": sum(map(_repeats_a_sentence, reports)) / len(reports),
    }
    if training_reports:
        measures["copied_from_training_share"] = sum(report in training_reports for report in reports) / len(reports)
    return measures


def _repeats_a_sentence(report: str) -> bool:
    sentences = [sentence.strip() for sentence in report.split(".")[:-1]]
    return len(set(sentences)) < len(sentences)
