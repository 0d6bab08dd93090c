"""A draft's findings in the form of a reporting template, and back to its sentences alone.

Each line has the model's sentences on one part of the chest. Square brackets, which dictation systems take for fields
to fill in, mark what is left to the radiologist.
"""

import re
from collections.abc import Collection, Iterable

from glve_cedt.components.text.finding_names import HEART, PARTS, REGIONS, broadest, by_urgency, noun, place
from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.sentences import Sentence, sentences
from glve_cedt.components.text.wording import listed

OTHER = "Other"  # the only line that may be left out
# The lines in their order, each with the rarer findings that no region lists.
LINES = {
    "Lungs": ("bronchiectasis", "cavity", "lungs", "other_lung_disease", "tuberculosis", "volume_loss"),
    "Pleura": ("pleura",),
    HEART: (
        *("adenopathy", "aneurysm", "aorta", "heart", "hila", "lymph_nodes", "mediastinal_shift", "mediastinum"),
        *("pericardial_effusion", "pneumomediastinum", "trachea"),
    ),
    "Bones": ("bone_lesion", "bones", "dislocation"),
    "Devices": (),
    OTHER: (),
}
LINE_OF = {finding: line for line, findings in LINES.items() for finding in findings}
LINE_OF |= {finding: region.line for region in REGIONS for finding in region.findings}
LEFT_OPEN = "[Check for {}.]"  # the labeller reads it as neither a statement nor a denial
ONLY_DENIALS_RULE_OUT = "Only what the report denies is ruled out."  # every draft's limits open with it
MARK = re.compile(r"\[Check for [^\]]*\]")
HEADING = re.compile(rf"(?:{'|'.join(LINES)}):")


def findings_lines(text: str, decided: Collection[str]) -> list[str]:
    """`text` has the model's sentences, and `decided` the findings that they state or deny."""
    by_line: dict[str, list[str]] = {line: [] for line in LINES}
    for sentence in sentences(text):
        by_line[_line(sentence)].append(sentence.text)
    for line, parts in by_line.items():
        pertinent = [finding for region in REGIONS if region.line == line for finding in region.pertinent]
        if undecided := broadest(by_urgency(set(pertinent) - set(decided))):
            parts.append(LEFT_OPEN.format(listed(map(noun, undecided))))
    return [f"{line}: {' '.join(parts)}" for line, parts in by_line.items() if parts]


def sentences_alone(findings: str) -> str:
    """From a draft's lines, the text that `findings_lines` was given."""
    return " ".join(sentence.text for sentence in in_order(sentences(HEADING.sub("", MARK.sub("", findings)))))


def in_order(report: Iterable[Sentence]) -> list[Sentence]:
    """As most radiologists dictate: a sentence stands with the first of its findings, and statements come first."""

    def rank(sentence: Sentence) -> tuple[int, bool, int]:
        return min(map(place, _subjects(sentence))), not sentence.asserts, list(LINES).index(_line(sentence))

    return sorted(report, key=rank)


def fits_one_line(sentence: Sentence) -> bool:
    return len({LINE_OF.get(finding, OTHER) for finding in _subjects(sentence)}) == 1


def _subjects(sentence: Sentence) -> set[str]:
    """The labeller knows no site's own finding, whose sentence therefore has the subject "", and comes last."""
    return set(sentence.asserts or ruled_out(sentence.denies) - PARTS) or {""}


def _line(sentence: Sentence) -> str:
    return LINE_OF.get(min(sorted(_subjects(sentence)), key=place), OTHER)
