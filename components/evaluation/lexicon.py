"""The lexicon's released import path (docs/interface.md). Its code is in `components/text/labeller`."""

from glve_cedt.components.text.labeller.lexicon import Lexicon, load_lexicon

__all__ = ["Lexicon", "load_lexicon"]
