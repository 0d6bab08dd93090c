"""Term F1: how far two reports agree on their facts, whatever their wording."""

from glve_cedt.components.text.labeller.facts import facts
from glve_cedt.components.text.labeller.lexicon import Lexicon, load_lexicon
from glve_cedt.components.text.labeller.phrases import tokens
from glve_cedt.components.text.labeller.scope import State

NORMAL_WEIGHT = 1
DETAIL_WEIGHT = 2  # a size or a side
DISEASE_WEIGHT = 4


class Terms:
    """A report's facts with their weights, worked out once however often it is compared."""

    def __init__(self, text: str, lexicon: Lexicon | None = None) -> None:
        self.text = text
        self.weights = _weighted_facts(text, lexicon or load_lexicon())
        self.total = sum(self.weights.values())

    def f1(self, other: "Terms") -> float:
        """Two reports without any facts score 1 only if they have words, and the same words."""
        if not self.weights and not other.weights:
            words = _words(self.text)
            return 1.0 if words and words == _words(other.text) else 0.0
        shared = sum(weight for fact, weight in self.weights.items() if fact in other.weights)
        return 2 * shared / (self.total + other.total)


def _weighted_facts(text: str, lexicon: Lexicon) -> dict[tuple[str, str], int]:
    weights = {}
    for fact in facts(text, lexicon):
        if fact.state == State.ABSENT:
            weights[fact.subject, "normal"] = NORMAL_WEIGHT
        else:
            weights[fact.subject, "abnormal"] = DISEASE_WEIGHT
            weights |= {(fact.subject, detail): DETAIL_WEIGHT for detail in fact.details}
    return weights


def _words(text: str) -> list[str]:
    return [token.word for token in tokens(text) if token.word.isalnum()]
