"""The grounded style: a report that states what the reader finds, and denies only what it can rule out.

Its sentences are fixed, so that each claim can be traced to a state. They give no side, size or comparison.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.truth import BROADER_FINDING
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, Assessment, with_state
from glve_cedt.components.text.sentences import RULED_OUT_BY
from glve_cedt.components.text.wording import listed
from glve_cedt.components.writer.editor.plain_sentences import PLAIN

CAVEAT = "Findings that are not mentioned have not been ruled out."


class Region(NamedTuple):
    """A part of the report. Findings of one group share a sentence: the first leads it, and the others follow."""

    groups: Sequence[Sequence[str]]
    pertinent: Sequence[str] = ()  # the findings whose absence a radiologist would mention
    denial: str = "There is no {}."


REGIONS = (
    Region([["cardiomegaly"]], ["cardiomegaly"], "The heart size is normal."),
    Region([["enlarged_cardiomediastinum"]], ["enlarged_cardiomediastinum"], "The mediastinum is not widened."),
    Region([["tortuous_aorta", "atherosclerosis"], ["hernia"]]),
    Region(
        [
            ["low_lung_volumes", "crowding"],
            ["hyperinflation", "flat_diaphragm", "emphysema"],
            ["raised_diaphragm"],
            ["edema", "vessels", "interstitial_markings"],
            ["lung_opacity", "infiltration", "consolidation", "atelectasis", "scarring"],
            ["pneumonia"],
            ["mass"],
            ["nodule"],
            ["lung_lesion"],
            ["granuloma", "calcification"],
        ],
        ["lung_opacity", "consolidation", "pneumonia", "edema", "lung_lesion"],
    ),
    Region(
        [["pleural_effusion", "blunted_angle", "pleural_other"], ["pneumothorax"]],
        ["pleural_effusion", "pneumothorax"],
        "No {} is seen.",
    ),
    Region(
        [["fracture", "deformity"], ["degenerative_change", "spinal_curvature", "osteopenia"]],
        ["fracture"],
        "No fracture is identified.",
    ),
    Region([["surgical_change"], ["support_devices"]]),
)
SENTENCES = PLAIN | {
    "calcification": "Calcifications are present.",
    "degenerative_change": "The spine shows degenerative changes.",
    "edema": "There are signs of pulmonary edema.",
    "emphysema": "The lungs show emphysematous changes.",
    "granuloma": "There is evidence of old granulomatous disease.",
    "infiltration": "There is a pulmonary infiltrate.",
    "low_lung_volumes": "Lung volumes are low.",
    "mass": "There is a pulmonary mass.",
    "nodule": "A pulmonary nodule is seen.",
    "pleural_effusion": "A pleural effusion is present.",
    "raised_diaphragm": "A hemidiaphragm is elevated.",
    "scarring": "There is pulmonary scarring.",
    "surgical_change": "Postsurgical changes are noted.",
}
# Where a finding's own name is not what a report calls it.
NOUNS = {
    "atherosclerosis": "atherosclerotic changes",
    "blunted_angle": "costophrenic blunting",
    "crowding": "bronchovascular crowding",
    "deformity": "bony deformity",
    "degenerative_change": "degenerative changes",
    "edema": "pulmonary edema",
    "emphysema": "emphysematous changes",
    "enlarged_cardiomediastinum": "mediastinal widening",
    "flat_diaphragm": "flattening of the diaphragm",
    "infiltration": "infiltrate",
    "interstitial_markings": "increased interstitial markings",
    "lung_lesion": "lung lesion",
    "lung_opacity": "airspace opacity",
    "pleural_other": "pleural thickening",
    "raised_diaphragm": "diaphragmatic elevation",
    "surgical_change": "postsurgical changes",
    "tortuous_aorta": "aortic tortuosity",
    "vessels": "vascular prominence",
}
# What a denial rules out besides its own finding. All of that must be absent too.
ALSO_DENIES = {"lung_opacity": RULED_OUT_BY["lung_opacity"], "enlarged_cardiomediastinum": {"cardiomegaly"}}
# Nor is a finding denied beside one of these, with which the denial would read as a contradiction.
AT_ODDS_WITH = {"pleural_effusion": {"blunted_angle"}, "edema": {"vessels"}, "lung_lesion": {"granuloma"}}


def grounded_report(assessment: Assessment) -> str:
    present = set(with_state(assessment, PRESENT))
    # "A nodule" makes "a lung lesion" needless.
    present -= {BROADER_FINDING[kind] for kind in present & BROADER_FINDING.keys()}
    deniable = _deniable(assessment, present)
    sentences: list[str] = []
    for region in REGIONS:
        sentences += _statements(region.groups, present)
        if denied := _broadest([finding for finding in region.pertinent if finding in deniable]):
            sentences.append(region.denial.format(listed(map(noun, denied), "or")))
    placed = {finding for region in REGIONS for group in region.groups for finding in group}
    sentences += _statements([[finding] for finding in sorted(present - placed)], present)
    undecided = with_state(assessment, INDETERMINATE)
    if open_questions := _broadest([name for region in REGIONS for name in region.pertinent if name in undecided]):
        sentences.append(f"Evaluation for {listed(map(noun, open_questions), 'or')} is inconclusive.")
    sentences.append(CAVEAT)
    if unassessed := with_state(assessment, NOT_ASSESSED):
        sentences.append(f"Not assessed: {listed(sorted(map(noun, unassessed)))}.")
    return " ".join(sentences)


def noun(finding: str) -> str:
    return NOUNS.get(finding, finding.replace("_", " "))


def _deniable(assessment: Assessment, present: set[str]) -> set[str]:
    absent = set(with_state(assessment, ABSENT))

    def is_sound(finding: str) -> bool:
        kinds = {kind for kind, broad in BROADER_FINDING.items() if broad == finding and kind in assessment}
        needed = ALSO_DENIES.get(finding, set()) | (kinds if finding == "lung_lesion" else set())
        return needed <= absent and present.isdisjoint(kinds | AT_ODDS_WITH.get(finding, set()))

    return set(filter(is_sound, absent))


def _broadest(findings: Sequence[str]) -> list[str]:
    """If `lung_opacity` is among the findings, leave out the narrower findings that it covers."""
    covered = ALSO_DENIES["lung_opacity"] if "lung_opacity" in findings else ()
    return [finding for finding in findings if finding not in covered]


def _statements(groups: Sequence[Sequence[str]], present: Collection[str]) -> Iterator[str]:
    for group in groups:
        if found := [finding for finding in group if finding in present]:
            lead = SENTENCES[found[0]]
            yield f"{lead.removesuffix('.')}, with {listed(map(noun, found[1:]))}." if found[1:] else lead
