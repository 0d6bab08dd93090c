"""The labeller's vocabulary (lexicon.yaml, extended by a user's file of the same form), and cutting a text into terms.

Phrases match whatever their case, hyphens or plurals. A list may say yes and no with marks or letters: "[ ] edema",
"effusion (+)", "edema: N". Only English is read: "Kein Pneumothorax" must not be taken for a pneumothorax.
"""

import difflib
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest

FIELD_END = r"(?=[ \t]*(?:[,;|\r\n]|\.(?!\d)|$|[^\W\d_][^:\n]{2,30}:))"
AFTER_A_NAME = r"(?:(?<=[:=?])|(?<=[:=?][ \t])|(?<=\w - ))"
AFTER_A_GAP = r"(?:\.{2,} ?|(?<=[\t|])|(?<=\| )|(?<=\w  ))"  # as in a table
YES = (
    r"[\[(] ?(?:[+y✓✔√]|yes) ?[\])]|\[ ?[x*] ?\]|\( ?x ?\)|[☑☒✅✓✔⊠■●◉]|\+ve\b"
    rf"|{AFTER_A_NAME}(?:\+{{1,3}}|true){FIELD_END}|(?<![\w/])y{FIELD_END}"
    rf"|{AFTER_A_GAP}y(?:es)?{FIELD_END}|(?-i:(?<=[a-z] )(?:Y(?= [A-Z])|Yes{FIELD_END}))"
)
NO = (
    r"[\[(] ?(?:[-–−n✗✘]|no) ?[\])]|\[[ _]*\]|\( +\)|[☐□✗✘❌○◯]|(?<![^\s:])-ve\b"
    rf"|{AFTER_A_NAME}(?:[-–—−0]|false){FIELD_END}|(?<![\w/])(?:n|neg){FIELD_END}"
    rf"|{AFTER_A_GAP}no?{FIELD_END}|(?-i:(?<=[a-z] )(?:N(?= [A-Z])|No{FIELD_END}))"
)
MARK = re.compile(rf"(?P<key>\(?\by(?:es)? ?/ ?no?\b\)?)|(?P<yes>{YES})|{NO}", re.IGNORECASE)
MAY_HAVE_ONE = re.compile(
    r"[\[(+=☐-☒✓-✘✅❌⊠■□●◉○◯]|\b(?:[yn]|yes|no(?! \w)|neg|true|false|ve)\b|[:?-] ?[-–—−0]", re.IGNORECASE
)
ITEMS = re.compile(r"(?:[^\n.]|\.(?=\d)|\.{2,})+")  # a line or a sentence
TICKED_WORD = re.compile(r" ?(?:yes|no|present|absent|positive|negative)\b(?=\s*(?:[^\w\s]|$))", re.IGNORECASE)
LETTER = re.compile(r"[^\W\d_]")

Span = tuple[int, int]


def marks(text: str) -> Iterator[tuple[Span, tuple[str, ...]]]:
    """Yields the place of each mark, and the words that it stands for."""
    for items in ITEMS.finditer(text) if MAY_HAVE_ONE.search(text) else ():
        found = list(MARK.finditer(text, *items.span()))
        if not found:
            continue
        # "[ ] edema [x] effusion" has its marks before the names, and "edema [ ] effusion [x]" after them.
        name_before = text[items.start() : found[0].start()].rpartition(":")[2]
        is_before = not LETTER.search(name_before) and bool(LETTER.search(text, found[-1].end(), items.end()))
        for mark in found:
            choice = TICKED_WORD.match(text, mark.end(), items.end())
            is_answer = text[items.start() : mark.start()].rstrip().endswith((":", "?", "="))
            if mark["key"]:
                yield mark.span(), ()
            elif choice:  # as in "edema: [ ] yes [x] no", where only the ticked word counts
                yield (mark.start(), choice.end()), _answer(choice[0].strip().lower()) if mark["yes"] else ()
            elif is_before and not (is_answer and mark[0].isalnum()) and mark[0] not in "+-–—−":
                yield mark.span(), (";",) if mark["yes"] else (";", "no")
            else:
                yield mark.span(), _answer("yes" if mark["yes"] else "no")


def _answer(word: str) -> tuple[str, ...]:
    return ":", word, ";"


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


VERSION = 1
BUILT_IN = Path(__file__).with_name("lexicon.yaml")
MAX_BYTES = 200_000
MAX_PHRASES = 100_000
SECTIONS = ("findings", "other_findings", "anatomy", "qualities", "sizes", "sides", "cues", "spellings")
OPEN_SECTIONS = ("other_findings", "anatomy", "spellings")  # where a user's file may bring in new names
SINGLE_WORDS = ("filler", "foreign")  # the cues that list words, and not phrases

Phrase = tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Meaning:
    """The names under which a phrase is listed, by section."""

    findings: frozenset[str] = frozenset()  # the other findings too
    anatomy: frozenset[str] = frozenset()
    qualities: frozenset[str] = frozenset()
    sizes: frozenset[str] = frozenset()
    sides: frozenset[str] = frozenset()
    cues: frozenset[str] = frozenset()


UNLISTED = Meaning()


class Term(NamedTuple):
    """A listed phrase or an unlisted word, at its offsets in the text."""

    meaning: Meaning
    start: int
    end: int


class ListedPhrase(NamedTuple):
    section: str
    name: str
    phrase: Phrase

    @property
    def is_foreign(self) -> bool:
        return (self.section, self.name) == ("cues", "foreign")


@dataclass(frozen=True, eq=False, repr=False)
class Lexicon:
    fingerprint: str
    meanings: Mapping[Phrase, Meaning]
    prefixes: frozenset[Phrase]
    spellings: Mapping[str, str]  # a filler is spelt ""
    words: frozenset[str]  # of all its English phrases
    foreign: frozenset[str]  # common words of other languages

    def scan(self, text: str) -> list[Term]:
        """Cuts a text into terms from left to right, taking the longest phrase each time."""
        kept = [token for token in tokens(text) if self.spellings.get(token.word) != ""]
        words = tuple(self.spellings.get(token.word, token.word) for token in kept)
        terms = []
        first = 0
        while first < len(words):
            meaning, last = UNLISTED, first
            for reach in range(first, len(words)):
                phrase = words[first : reach + 1]
                if phrase in self.meanings:
                    meaning, last = self.meanings[phrase], reach
                if phrase not in self.prefixes:
                    break
            terms.append(Term(meaning, kept[first].start, kept[last].end))
            first = last + 1
        return terms


def load_lexicon(extra: Path | None = None) -> Lexicon:
    """Returns the built-in lexicon with the phrases of `extra` added. For a phrase in both, `extra` wins."""
    if extra is None:
        return _compile(None, b"")
    try:
        with Path(extra).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{extra}: can't read the lexicon ({error.strerror}). Give the path of a YAML file.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{extra}: a lexicon may have at most {MAX_BYTES:,} bytes. List only your additions.")
    return _compile(extra, content)


@lru_cache(maxsize=8)
def _compile(extra: Path | None, content: bytes) -> Lexicon:
    layers = [_built_in()]
    if extra is not None:
        layers.append(_entries(extra, content, extends=layers[0]))
    spellings: dict[str, str] = {}
    for layer in layers:
        spellings |= {phrase[0]: name for section, name, phrase in layer if section == "spellings"}
        spellings |= {phrase[0]: "" for section, name, phrase in layer if (section, name) == ("cues", "filler")}
    meanings: dict[Phrase, Meaning] = {}
    for layer in layers:
        meanings |= _meanings(layer, spellings)
    prefixes = frozenset(phrase[:length] for phrase in meanings for length in range(1, len(phrase)))
    words = frozenset(spellings).union(*meanings)
    foreign = frozenset(entry.phrase[0] for layer in layers for entry in layer if entry.is_foreign)
    fingerprint = digest([sorted(set(layer)) for layer in layers if layer])
    return Lexicon(fingerprint, meanings, prefixes, spellings, words, foreign)


@lru_cache(maxsize=1)
def _built_in() -> list[ListedPhrase]:
    return _entries(BUILT_IN, BUILT_IN.read_bytes(), extends=[])


def _meanings(entries: list[ListedPhrase], spellings: Mapping[str, str]) -> dict[Phrase, Meaning]:
    meanings: dict[Phrase, Meaning] = {}
    for entry in entries:
        phrase = tuple(filter(None, (spellings.get(word, word) for word in entry.phrase)))  # without the fillers
        if phrase and entry.section != "spellings" and not entry.is_foreign:
            field = entry.section.removeprefix("other_")
            meaning = meanings.get(phrase, UNLISTED)
            meanings[phrase] = replace(meaning, **{field: getattr(meaning, field) | {entry.name}})
    return meanings


class _Loader(yaml.BaseLoader):
    """Reads every value as text, since YAML's `no` is False, and refuses a repeated key, which would hide the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        unseen = set(mapping)
        for key, _ in node.value:
            if key.value not in unseen:
                raise ValueError(f"line {key.start_mark.line + 1} repeats {key.value!r}. Join the two")
            unseen.remove(key.value)
        return mapping


def _entries(path: Path, content: bytes, extends: list[ListedPhrase]) -> list[ListedPhrase]:
    entries: list[ListedPhrase] = []
    try:
        for section, name, patterns in _lists(yaml.load(content, _Loader), extends):
            for pattern in patterns:
                entries += [ListedPhrase(section, name, phrase) for phrase in _phrases(section, name, pattern)]
                if len(entries) > MAX_PHRASES:
                    raise ValueError(f"it stands for more than {MAX_PHRASES:,} phrases. Give it fewer choices")
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InputError(f"{path}: not valid YAML ({cause}). Correct it, and save it as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None
    return entries


def _lists(document: Any, extends: list[ListedPhrase]) -> Iterator[tuple[str, str, list[str]]]:
    if not isinstance(document, dict):
        raise ValueError("a lexicon has sections, such as `findings: {edema: [wet lungs]}`, and this has none")
    version = document.pop("version", str(VERSION))
    if version != str(VERSION):
        raise ValueError(f"this release reads lexicons of version {VERSION} only. Correct `version`, or upgrade")
    for heading, names in document.items():
        section = _known(_name(heading), SECTIONS, "section")
        if not names:
            continue
        if not isinstance(names, dict):
            raise ValueError(f"{section} must hold names, each with its phrases: `name: [phrase, phrase]`")
        for key, value in names.items():
            name = _name(key)
            if section == "spellings":
                name = _phrases(section, name, name)[0][0]
            elif extends and section not in OPEN_SECTIONS:
                _known(name, {entry.name for entry in extends if entry.section == section}, f"name in {section}")
            if not value:
                continue
            patterns = value if isinstance(value, list) else [value]
            if not all(isinstance(pattern, str) for pattern in patterns):
                raise ValueError(f"{section}.{name} must be a list of phrases. Put quotes round one that has a colon")
            yield section, name, patterns


def _phrases(section: str, name: str, pattern: str) -> list[Phrase]:
    try:
        phrases = spell_out(pattern)
        if (section == "spellings" or name in SINGLE_WORDS) and any(len(phrase) > 1 for phrase in phrases):
            raise ValueError("must be a single word")
        if section != "cues" and any("," in phrase or ";" in phrase for phrase in phrases):
            raise ValueError("looks like several phrases. Write them as [one, other]")
    except ValueError as error:
        raise ValueError(f"{pattern[:80]!r} in {section}.{name} {error}") from None
    return phrases


def _name(key: str) -> str:
    return "_".join(key.lower().replace("-", " ").split())


def _known(name: str, known: Collection[str], what: str) -> str:
    if name in known:
        return name
    nearest = difflib.get_close_matches(name, known, n=1)
    raise ValueError(f"{name!r} is not a {what}. Use {nearest[0] if nearest else 'one of ' + ', '.join(sorted(known))}")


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
        if not written[0].isalpha() or word == "xxxx":  # IU X-ray's mark for a removed word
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
