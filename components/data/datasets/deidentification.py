"""Taking patients' names, ids and dates of birth out of a report, and no other word."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import combinations, pairwise, product

from glve_cedt.components.data.cells import id_key, iso_date, patient_id
from glve_cedt.components.data.images.dicom_headers import Header
from glve_cedt.components.data.records import Study
from glve_cedt.components.text.labeller.lexicon import load_lexicon, singular
from glve_cedt.components.text.tokeniser import DATE, REMOVED

MIN_ID_CHARACTERS = 4  # a shorter number in a report is more likely a size
WORD = re.compile(r"[^\W\d_]+")
WITHIN_A_NAME = re.compile(r"[,^'’-]?\s*")  # and a full stop, after an initial or a title
WITH_AN_INITIAL = re.compile(r"[,^-]? ?(?:[A-Z]\.? )?")
MAX_PARTS = 8  # of a name
ANY_TITLE = "(title)"
TITLES = frozenset({"mr", "mrs", "ms", "miss", "mx", "master"})
SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "æ": "ae"})
UNDECOMPOSED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i"})
# Names that are also ordinary words in a report. The words of the labeller's lexicon count as such too.
ORDINARY = re.compile(
    "he|she|we|do|on|by|up|per|all|am|cm|mm|pm|long|short|young|white|black|gr[ae]y|brown|green|light|best|good|fair"
    "|day|will|marks?|ward|case|little|strong|close|cross|self|bell|cage|rod|pin|ring|band|post|head|hand|early"
    "|patient|test|male|female|baby|boy|girl|unknown",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Identity:
    """A patient's details as headers and tables write them, such as `SMITH^JOHN A`, `Smith, John` or `John Smith`."""

    names: Sequence[str] = ()
    ids: Sequence[str] = ()
    birth_dates: Sequence[str] = ()

    @classmethod
    def in_header(cls, header: Header) -> "Identity":
        return cls(header.names, (header.patient,), (header.birth_date,))

    def joined(self, other: "Identity") -> "Identity":
        return Identity(
            _distinct(*self.names, *other.names),
            _distinct(*self.ids, *other.ids),
            _distinct(*self.birth_dates, *other.birth_dates),
        )

    def removed_from(self, text: str) -> str:
        for id in self.ids:
            if len(patient_id(id)) >= MIN_ID_CHARACTERS and any(map(str.isdigit, id)):
                text = re.sub(rf"(?<!\w)0*{re.escape(patient_id(id))}(?!\w)", REMOVED, text, flags=re.IGNORECASE)
        births = {day for cell in self.birth_dates if cell for day in _days(cell)}
        if births:
            text = DATE.sub(lambda date: date[0] if births.isdisjoint(_days(date[0])) else REMOVED, text)
        return self._without_names(unicodedata.normalize("NFC", text)) if text and any(self.names) else text

    @cached_property
    def _parts(self) -> frozenset[str]:
        """Each word of the names in each of its spellings. O'Brien is also OBrien."""
        written = unicodedata.normalize("NFC", " ".join(self.names))
        words = {*WORD.findall(written), *WORD.findall(re.sub("['’-]", "", written))}
        return frozenset(spelling for word in words for spelling in _spellings(word)) - TITLES

    def _without_names(self, text: str) -> str:
        unspaced = sorted(part for part in self._parts if unicodedata.east_asian_width(part[0]) == "W")
        if unspaced:  # Chinese, Japanese and Korean names need no spaces around them
            text = re.sub(rf"(?:(?:{'|'.join(unspaced)}) ?)+", f"{REMOVED} ", text)
        for run in reversed(list(self._runs(text))):
            if self._is_the_name(run, text):
                text = text[: run[0].start()] + REMOVED + text[run[-1].end() :]
        return text

    def _runs(self, text: str) -> Iterator[list[re.Match[str]]]:
        """Yield each run of adjacent words that are titles, parts of the name or initials."""
        run: list[re.Match[str]] = []
        for word in WORD.finditer(text):
            belongs = self._is_part(word[0]) or word[0].lower() in TITLES or self._is_initial(word, text)
            if run and not (belongs and _are_adjacent(run[-1], word, text)):
                yield run
                run = []
            if belongs:
                run.append(word)
        if run:
            yield run

    def _is_part(self, word: str) -> bool:
        return len(word) > 1 and not self._parts.isdisjoint(_spellings(word))

    def _is_initial(self, word: re.Match[str], text: str) -> bool:
        """The "A" of "A small effusion" is not an initial, whatever the patient is called."""
        if len(word[0]) > 1 or not word[0].isupper():
            return False
        is_marked = text[word.end() : word.end() + 1] in (".", "'", "’")
        return is_marked or (word[0].lower() in self._parts and word[0] not in "AI")

    def _is_the_name(self, run: Sequence[re.Match[str]], text: str) -> bool:
        """A name that is also an ordinary word, such as Small, counts only with a second part, a title or a capital."""
        parts = [word for word in run if self._is_part(word[0])]
        if not parts:
            return False
        if not all(_is_ordinary(word[0]) for word in parts):
            return True
        has_title = run[0][0].lower() in TITLES
        in_mid_sentence = re.search(r"[a-z] $", text[max(parts[0].start() - 2, 0) : parts[0].start()])
        is_capitalised = parts[0][0].istitle() and (len(run) > 1 or bool(in_mid_sentence))
        return has_title or is_capitalised or len({word[0].lower() for word in parts}) > 1


class KnownPatients:
    """The identities of all of a source's patients, from its rows and headers."""

    def __init__(self, known: Iterable[tuple[str, Identity]]) -> None:
        """`known` holds pairs of a patient's id, as their studies have it, and an identity."""
        self.identities: dict[str, Identity] = {}
        self.pairs: set[frozenset[str]] = set()  # of words that make a name, or a title and a name
        for patient, identity in known:
            self.identities[id_key(patient)] = self.identities.get(id_key(patient), Identity()).joined(identity)
            for name in identity.names:
                self.pairs.update(_pairs_in(name))

    def removed_from_study(self, study: Study) -> Study:
        cleaned = partial(self.removed_from, patient=study.patient)
        return replace(
            study,
            report=cleaned(study.report),
            impression=cleaned(study.impression),
            indication=cleaned(study.indication),
        )

    def removed_from(self, text: str, patient: str) -> str:
        """Another patient's name is removed only as two capitalised words: someone may be called Kerley or Base."""
        text = self.identities.get(id_key(patient), Identity()).removed_from(text)
        if not self.pairs:
            return text
        words = [word for word in WORD.finditer(text) if len(word[0]) > 1]
        named = {word.span() for pair in pairwise(words) if self._are_a_name(*pair, text) for word in pair}
        for start, end in sorted(named, reverse=True):
            text = text[:start] + REMOVED + text[end:]
        return text

    def _are_a_name(self, first: re.Match[str], second: re.Match[str], text: str) -> bool:
        if not (first[0][0].isupper() and second[0][0].isupper()):
            return False
        is_title = first[0].lower() in TITLES
        between = text[first.end() : second.start()].removeprefix("." if is_title else "")
        spellings = product([ANY_TITLE] if is_title else _spellings(first[0]), _spellings(second[0]))
        if self.pairs.isdisjoint(map(frozenset, spellings)):
            return False
        is_prose = _is_ordinary(first[0]) and _is_ordinary(second[0])
        return not is_prose and bool(WITH_AN_INITIAL.fullmatch(between))


@lru_cache(maxsize=1024)
def _pairs_in(name: str) -> set[frozenset[str]]:
    parts = [_spellings(word) for word in WORD.findall(name)[:MAX_PARTS] if len(word) > 1] + [frozenset({ANY_TITLE})]
    return {frozenset(pair) for first, second in combinations(parts, 2) for pair in product(first, second)}


def _distinct(*cells: str) -> tuple[str, ...]:
    return tuple(filter(None, dict.fromkeys(cells)))


def _are_adjacent(first: re.Match[str], second: re.Match[str], text: str) -> bool:
    between = text[first.end() : second.start()]
    is_abbreviation = len(first[0]) == 1 or first[0].lower() in TITLES
    return bool(WITHIN_A_NAME.fullmatch(between.removeprefix(".") if is_abbreviation else between))


def _is_ordinary(word: str) -> bool:
    return bool(ORDINARY.fullmatch(word)) or singular(word) in load_lexicon().words


@lru_cache(maxsize=65_536)
def _spellings(word: str) -> frozenset[str]:
    """Müller is also Mueller and Muller."""
    folded = word.casefold()
    decomposed = (unicodedata.normalize("NFD", folded.translate(table)) for table in (SPELT_OUT, UNDECOMPOSED))
    plain = ("".join(letter for letter in form if not unicodedata.combining(letter)) for form in decomposed)
    return frozenset(unicodedata.normalize("NFC", form) for form in plain)


def _days(date: str) -> set[str]:
    """The days that a date may mean, without their century: a report may leave that out."""
    return {iso_date(date, day_first)[2:] for day_first in (False, True)} - {""}
