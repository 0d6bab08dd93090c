"""The tokeniser of reports and of lexicon entries, which match whatever their case, hyphens or plurals."""

import itertools
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from glve_cedt.components.text.labeller.marks import marks

MAX_CHOICES = 5_000
MAX_WORDS = 12

TOKEN = re.compile(
    r"""(?P<colon>:\s* | \?\s*(?=(?i:no|none|yes)[ ]*(?:[.;\r\n]|$)))  # a form's answer may be on the next line
      | (?P<stop>\n[ \t\r]*\n | \n(?=[ \t]*(?:[A-Z][a-z]|[-*•]|\d\d?[.)]\s))  # other line ends are hard wraps
        | (?<!\S)\d\)(?=\s))
      | (?P<query>(?<![^\s(])\?(?=[ ]?[^\W\d_]))  # "?pneumonia"
      | \d+(?:\.\d+)? | (?i:vs|dr|approx|e\.g|i\.e)\. | [^\W\d_]+(?:['’][tT]\b)? | [.!?;,/&]""",
    re.VERBOSE,
)
LINE_END = re.compile(r"(?<![,:\r])(?<!\bor)(?<!\band)(?<!\bof)(?<!\bno)\r?\n(?![ \t]*(?:or|and)\b)", re.IGNORECASE)
MARKS = {"colon": ":", "stop": ".", "query": "query"}
CHOICE = re.compile(r"\(([^()]*)\)")


class Token(NamedTuple):
    word: str
    start: int
    end: int


def tokens(text: str) -> Iterator[Token]:
    marked = []
    for (start, end), words in marks(text):
        text = text[:start] + " " * (end - start) + text[end:]
        marked += [Token(word, start, end) for word in words]
    if "." not in text:  # with no full stops, it is the lines that are the sentences
        text = LINE_END.sub(lambda end: ";" * len(end[0]), text)
    found = (
        Token(MARKS[match.lastgroup] if match.lastgroup else singular(match[0]), *match.span())
        for match in TOKEN.finditer(text)
    )
    return _merged(found, marked) if marked else found


def _merged(found: Iterator[Token], marked: list[Token]) -> Iterator[Token]:
    """A mark brings its own colon, which takes the place of the text's."""
    merged = sorted((*found, *marked), key=lambda token: token.start)
    for token, following in itertools.zip_longest(merged, merged[1:]):
        if not (token.word in ":?" and following and following.word == ":"):
            yield token


@lru_cache(maxsize=20_000)
def singular(word: str) -> str:
    """Returns a crude stem in lower case. It need not be a word, only the same for the singular and the plural."""
    word = word.lower().replace("’", "'").rstrip(".") or "."  # "vs." loses its full stop, and "." stays
    if len(word) <= 3 or word.endswith(("ss", "is", "us")):
        return word
    if word.endswith("ies"):
        return word[:-3] + "y"
    return word[:-2] if word.endswith("sses") else word.removesuffix("s")


def spell_out(pattern: str) -> list[tuple[str, ...]]:
    """Returns the phrases that a pattern stands for: "(chest|) drain" is "chest drain" and "drain"."""
    pieces = CHOICE.split(pattern)  # plain text and choices by turns
    if any(mark in plain for plain in pieces[::2] for mark in "()|"):
        raise ValueError("has a stray bracket or bar. Write choices as (one|other), not nested")
    choices = [piece.split("|") for piece in pieces]
    if math.prod(map(len, choices)) > MAX_CHOICES:
        raise ValueError(f"stands for more than {MAX_CHOICES:,} phrases. Give it fewer choices")
    phrases = [tuple(token.word for token in tokens("".join(parts))) for parts in itertools.product(*choices)]
    if not all(0 < len(phrase) <= MAX_WORDS for phrase in phrases):
        raise ValueError(f"must have 1 to {MAX_WORDS} words, whichever choices are taken")
    return phrases
