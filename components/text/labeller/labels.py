"""The 14 CheXpert findings that a report states, by rules and a lexicon. This is not CheXbert."""

from collections.abc import Mapping
from typing import NamedTuple

from glve_cedt.components.text.labeller.anatomy import WHOLE
from glve_cedt.components.text.labeller.comparisons import CHANGE, is_left_open, only_compared
from glve_cedt.components.text.labeller.facts import facts, facts_and_comparisons
from glve_cedt.components.text.labeller.lexicon import Lexicon, load_lexicon
from glve_cedt.components.text.labeller.scope import State

FINDINGS = (
    "enlarged_cardiomediastinum",
    "cardiomegaly",
    "lung_opacity",
    "lung_lesion",
    "edema",
    "consolidation",
    "pneumonia",
    "atelectasis",
    "pneumothorax",
    "pleural_effusion",
    "pleural_other",
    "fracture",
    "support_devices",
    "no_finding",
)
MAIN_FINDINGS = ("cardiomegaly", "lung_opacity")  # a report that leaves these open doesn't call the study normal
PRECEDENCE = (State.ABSENT, State.UNCERTAIN, State.PRESENT)  # "no left effusion, small right effusion" is present


class Mention(NamedTuple):
    """`text[start:end]` speaks of `finding`. Mentions may overlap: "hydropneumothorax" is two."""

    finding: str
    state: str
    start: int
    end: int


def mentions(text: str, lexicon: Lexicon | None = None) -> list[Mention]:
    """Returns every mention of a finding, in the order of the text. `no_finding` has none."""
    found = facts(text, lexicon or load_lexicon())
    return [Mention(fact.subject, fact.state.value, fact.start, fact.end) for fact in found if fact.subject in FINDINGS]


def states(text: str, lexicon: Lexicon | None = None) -> dict[str, str]:
    """Labels each finding or part of the anatomy that the text mentions as present, absent or uncertain.

    One that is only unchanged has the label `change_in_NAME`, which is absent.
    """
    found = facts_and_comparisons(text, lexicon or load_lexicon())
    said = {fact.subject: fact.state.value for fact in sorted(found, key=lambda fact: PRECEDENCE.index(fact.state))}
    superseded = {CHANGE + subject for subject in said if subject != WHOLE}  # by a statement of the subject itself
    return {subject: state for subject, state in said.items() if subject not in superseded}


def label(text: str, lexicon: Lexicon | None = None) -> dict[str, str]:
    """Labels each of the 14 findings that the text mentions as present, absent or uncertain.

    `no_finding` is present where the text speaks of the image and states no abnormality, devices aside.
    """
    labels = states(text, lexicon)
    if is_normal(labels):
        labels["no_finding"] = State.PRESENT.value
    return {finding: labels[finding] for finding in FINDINGS if finding in labels}


def is_normal(said: Mapping[str, str]) -> bool:
    """`said` is the result of `states`. It is empty for a text that the labeller can't parse, which is not normal."""
    if any(is_left_open(finding, said) for finding in (*MAIN_FINDINGS, *only_compared(said)) if finding in FINDINGS):
        return False
    describes_image = any(not subject.startswith(CHANGE) for subject in said)
    is_abnormal = any(state != State.ABSENT for subject, state in said.items() if subject != "support_devices")
    return describes_image and not is_abnormal


def stated(text: str, lexicon: Lexicon | None = None) -> frozenset[str]:
    """Returns those of the 14 findings that are present or uncertain."""
    return frozenset(finding for finding, state in label(text, lexicon).items() if state != State.ABSENT)


def asserted(text: str) -> frozenset[str]:
    """Returns every subject that is present or uncertain, also outside the 14 findings, such as a tortuous aorta."""
    return frozenset(fact.subject for fact in facts(text, load_lexicon()) if fact.state != State.ABSENT)


def denied(text: str) -> frozenset[str]:
    return frozenset(fact.subject for fact in facts(text, load_lexicon()) if fact.state == State.ABSENT)
