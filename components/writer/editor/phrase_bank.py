"""The text that a `guided` model stores for editing its drafts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glve_cedt.components.text.overlap import ORDERS, Occurrence, occurrences
from glve_cedt.components.text.tokeniser import Vocabulary

MIN_SHARE = 0.005  # of the training patients, for a phrase to be stored
STORED_AS = {"sampled_reports": "reports", "normal_sentences": "fillers", "finding_sentences": "wordings"}


@dataclass(frozen=True)
class PhraseBank:
    phrases: Mapping[Occurrence, float]  # common n-grams, each with the share of the training reports that have it
    sampled_reports: Sequence[str]  # from the decoder, less any sentence that it copied from too few patients
    normal_sentences: Sequence[str]  # shared by several training patients, and stating no finding
    finding_sentences: Sequence[str]  # shared by several training patients, and stating a finding
    length: Sequence[float]  # a report's expected words: the intercept, and the slope for each expected finding
    normal_report: str = ""  # the editor starts every search from it

    def to_json(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "phrases": [[gram, earlier, share] for (gram, earlier), share in self.phrases.items()],
            **{key: [*map(vocabulary.ids, getattr(self, name))] for name, key in STORED_AS.items()},
            "length": self.length,
            "normal": vocabulary.ids(self.normal_report),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], vocabulary: Vocabulary) -> "PhraseBank":
        return cls(
            phrases={(tuple(gram), earlier): share for gram, earlier, share in stored["phrases"]},
            **{name: [*map(vocabulary.decode, stored[key])] for name, key in STORED_AS.items()},
            length=stored["length"],
            normal_report=vocabulary.decode(stored["normal"]) if stored["normal"] else "",
        )


def count_phrases(patients: Sequence[Sequence[Sequence[str]]]) -> tuple[Counter[Occurrence], Counter[Occurrence]]:
    """From the words of each patient's reports: how many reports, and how many patients, have each n-gram."""
    reports: Counter[Occurrence] = Counter()
    holders: Counter[Occurrence] = Counter()
    for own in patients:
        phrases = [phrase for words in own for order in ORDERS for phrase in occurrences(words, order)]
        reports.update(phrases)
        holders.update(set(phrases))
    return reports, holders


def common_phrases(patients: Sequence[Sequence[Sequence[str]]], min_patients: int) -> dict[Occurrence, float]:
    """The common n-grams, each with the share of the reports that have it."""
    reports, holders = count_phrases(patients)
    least, total = max(min_patients, MIN_SHARE * len(patients)), sum(map(len, patients))
    return {phrase: count / total for phrase, count in reports.items() if holders[phrase] >= least}
