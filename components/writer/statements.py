"""What a report must state, how surely, and what it may deny. The two styles differ only in this.

Each finding that a reader can learn has a fixed sentence, with no side or size, which can replace the decoder's.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from glve_cedt.components.data.records import ABSENT, PRESENT
from glve_cedt.components.data.truth import BROADER_FINDING
from glve_cedt.components.reader.assessment import NOT_ASSESSED, POSSIBLE, STATED, Assessment, with_state
from glve_cedt.components.text.finding_names import LUNGS, PARTS, PERTINENT, REGIONS, broadest, noun, place
from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.sentences import Certainty, Sentence, certainty_of, qualified, sentences
from glve_cedt.components.text.wording import listed

PLAIN = {
    "abdomen": "The upper abdomen is abnormal.",
    "adenopathy": "There is adenopathy.",
    "aneurysm": "There is an aneurysm.",
    "aorta": "The aorta is abnormal.",
    "atelectasis": "There is atelectasis.",
    "atherosclerosis": "There are atherosclerotic changes of the aorta.",
    "blunted_angle": "There is blunting of a costophrenic angle.",
    "bone_lesion": "There is a bone lesion.",
    "bones": "The bones are abnormal.",
    "bronchiectasis": "There is bronchiectasis.",
    "calcification": "There are calcifications.",
    "cardiomegaly": "The heart is enlarged.",
    "cavity": "There is a cavity in the lung.",
    "consolidation": "There is consolidation.",
    "crowding": "There is bronchovascular crowding.",
    "deformity": "There is a bony deformity.",
    "degenerative_change": "There are degenerative changes of the spine.",
    "diaphragm": "The diaphragm is abnormal.",
    "dislocation": "There is a dislocation.",
    "edema": "There is pulmonary edema.",
    "emphysema": "There are emphysematous changes.",
    "enlarged_cardiomediastinum": "The mediastinum is widened.",
    "flat_diaphragm": "There is flattening of the diaphragm.",
    "foreign_body": "There is a foreign body.",
    "fracture": "There is a fracture.",
    "free_air": "There is free intraperitoneal air.",
    "granuloma": "There is a granuloma.",
    "heart": "The heart is abnormal.",
    "hernia": "There is a hernia.",
    "hila": "The hila are abnormal.",
    "hyperinflation": "The lungs are hyperexpanded.",
    "infiltration": "There is a pulmonary infiltrate.",
    "interstitial_markings": "There are increased interstitial markings.",
    "low_lung_volumes": "There are low lung volumes.",
    "lung_lesion": "There is a pulmonary nodule or mass.",
    "lung_opacity": "There is a pulmonary opacity.",
    "lungs": "The lungs are abnormal.",
    "lymph_nodes": "The lymph nodes are abnormal.",
    "mass": "There is a pulmonary mass.",
    "mediastinal_shift": "There is mediastinal shift.",
    "mediastinum": "The mediastinum is abnormal.",
    "nodule": "There is a pulmonary nodule.",
    "osteopenia": "There is osteopenia.",
    "other_lung_disease": "There are signs of another lung condition, such as sarcoidosis.",
    "pericardial_effusion": "There is a pericardial effusion.",
    "pleura": "The pleura is abnormal.",
    "pleural_effusion": "There is a pleural effusion.",
    "pleural_other": "There is pleural thickening.",
    "pneumomediastinum": "There is pneumomediastinum.",
    "pneumonia": "There is pneumonia.",
    "pneumothorax": "There is a pneumothorax.",
    "raised_diaphragm": "There is elevation of a hemidiaphragm.",
    "scarring": "There is pulmonary scarring.",
    "soft_tissues": "The soft tissues are abnormal.",
    "spinal_curvature": "There is curvature of the spine.",
    "subcutaneous_air": "There is subcutaneous emphysema.",
    "support_devices": "There is a support device.",
    "surgical_change": "There are postsurgical changes.",
    "thyroid": "The thyroid is abnormal.",
    "tortuous_aorta": "The aorta is tortuous.",
    "trachea": "The trachea is abnormal.",
    "tuberculosis": "There are signs of tuberculosis.",
    "vessels": "The pulmonary vasculature is prominent.",
    "volume_loss": "There is volume loss.",
}


KIND_WORDS = {
    "nodule": re.compile("nodul", re.I),
    "mass": re.compile("mass", re.I),
    "infiltration": re.compile("infiltrat", re.I),
}
INFLATION = re.compile("inflat|expan|aerat|volume", re.I)  # the labeller reads "well expanded" only as normal lungs


@dataclass(frozen=True)
class Claims:
    statements: frozenset[tuple[str, Certainty]] = frozenset()
    deniable: frozenset[str] | None = None  # None lets a report deny whatever it doesn't state
    known_kinds: frozenset[str] = frozenset()  # those of KIND_WORDS that the reader assesses

    @classmethod
    def grounded(cls, assessment: Assessment) -> "Claims":
        """Each finding as surely as its probability allows, and a denial of just what is absent."""
        stated = {finding: certainty(assessment, finding) for finding in with_state(assessment, *STATED)}
        for kind in stated.keys() & BROADER_FINDING.keys():  # "a nodule" makes an equally sure "lung lesion" needless
            if stated.get(BROADER_FINDING[kind], Certainty.POSSIBLE) <= stated[kind]:
                stated.pop(BROADER_FINDING[kind], None)
        kinds = (BROADER_FINDING.keys() & assessment.keys()) - set(with_state(assessment, NOT_ASSESSED))
        return cls(frozenset(stated.items()), frozenset(with_state(assessment, ABSENT)), frozenset(kinds))

    @classmethod
    def conventional(cls, assessment: Assessment, above_threshold: Collection[str]) -> "Claims":
        """The findings above the style's own threshold, flatly. It adds any others that are present or possible."""
        stated = dict.fromkeys(broadened(with_state(assessment, POSSIBLE)), Certainty.POSSIBLE)
        stated |= dict.fromkeys(broadened([*above_threshold, *with_state(assessment, PRESENT)]), Certainty.CERTAIN)
        return cls(frozenset(stated.items()))

    @cached_property
    def stated(self) -> dict[str, Certainty]:
        """In the order of the report."""
        return dict(sorted(self.statements, key=lambda statement: (place(statement[0]), statement[0])))

    @cached_property
    def required(self) -> frozenset[str]:
        """The findings that the report must name: the stated and the absent ones. "No lung lesion" covers its kinds."""
        return frozenset(self.stated) | (self.deniable or frozenset()).difference(BROADER_FINDING)

    def stated_by(self, sentence: Sentence) -> set[str]:
        """The labeller takes a nodule for any lung lesion. Where the reader tells them apart, so does this."""
        kinds = {kind for kind in self.known_kinds if BROADER_FINDING[kind] in sentence.asserts}
        kinds = {kind for kind in kinds if KIND_WORDS[kind].search(sentence.text)}
        return kinds | (sentence.asserts - broadened(kinds))

    def supports(self, sentence: Sentence, level: Certainty) -> bool:
        """Whether all that the sentence states has just this certainty, and all that it denies may be denied."""
        if any(self.stated.get(finding) != level for finding in self.stated_by(sentence)):
            return False
        denied, stated = denied_by(sentence), broadened(self.stated)
        if self.deniable is None:
            return stated.isdisjoint(denied)
        if "lungs" in denied and not stated.isdisjoint(LUNGS.findings):
            return False
        return stated.isdisjoint(denied) and denied - PARTS <= self.deniable

    def fixed_sentences(self, findings: Collection[str]) -> list[Sentence]:
        """For those of the `required` findings that no other sentence names."""
        texts = [fixed_statement(finding, level) for finding, level in self.stated.items() if finding in findings]
        for region in REGIONS:
            if denied := broadest([name for name in region.pertinent if name in findings and name not in self.stated]):
                texts.append(region.denial.format(listed(map(noun, denied), "or")))
        texts += [f"No {noun(name)}." for name in sorted(set(findings).difference(self.stated, PERTINENT))]
        return [sentences(text)[0] for text in texts]


def certainty(assessment: Assessment, finding: str) -> Certainty:
    """A finding whose `present` band is withheld is only possible, whatever its probability."""
    assessed = assessment[finding]
    return certainty_of(assessed["probability"] or 0) if assessed["state"] == PRESENT else Certainty.POSSIBLE


def fixed_statement(finding: str, level: Certainty) -> str:
    text = qualified(PLAIN.get(finding, f"There is {noun(finding)}."), level)
    assert text, finding
    return text


def denied_by(sentence: Sentence) -> set[str]:
    denied = ruled_out(sentence.denies)
    if "lungs" in denied and INFLATION.search(sentence.text):
        denied |= {"hyperinflation", "low_lung_volumes"}
    return denied


def broadened(findings: Iterable[str]) -> set[str]:
    """By the names that the labeller has for them."""
    return {BROADER_FINDING.get(finding, finding) for finding in findings}
