"""A report's sentences, and which of them may stand in a report of given findings."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from glve_cedt.components.text.labeller.labels import asserted, denied
from glve_cedt.components.text.protocols import words

BREAK = re.compile(r"(?<=\.)\s+")
# The mark of a removed word, and words that point to another sentence or to an earlier study.
UNFOUNDED = re.compile(
    r"\b(xxxx|again|stable|unchanged|prior|previous\w*|interval|compar\w+|persist\w+|redemonstrat\w+|remains?|new"
    r"|improv\w+|worsen\w+|resol\w+|since|similar|these|this)\b",
    re.IGNORECASE,
)
ACUTE = {"atelectasis", "consolidation", "edema", "lung_opacity", "pneumonia"}
# Calling a key normal or absent also denies these findings. The labeller itself treats them as unrelated subjects.
RULED_OUT_BY = {
    "lungs": {*ACUTE, "interstitial_markings", "lung_lesion"},
    "chest": {"consolidation", "edema", "lung_opacity", "pleural_effusion", "pneumonia", "pneumothorax"},
    "pleura": {"blunted_angle", "pleural_effusion", "pleural_other", "pneumothorax"},
    "enlarged_cardiomediastinum": {"cardiomegaly", "mediastinum"},
    "cardiomegaly": {"heart"},
    "lung_opacity": {"consolidation", "pneumonia"},
    "vessels": {"edema"},
    "aorta": {"aneurysm", "atherosclerosis", "tortuous_aorta"},
    "diaphragm": {"flat_diaphragm", "raised_diaphragm"},
    "abdomen": {"free_air"},
    "soft_tissues": {"subcutaneous_air"},
    "bones": {"bone_lesion", "dislocation", "fracture"},
}


class Sentence(NamedTuple):
    text: str
    words: tuple[str, ...]
    asserts: frozenset[str]
    denies: frozenset[str]

    def fits(self, findings: Collection[str]) -> bool:
        """Whether it says something, agrees with `findings`, states no other finding, and has no UNFOUNDED word."""
        contradicts = not ruled_out(self.denies).isdisjoint(findings)
        says_something = bool(self.asserts or self.denies)
        return says_something and self.asserts <= set(findings) and not contradicts and not UNFOUNDED.search(self.text)


def ruled_out(normal: Iterable[str]) -> set[str]:
    """Returns the `normal` subjects, and the findings that are denied by calling them normal or absent."""
    return {finding for subject in normal for finding in (subject, *RULED_OUT_BY.get(subject, ()))}


def sentences(report: str) -> list[Sentence]:
    return [_sentence(text) for text in BREAK.split(report.strip()) if text]


def repeats_itself(report: Sequence[Sentence]) -> bool:
    """Whether the report has a sentence whose subjects are all mentioned by other sentences too."""
    once: set[str] = set()
    again: set[str] = set()
    for sentence in report:
        subjects = sentence.asserts | sentence.denies
        again |= once & subjects
        once |= subjects
    return any(sentence.asserts <= again and sentence.denies <= again for sentence in report)


@lru_cache(maxsize=8_192)
def _sentence(text: str) -> Sentence:
    return Sentence(text, tuple(words(text)), asserted(text), denied(text))
