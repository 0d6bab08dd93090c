"""Term F1: how far two reports agree on their facts, whatever their wording."""

from glve_cedt.components.text.labeller.facts import facts
from glve_cedt.components.text.labeller.lexicon import Lexicon, load_lexicon
from glve_cedt.components.text.labeller.phrases import tokens
from glve_cedt.components.text.labeller.scope import State

NORMAL_WEIGHT = 1
DETAIL_WEIGHT = 2  # a size or a side
DISEASE_WEIGHT = 4


def term_f1(prediction: str, reference: str, lexicon: Lexicon | None = None) -> float:
    """The weighted F1 of the two reports' facts. Two reports without any score 1 only if their words are the same."""
    lexicon = lexicon or load_lexicon()
    predicted, expected = _weighted_facts(prediction, lexicon), _weighted_facts(reference, lexicon)
    if not predicted and not expected:
        return float(_words(prediction) == _words(reference) != [])
    shared = sum(weight for fact, weight in predicted.items() if fact in expected)
    return 2 * shared / (sum(predicted.values()) + sum(expected.values()))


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
