"""The text that a `guided` model stores for editing its drafts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glve_cedt.components.text.overlap import ORDERS, Occurrence, occurrences
from glve_cedt.components.text.tokeniser import Vocabulary

MIN_SHARE = 0.005  # of the training reports, for a phrase to be stored
STORED_AS = {"sampled_reports": "reports", "normal_sentences": "fillers", "finding_sentences": "wordings"}


@dataclass(frozen=True)
class PhraseBank:
    phrases: Mapping[Occurrence, float]  # common n-grams, each with the share of the training reports that have it
    sampled_reports: Sequence[str]  # sampled from the decoder, so they disclose no more than its weights do
    normal_sentences: Sequence[str]  # shared by several training reports, and stating no finding
    finding_sentences: Sequence[str]  # shared by several training reports, and stating a finding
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


def common_phrases(reports: Sequence[Sequence[str]], min_count: int) -> dict[Occurrence, float]:
    """The common n-grams, each with the share of the reports that have it."""
    counts = Counter(phrase for words in reports for order in ORDERS for phrase in occurrences(words, order))
    least = max(min_count, MIN_SHARE * len(reports))
    return {phrase: count / len(reports) for phrase, count in counts.items() if count >= least}
