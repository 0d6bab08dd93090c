"""Whether a text is English enough for the labeller. "Kein Pneumothorax" must not be read as a pneumothorax."""

import re
from collections.abc import Sequence

from glve_cedt.components.text.identifiers import REMOVED
from glve_cedt.components.text.labeller.lexicon import UNLISTED, Lexicon, Term
from glve_cedt.components.text.labeller.phrases import singular

MAX_FOREIGN_SHARE = 0.1  # of the words. An English report may quote a name such as De la Cruz.
MIN_KNOWN_SHARE = 0.3  # for a language whose words the lexicon doesn't list
FEW_WORDS = 7  # a shorter text may well have only one word that the lexicon knows
PLAINLY_ENGLISH = re.compile(r"\b(?:the|of|is|are|with|and|left|right)\b", re.IGNORECASE)


def is_english(text: str, terms: Sequence[Term], lexicon: Lexicon) -> bool:
    """`terms` is the result of `lexicon.scan(text)`."""
    known = foreign = unknown = 0
    for term in terms:
        written = text[term.start : term.end]
        word = singular(written)
        if not written[0].isalpha() or word == REMOVED.lower():
            continue
        if term.meaning is not UNLISTED or word in lexicon.words:
            known += len(written.split())
        elif word in lexicon.foreign or not word.isascii():
            foreign += 1
        else:
            unknown += 1
    total = known + foreign + unknown
    if foreign > MAX_FOREIGN_SHARE * total and known <= 2 * (foreign + unknown):
        return False
    return total < FEW_WORDS or known >= MIN_KNOWN_SHARE * total or bool(PLAINLY_ENGLISH.search(text))
