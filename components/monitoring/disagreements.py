"""The studies on which the model and the signed report disagree, for a radiologist to look at again."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from glve_cedt.components.data.labels import ABSENT, PRESENT
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import BROADER_FINDING
from glve_cedt.components.monitoring.agreement import Agreement
from glve_cedt.components.monitoring.signed_reports import Signed
from glve_cedt.components.reader.states import INDETERMINATE, NOT_ASSESSED, POSSIBLE
from glve_cedt.components.text.finding_names import INCIDENTAL, by_urgency, noun
from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.components.text.wording import listed

# Each state that can be wrong, the worst first: its column, and what is added to the finding's name there.
FAULTS = {
    ABSENT: ("denied", ""),
    PRESENT: ("invented", ""),
    INDETERMINATE: ("missed", ""),
    NOT_ASSESSED: ("missed", " (not assessed)"),
    POSSIBLE: ("invented", " (possible)"),
}
SENTENCE_BREAK = re.compile(r"(?<=[.?!])\s+|\n")
LONGEST_QUOTE = 300


class Disagreement(NamedTuple):
    study: str
    date: str
    station: str
    version: str
    denied: str  # the findings, with semicolons between them
    invented: str
    missed: str
    signed: str  # the signed report's sentences on those findings


class Fault(NamedTuple):
    """Sorted, the worst comes first."""

    is_incidental: bool
    gravity: int
    urgency: int
    finding: str
    state: str


def disagreements(agreement: Agreement, signed: Signed) -> list[Disagreement]:
    """One for each study, in the order of their worst faults."""
    urgency = {finding: place for place, finding in enumerate(by_urgency(agreement.findings))}
    is_wrong = np.where(agreement.stated, agreement.truth == 0, agreement.truth == 1)
    by_row: dict[int, list[Fault]] = {}
    for row, column in np.argwhere(is_wrong).tolist():
        finding, state = agreement.findings[column], str(agreement.states[row, column])
        fault = Fault(finding in INCIDENTAL, list(FAULTS).index(state), urgency[finding], finding, state)
        by_row.setdefault(row, []).append(fault)
    facts = agreement.facts
    known = list(zip(facts["date"].dt.strftime("%Y-%m-%d"), facts["station"], facts["model"], strict=True))
    entries = []
    for row in sorted(by_row, key=lambda row: min(by_row[row])):
        study, faults = signed.studies[row], sorted(by_row[row])
        named: dict[str, list[str]] = {"denied": [], "invented": [], "missed": []}
        for fault in faults:
            kind, ending = FAULTS[fault.state]
            named[kind].append(noun(fault.finding) + ending)
        quoted = " ".join(dict.fromkeys(_evidence(study, faults, signed.lexicon)))
        findings = {kind: "; ".join(names) for kind, names in named.items()}
        entries.append(Disagreement(study.id, *known[row], **findings, signed=quoted))
    return entries


def _evidence(study: Study, faults: Sequence[Fault], lexicon: Lexicon | None) -> Iterator[str]:
    """For each finding, the first sentence that says otherwise than the model, or else what the truth rests on."""
    texts = filter(None, map(str.strip, SENTENCE_BREAK.split(f"{study.report}\n{study.impression}")))
    stating: dict[str, str] = {}
    denying: dict[str, str] = {}
    for text in reversed(list(texts)):
        said = states(text, lexicon)
        stating |= {subject: text for subject, state in said.items() if state != ABSENT}
        denying |= dict.fromkeys(ruled_out(subject for subject, state in said.items() if state == ABSENT), text)
    labels, unmentioned = dict(study.labels), []
    for *_, finding, state in faults:
        is_invented = state in (PRESENT, POSSIBLE)
        sentence = (denying if is_invented else stating).get(BROADER_FINDING.get(finding, finding))
        if sentence:
            yield f"“{sentence[:LONGEST_QUOTE]}”"
        elif is_invented and finding not in labels and (stating or denying):
            unmentioned.append(noun(finding))
        else:
            yield f"Its labels have {noun(finding)} as {'absent' if is_invented else 'present'}."
    if unmentioned:
        yield f"It doesn't mention {listed(unmentioned, 'or')}."
