"""The sentences of a site's reports that say no more than a reader's states can: no size, side, place or history.

The writer learns the grounded style from them, each with its prompt, and the editor lets no other sentence into it.
"""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.text.finding_names import PARTS
from glve_cedt.components.text.labeller.anatomy import WHOLE
from glve_cedt.components.text.labeller.labels import ENLARGEMENTS, states
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.text.labeller.scope import State
from glve_cedt.components.text.sentences import UNFOUNDED, Certainty, Sentence, qualified, sentences
from glve_cedt.components.text.tokeniser import detokenise, tokenise
from glve_cedt.components.writer.model import Prompt
from glve_cedt.components.writer.statements import denied_by

MIN_PATIENTS = 3  # a model stores a sentence or phrase only if the reports of this many patients have it
ZONES = "upper|lower|middle|mid|apical|basal|basilar|perihilar|retrocardiac"
PLACE = re.compile(
    rf" (in|at|within|of|over) (the|both) (left |right )?(({ZONES}) (lung|lobe|zone)s?( zones?| fields?)?"
    r"|(lung )?(bases?|apex|apices)|lingula|midlung)\b"
)
# Besides sizes and sides, these are taken out of a sentence, which is true without them.
NEEDLESS = re.compile(
    rf"\b(({ZONES})(?! limit| normal)|ascending|descending|stable|unchanged|persistent|again|otherwise"
    r"|specifically|additionally|also|somewhat|very|relatively|scattered|diffuse|multiple|several|few|multilevel"
    r"|round|rounded|patchy|streaky|linear|bandlike)\b,? "
)
# With one of these, a sentence says more than any state does.
TOO_SPECIFIC = re.compile(
    rf"\d|\b({ZONES}|lobes?|views?|radiographs?|exam\w*|old|healed|remote|chronic|additional|other|throughout"
    r"|eventration|bull\w+|plaques?|osteophytes?|failure|chf|copd|tumou?r|carcinoma|metasta\w+)\b",
    re.IGNORECASE,
)
# Radiologists name the kind or the site of these, which the reader doesn't know: a pacemaker, a rib, a lymph node.
FIXED_ONLY = frozenset(
    {"bone_lesion", "deformity", "foreign_body", "fracture", "spinal_curvature", "support_devices", "surgical_change"}
)

Passage = tuple[Prompt, str]
CERTAINTY_SHARES = (0.45, 0.15, 0.15, 0.25)  # in the order of Certainty. Most of what a reader states is possible.
# Of the sentences for one claim, each is drawn in proportion to its length to this power. Drawn by frequency alone,
# the decoder's likeliest wording is the clipped one, "Possible opacities.", since full sentences vary more.
FULLER_WORDING = 3


def site_sentences(patients: Sequence[Sequence[str]], min_count: int) -> list[str]:
    """From each patient's reports, the cleaned sentences that enough patients share, the commonest first."""
    counts = Counter(
        text for reports in patients for text in dict.fromkeys(text for report in reports for text in cleaned(report))
    )
    shared = [text for text, count in counts.most_common() if count >= max(MIN_PATIENTS, min_count)]
    return [text for text in shared if _says_only_states(sentences(text)[0])]


def cleaned(report: str) -> list[str]:
    """The report's sentences as the tokeniser restores them, without sizes, sides and places."""
    return [_cleaned(text) for text in re.split(r"(?<=\.)\s+", detokenise(tokenise(report)))]


def has_own_wording(findings: frozenset[str]) -> bool:
    is_bare_calcification = "calcification" in findings and "granuloma" not in findings
    return FIXED_ONLY.isdisjoint(findings) and not is_bare_calcification


@lru_cache(maxsize=65_536)
def _cleaned(sentence: str) -> str:
    text = PLACE.sub("", sentence.lower())
    for term in reversed(load_lexicon().scan(text)):
        is_predicate = text[term.end :].startswith(".")  # as in "the heart is large"
        if (term.meaning.sizes or term.meaning.sides) and not is_predicate:
            text = text[: term.start] + text[term.end :]
    text = NEEDLESS.sub("", " ".join(text.split())).replace("the hemidiaphragm", "a hemidiaphragm")
    text = re.sub(r"\ban? (?=(\w))", lambda article: "an " if article[1] in "aeiou" else "a ", text)
    return detokenise(tokenise(text))


def _says_only_states(sentence: Sentence) -> bool:
    """It either denies or states, and a statement can take a hedge that reaches all of its findings."""
    text, terms = sentence.text, load_lexicon().scan(sentence.text)
    if bool(sentence.asserts) == bool(sentence.denies) or UNFOUNDED.search(text) or TOO_SPECIFIC.search(text):
        return False
    if any(term.meaning.sides or "lung_zone" in term.meaning.cues for term in terms):
        return False
    if any("normal" in term.meaning.qualities for term in terms):  # the labeller must have seen all that is normal
        parts = {ENLARGEMENTS.get(part, part) for term in terms for part in term.meaning.anatomy}
        return bool(sentence.denies) and parts - {WHOLE} <= sentence.denies
    if sentence.denies:
        return True
    if any(term.meaning.sizes and not term.meaning.qualities for term in terms):
        return False
    hedged = states(qualified(text, Certainty.POSSIBLE) or "")
    is_flat = set(states(text).values()) == {State.PRESENT}
    return is_flat and has_own_wording(sentence.asserts) and hedged == dict.fromkeys(sentence.asserts, State.UNCERTAIN)


def deniable_findings(site_sentences: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({name for text in site_sentences for name in denied_by(sentences(text)[0])} - PARTS))


class Passages:
    """Radiologists seldom hedge, so each statement is given a certainty at random."""

    def __init__(self, training: Sequence[Study], site_sentences: Sequence[str], findings: Sequence[str]) -> None:
        usable = {text: sentences(text)[0] for text in site_sentences}
        usable = {text: sentence for text, sentence in usable.items() if sentence.asserts <= set(findings)}
        self.by_study = {
            study.id: [usable[text] for text in cleaned(study.report) if text in usable] for study in training
        }
        by_claim: dict[object, list[Sentence]] = {}  # each sentence as often as the reports have it
        for sentence in (sentence for of_study in self.by_study.values() for sentence in of_study):
            if sentence.asserts or len(denied_by(sentence) - PARTS) == 1:
                by_claim.setdefault((sentence.asserts, frozenset(denied_by(sentence) - PARTS)), []).append(sentence)
        self.by_claim = list(by_claim.values())

    def of(self, study: Study, epoch: int) -> list[Passage]:
        """One of the study's own sentences, and one of any study's. Where there is none, the passage is empty.

        For the second, all statements and single denials are equally likely, so that rare ones are learned too.
        """
        random = np.random.default_rng([zlib.crc32(study.id.encode()), epoch])
        borrowed = self.by_claim[random.integers(len(self.by_claim))] if self.by_claim else []
        return [_passage(self.by_study[study.id] or borrowed, random), _passage(borrowed, random)]


def _passage(choices: list[Sentence], random: np.random.Generator) -> Passage:
    if not choices:
        return Prompt(), ""
    weights = np.array([len(sentence.words) for sentence in choices]) ** FULLER_WORDING
    sentence = choices[random.choice(len(choices), p=weights / weights.sum())]
    if sentence.denies:
        return Prompt(denied=frozenset(denied_by(sentence)), certainty=Certainty.CERTAIN), sentence.text
    level = Certainty(random.choice(len(Certainty), p=CERTAINTY_SHARES))
    return Prompt(sentence.asserts, certainty=level), qualified(sentence.text, level) or ""
