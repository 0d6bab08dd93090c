"""What a `guided` model stores for editing its drafts. None of it is one patient's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.expected_overlap import Phrase

TEXTS = ("reports", "fillers", "wordings")


@dataclass(frozen=True)
class PhraseBank:
    phrases: Mapping[Phrase, float]  # the training reports' common ones
    reports: Sequence[str]  # the decoder's output, which whoever has the weights could draw again
    fillers: Sequence[str]  # sentences that training reports share, and that state no finding
    wordings: Sequence[str]  # those that state one
    length: Sequence[float]  # a report's words with no finding, and for each expected finding
    normal: str = ""  # where every search starts

    def to_json(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            "phrases": [[gram, before, share] for (gram, before), share in self.phrases.items()],
            **{part: [*map(vocabulary.ids, getattr(self, part))] for part in TEXTS},
            "length": self.length,
            "normal": vocabulary.ids(self.normal),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], vocabulary: Vocabulary) -> "PhraseBank":
        phrases = {(tuple(gram), before): share for gram, before, share in stored["phrases"]}
        reports, fillers, wordings = ([*map(vocabulary.decode, stored[part])] for part in TEXTS)
        normal = vocabulary.decode(stored["normal"]) if stored["normal"] else ""
        return cls(phrases, reports, fillers, wordings, stored["length"], normal)
