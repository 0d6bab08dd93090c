"""The account of one study. The terminal, the try-it page, what that page copies, and notebooks all give this one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from glve_cedt.components.data.records import ABSENT, PRESENT, UNCERTAIN
from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.inference.prediction import GROUNDED
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, POSSIBLE
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.text.finding_names import by_urgency, noun
from glve_cedt.components.text.sentences import KEY
from glve_cedt.components.text.wording import capitalised, listed

RESEARCH = "For research only: not a medical device."
SYNTHETIC = "Synthetic model: its reports on real images mean nothing."
GROUPS = {
    PRESENT: ("Present", "The report states these as probably there."),
    POSSIBLE: ("Possible", "The report states these with a hedge. They may well not be there."),
    ABSENT: ("Ruled out", "The report denies these. A small share of true findings still ends up here."),
    INDETERMINATE: ("Undecided", "The report neither states nor denies these, so they are not excluded."),
    NOT_ASSESSED: ("Not assessed", "The model can't tell these from this study, nor anything that is not listed."),
}
WHY_WITHHELD = {
    POSSIBLE: "no probability: the model was too often wrong when it was surer of this finding",
    INDETERMINATE: "no probability: the model suspects it, but was too often wrong about this finding to state it",
}
NOT_VERIFIED = "not verified at this site"
HOLDS_ONLY = "Probabilities and denials hold only for studies like those that the model was trained on."
CONVENTIONAL_CAUTION = (
    "This style imitates the training reports. Its normal sentences rule nothing out, and it states findings at a "
    "threshold of its own, so only the list of findings says what the model supports."
)


class Row(NamedTuple):
    finding: str
    name: str
    probability: float | None  # None where the model doesn't stand behind one
    percentage: str
    note: str

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.name, self.percentage, f"({self.note})" if self.note else ""]))


class Group(NamedTuple):
    state: str
    title: str
    meaning: str
    rows: list[Row]


@dataclass(frozen=True)
class StudyAccount:
    notices: list[str]
    warnings: list[str]
    report: str
    groups: list[Group]  # those that have a finding
    cautions: list[str]
    model: str

    @classmethod
    def of(cls, study: Mapping[str, Any]) -> "StudyAccount":
        """From the study's JSON."""
        is_grounded = study["style"] == GROUNDED
        groups = [
            Group(state, title, meaning if is_grounded else "", rows)
            for state, (title, meaning) in GROUPS.items()
            if (rows := _rows(study, state))
        ]
        key = "; ".join(f"{term}, {band}" for term, band in KEY.items())
        cautions = [f"Key, after the Diagnostic Certainty Scale: {key}." if is_grounded else CONVENTIONAL_CAUTION]
        if study["assessment"]:
            cautions.append(HOLDS_ONLY)
        notices = [RESEARCH, SYNTHETIC] if study["synthetic"] else [RESEARCH]
        return cls(notices, study["warnings"], study["report"], groups, cautions, study["model"])

    @property
    def text(self) -> str:
        findings = [f"{group.title}: {'; '.join(row.text for row in group.rows)}" for group in self.groups]
        ending = [*self.cautions, f"Model: {self.model}. {' '.join(self.notices)}"]
        return "\n\n".join("\n".join(lines) for lines in (self.warnings, [self.report], findings, ending) if lines)

    def to_json(self) -> dict[str, Any]:
        groups = [group._asdict() | {"rows": [row._asdict() for row in group.rows]} for group in self.groups]
        return vars(self) | {"groups": groups, "text": self.text}


def known_patients(reader: ReaderDescription | None) -> str:
    if not reader:
        return "This model doesn't record which patients it knows."
    like = f"like those of {listed(reader.profiles)}" if reader.profiles else "like those that it was trained on"
    if reader.ages:
        youngest, oldest = reader.ages
        patients = f"The model knows patients aged {youngest:g} to {oldest:g}, with chest X-rays {like}."
    else:
        patients = f"The model knows chest X-rays {like}. It doesn't record their patients' ages."
    return f"{patients} Don't rely on it for other ages, hospitals or machines."


def _rows(study: Mapping[str, Any], state: str) -> list[Row]:
    """The most urgent first. Without an assessment they are the findings that the labeller sees stated."""
    if not study["assessment"]:
        labels = {PRESENT: PRESENT, POSSIBLE: UNCERTAIN}
        named = [name for name, label in study["findings"].items() if label == labels.get(state) and name != NO_FINDING]
        return [Row(name, capitalised(noun(name)), None, "", "") for name in by_urgency(named)]
    rows = []
    for finding in by_urgency(name for name, assessed in study["assessment"].items() if assessed["state"] == state):
        assessed, is_withheld = study["assessment"][finding], finding in study["withheld"]
        probability = None if is_withheld else assessed["probability"]
        notes = [WHY_WITHHELD.get(state) if is_withheld else "", "" if assessed["verified"] else NOT_VERIFIED]
        name = capitalised(noun(finding))
        rows.append(Row(finding, name, probability, _percentage(probability), "; ".join(filter(None, notes))))
    return rows


def _percentage(probability: float | None) -> str:
    """It is rounded down, so that it stays in the band of its state."""
    if probability is None:
        return ""
    return f"{min(int(round(100 * probability, 2)), 99)}%" if probability >= 0.01 else "<1%"
