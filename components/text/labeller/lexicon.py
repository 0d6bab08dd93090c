"""The labeller's vocabulary: lexicon.yaml, extended by a user's file of the same form."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from glve_cedt.components.text.labeller.phrases import spell_out, tokens
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest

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
