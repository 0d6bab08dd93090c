"""A decision of the gate, from its JSON: whom it compared on which studies, and each check as a sentence."""

import re
from collections.abc import Mapping
from typing import Any

from glve_cedt.components.reader.assessment import Abilities
from glve_cedt.components.reporting.account import Bullets
from glve_cedt.components.text.finding_names import by_urgency, noun
from glve_cedt.components.text.wording import first_few, studies_count

WAIVED = "doesn't apply, since"  # in the text of a check that an earlier release has stored


def checks_list(decision: Mapping[str, Any]) -> Bullets:
    """The failed checks come first."""
    if not decision["checks"]:
        return Bullets([])
    studies, champion = decision["studies"], decision["champion"]
    against = f"against {champion}, the champion at that time" if champion else "with no champion to beat"
    title = f"{decision['version']} was judged {against}, on {studies_count(studies['count'])}: {studies['source']}."
    sentences = []
    for check in sorted(decision["checks"], key=lambda check: check["passed"]):
        text = re.sub(r"\bthe champion\b", lambda _: champion, check["text"]) if champion else check["text"]
        sentences.append(f"{_outcome(check)}: {text}.")
    return Bullets(sentences, title)


def _outcome(check: Mapping[str, Any]) -> str:
    if not check["passed"]:
        return "FAILED"
    if WAIVED in check["text"]:
        return "Waived"
    return "Noted" if check["figure"] and check["threshold"] is None else "Passed"


def lost_text(lost: Abilities, most_named: int | None = None) -> str:
    """Such as "no longer assesses 2 (edema and fracture)". It is empty if nothing is lost."""
    by_verb = {"no longer assesses": lost.assessed, "can no longer deny": lost.deniable}
    return " and ".join(
        f"{verb} {len(names)} ({first_few(list(map(noun, by_urgency(names))), most_named or len(names))})"
        for verb, names in by_verb.items()
        if names
    )
