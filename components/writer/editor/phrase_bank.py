"""The text that a `guided` model stores for editing its drafts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glve_cedt.components.text.overlap import ORDERS, Occurrence, occurrences
from glve_cedt.components.text.tokeniser import Vocabulary

MIN_SHARE = 0.005  # of the training patients, for a phrase to be stored


@dataclass(frozen=True)
class PhraseBank:
    phrases: Mapping[Occurrence, float]  # common n-grams, each with the share of the training reports that have it
    sampled_reports: Sequence[str]  # from the decoder, without the sentences that it copied from too few patients
    normal_sentences: Sequence[str]  # shared by several training patients, and stating no finding
    finding_sentences: Sequence[str]  # shared by several training patients, and stating a finding
    length: Sequence[float]  # a report's expected words: the intercept, and the slope for each expected finding
    normal_report: str = ""  # the editor starts every search from it

    def to_json(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "phrases": [[gram, earlier, share] for (gram, earlier), share in self.phrases.items()],
            "reports": [vocabulary.ids(report) for report in self.sampled_reports],
            "fillers": [vocabulary.ids(sentence) for sentence in self.normal_sentences],
            "wordings": [vocabulary.ids(sentence) for sentence in self.finding_sentences],
            "length": self.length,
            "normal": vocabulary.ids(self.normal_report),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], vocabulary: Vocabulary) -> "PhraseBank":
        return cls(
            phrases={(tuple(gram), earlier): share for gram, earlier, share in stored["phrases"]},
            sampled_reports=[vocabulary.decode(ids) for ids in stored["reports"]],
            normal_sentences=[vocabulary.decode(ids) for ids in stored["fillers"]],
            finding_sentences=[vocabulary.decode(ids) for ids in stored["wordings"]],
            length=stored["length"],
            normal_report=vocabulary.decode(stored["normal"]) if stored["normal"] else "",
        )


def count_phrases(patients: Sequence[Sequence[Sequence[str]]]) -> tuple[Counter[Occurrence], Counter[Occurrence]]:
    """Counts the reports, and the patients, that have each n-gram. `patients` holds the words of their reports."""
    report_counts: Counter[Occurrence] = Counter()
    patient_counts: Counter[Occurrence] = Counter()
    for reports in patients:
        phrases = [phrase for words in reports for order in ORDERS for phrase in occurrences(words, order)]
        report_counts.update(phrases)
        patient_counts.update(set(phrases))
    return report_counts, patient_counts


def common_phrases(patients: Sequence[Sequence[Sequence[str]]], min_patients: int) -> dict[Occurrence, float]:
    """Returns the common n-grams, each with the share of the reports that have it."""
    report_counts, patient_counts = count_phrases(patients)
    least = max(min_patients, MIN_SHARE * len(patients))
    total = sum(map(len, patients))
    return {phrase: count / total for phrase, count in report_counts.items() if patient_counts[phrase] >= least}
