"""The labeller's documented import path. It also takes text that still has HL7's escapes, or is RTF."""

from glve_cedt.components.text.labeller import labels
from glve_cedt.components.text.labeller.labels import FINDINGS, Mention, mentions
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.components.text.sections import without_escapes

__all__ = ["FINDINGS", "Mention", "label", "mentions", "stated"]


def label(text: str, lexicon: Lexicon | None = None) -> dict[str, str]:
    """Labels each of the 14 findings that the text mentions as present, absent or uncertain."""
    return labels.label(without_escapes(text), lexicon)


def stated(text: str, lexicon: Lexicon | None = None) -> frozenset[str]:
    """Returns those of the 14 findings that are present or uncertain."""
    return labels.stated(without_escapes(text), lexicon)
