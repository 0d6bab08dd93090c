"""How text is cleaned before string metrics see it. Clinical and term scores use the raw text instead."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

PROTOCOLS = ("r2gen", "full")
UNKNOWN = "<unk>"
R2GEN_MIN_COUNT = 3
R2GEN_MAX_WORDS = 59
MANY_CUT = 0.2  # the share of cut reports from which a length doesn't suit them

SENTENCE_END = re.compile(r"\.\s|:(?=\s+1\.\s)")  # a colon ends one too where a numbered list follows
LIST_NUMBER = re.compile(r"\s*\d{1,2}\s*")
PUNCTUATION = re.compile(r"[^\w-]|_")


def words(text: str) -> list[str]:
    """Returns lower-case words without punctuation or list numbers. Each sentence ends with the word "."."""
    result = []
    for sentence in SENTENCE_END.split(text.lower() + " "):
        if LIST_NUMBER.fullmatch(sentence):
            continue
        # Systems built on R2Gen write <unk>, and their published scores let it match the references'.
        kept = [word if word == UNKNOWN else PUNCTUATION.sub("", word) for word in sentence.split()]
        if any(kept):
            result += [*filter(None, kept), "."]
    return result


@lru_cache(maxsize=1)  # a run scores each seed, style and split against the same training reports
def _common_words(reports: tuple[str, ...]) -> frozenset[str]:
    counts = Counter(word for report in reports for word in words(report))
    return frozenset(word for word, count in counts.items() if count >= R2GEN_MIN_COUNT)


@dataclass(frozen=True)
class ScoringProtocol:
    name: str
    vocabulary: frozenset[str] | None = None
    max_words: int | None = None

    @classmethod
    def r2gen(cls, training_reports: Iterable[str]) -> "ScoringProtocol":
        """The protocol of the published IU X-ray scores: references lose their rare words and are cut short."""
        return cls("r2gen", _common_words(tuple(training_reports)), R2GEN_MAX_WORDS)

    @classmethod
    def full(cls) -> "ScoringProtocol":
        return cls("full")

    def prediction(self, text: str) -> str:
        return " ".join(words(text))

    def cuts(self, reference: str) -> bool:
        return self.max_words is not None and len(words(reference)) > self.max_words

    def reference(self, text: str) -> str:
        kept = words(text)[: self.max_words]
        return " ".join(word if self.vocabulary is None or word in self.vocabulary else UNKNOWN for word in kept)
