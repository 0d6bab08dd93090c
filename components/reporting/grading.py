"""What a model finds, invents and denies in words, the rules for a result's colour, and the gate's checks as text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from glve_cedt.components.evaluation.finding_scores import FindingCounts, Share, Tally
from glve_cedt.components.evaluation.titles import bounds
from glve_cedt.components.reader.assessment import Abilities
from glve_cedt.components.reporting.account import AMBER, GREEN, RED, Block, Bullets, Folded, Note, Section, Table
from glve_cedt.components.reporting.score_tables import finding_title
from glve_cedt.components.text.finding_names import INCIDENTAL, by_urgency, noun
from glve_cedt.components.text.wording import first_few, listed, percentage, studies_count


class Measure(NamedTuple):
    title: str
    whole: str
    fault: str  # what the model does to that share
    amber: float | None = None  # the share above which a result has this colour
    red: float | None = None


MEASURES = {
    "found": Measure("Found", "true findings", "finds {} of the true findings"),
    "denied": Measure("Denied", "true findings", "denies {} of the true findings", 0.1, 0.2),
    "invented_present": Measure(
        "Invented, as present", "checked findings called present", "invents {} of what it calls present", 0.3, 0.5
    ),
    "invented_possible": Measure(
        "Invented, as possible", "checked findings called possible", "invents {} of what it calls possible", 0.75, 0.85
    ),
    "false_alarms": Measure(
        "False alarms",
        "studies with no known finding",
        "raises a false alarm in {} of the studies with no known finding",
        0.25,
        0.5,
    ),
    "unread": Measure("Unread", "studies", "leaves {} of the studies unread", 0.1, 0.5),
}
MIN_FOUND = 0.5  # of the true findings, for green
MIN_COUNT = 10  # a share of fewer makes a result amber at most
MIN_MISSED = 5  # cases of a finding that would change care. To find none of so many is flagged.
NOT_READ = "The model doesn't beat its own reports dealt at random, so there is no evidence that it reads the image."
TERMS = Note(
    "A true finding is found if the report states it, as present or possible, denied if the report rules it out, and "
    "else unmentioned. A stated finding is invented if the study's labels or report lack it, and unchecked if they "
    "don't cover it."
)
WAIVED = "doesn't apply, since"  # in the text of a check that an earlier release has stored


class Grade(NamedTuple):
    colour: str
    headline: str
    reasons: list[str]  # each a sentence, the gravest first

    def with_findings(self, tally: Tally) -> list[str]:
        """The reasons, after what it finds and never finds. Only the cause of a red result comes before that."""
        first = 1 if self.colour == RED else 0
        return [*self.reasons[:first], *found_and_never(tally), *self.reasons[first:]]


def grade(reads_image: bool | None, tally: Tally, reservations: Sequence[str] = ()) -> Grade:
    """`reservations` are further sentences that keep it from green. Red depends only on the truth and the reports."""
    red, amber = faults(tally)
    amber += reservations
    if reads_image is False:
        red.append(NOT_READ)
    if red:
        return Grade(RED, "The model fails on these studies", [*red, *amber])
    if reads_image is None:
        return Grade(AMBER, "These studies can't show whether the model reads the image", amber)
    if amber or always_missed(tally):
        return Grade(AMBER, "The model reads the image, with limits", amber)
    return Grade(GREEN, "The model reads the image", [])


def faults(tally: Tally) -> tuple[list[str], list[str]]:
    """The sentences that make a result red, and those that make it amber."""
    red: list[str] = []
    amber: list[str] = []
    for name, measure in reversed(MEASURES.items()):
        share: Share = getattr(tally, name)
        if measure.amber and measure.red and share.value > measure.amber:
            is_grave = share.value > measure.red and share.whole >= MIN_COUNT
            (red if is_grave else amber).append(_fault(name, tally))
    denials = MEASURES["denied"]
    assert denials.amber and denials.red
    for name, counts in tally.by_finding.items():  # the share over all findings can hide one that is often denied
        if counts.true >= MIN_COUNT and counts.denied > denials.amber * counts.true:
            is_grave = counts.denied > denials.red * counts.true
            (red if is_grave else amber).append(
                f"It denies {counts.denied:,} of {counts.true:,} cases of {noun(name)}."
            )
    if tally.found.whole and tally.found.value < MIN_FOUND:
        amber.append(_fault("found", tally))
    return red, amber


def always_missed(tally: Tally) -> list[str]:
    """The findings that would change care, and of which it finds no case in several. The most urgent is first."""
    missed = {name for name, counts in tally.by_finding.items() if counts.true >= MIN_MISSED and not counts.found}
    return by_urgency(missed.difference(INCIDENTAL))


def missed_sentences(tally: Tally) -> list[str]:
    """A sentence that names the findings that are always missed, if there are any."""
    cases = [f"{noun(name)} (0 of {tally.by_finding[name].true:,})" for name in always_missed(tally)]
    return [f"It misses every case of {first_few(cases, 4)}."] if cases else []


def found_and_never(tally: Tally) -> list[str]:
    """Which of the studies' findings the model finds at least once, and which it never does."""
    true = {name: tally.by_finding[name] for name in by_urgency(tally.by_finding) if tally.by_finding[name].true}
    best_first = sorted(true, key=lambda name: -true[name].found / true[name].true)
    found = [f"{noun(name)} ({true[name].found:,} of {true[name].true:,})" for name in best_first if true[name].found]
    never = [name for name, counts in true.items() if not counts.found]
    sentences = [f"It finds {listed(found)}."] if found else []
    if len(never) == 1:
        sentences.append(f"It never finds {noun(never[0])} (0 of {true[never[0]].true:,}).")
    elif never:
        names = listed(map(noun, never))
        sentences.append(f"It never finds {len(never)} of the {len(true)} findings in these studies: {names}.")
    return sentences


def tally_blocks(tally: Tally, further_rules: str = "") -> list[Block]:
    rows = [
        [measure.title, share_text(share), bounds("share", share.interval), f"{count(share)} {measure.whole}"]
        for measure, share in shares_of(tally)
    ]
    table = Table(["Over all findings", "Share", "95% interval", "Count"], rows, look="tiles")
    return [table, TERMS, colour_rules(further_rules)]


def counts_section(tally: Tally) -> Section:
    rows = []
    for finding in by_urgency({*tally.by_finding, *tally.unchecked}):
        counts = tally.by_finding.get(finding, FindingCounts(0, 0, 0, 0, assessed=True))
        figures = counts.true, counts.found, counts.true - counts.found - counts.denied, counts.denied, counts.invented
        cells = [f"{figure:,}" if finding in tally.known else "" for figure in figures]
        unchecked = f"{tally.unchecked[finding]:,}" if finding in tally.unchecked else ""
        rows.append([finding_title(finding, counts.assessed), *cells, unchecked])
    table = Table(["Finding", "True", "Found", "Unmentioned", "Denied", "Invented", "Unchecked"], rows)
    return Section("counts", "What it finds, denies and invents", [table])


def colour_rules(further: str = "") -> Folded:
    def above(colour: str) -> str:
        limits = {measure.title.lower(): getattr(measure, colour) for measure in MEASURES.values()}
        return "; ".join(f"{title} over {limit:.0%}" for title, limit in limits.items() if limit)

    rules = (
        f"Red: no gain over the shuffled reports, or, of at least {MIN_COUNT}: {above(RED)}. "
        f"Amber: found under {MIN_FOUND:.0%}; {above(AMBER)}; none found of {MIN_MISSED} cases of a finding that would "
        f"change care. The limits for denied also hold for each finding with {MIN_COUNT} cases. {further}"
    )
    return Folded("The rules for this colour", [Note(rules)])


def shares_of(tally: Tally) -> list[tuple[Measure, Share]]:
    return [(measure, getattr(tally, name)) for name, measure in MEASURES.items()]


def share_text(share: Share) -> str:
    return percentage(share.value) if share.whole else "n/a"


def count(share: Share) -> str:
    return f"{share.part:,} of {share.whole:,}"


def split_name(split: str) -> str:
    return "validation" if split == "val" else split


def in_context(style: str, split: str, verdict: str) -> str:
    return f"On the {split_name(split)} split, in the {style} style: {verdict}"


def _fault(name: str, tally: Tally) -> str:
    """With the findings behind it."""
    share: Share = getattr(tally, name)
    sentence = f"It {MEASURES[name].fault.format(share_text(share))} ({count(share)})."
    if name == "false_alarms":
        unchecked = tally.alarms.keys() - set(tally.known)
        sentence += f" It states {_commonest(tally.alarms)} there."
        if unchecked:
            which = "These" if unchecked == tally.alarms.keys() else f"Of these, {len(unchecked)}"
            sentence += f" {which} were not labelled, so they don't count as invented, and some may be true."
    elif name.startswith(("denied", "invented")):
        kind = name.partition("_")[0]
        counts = {finding: getattr(row, kind) for finding, row in tally.by_finding.items()}
        sentence += f" Most often {kind}: {_commonest(counts)}."
    return sentence


def _commonest(counts: Mapping[str, int]) -> str:
    ranked = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    return first_few([f"{noun(name)} ({counts[name]:,})" for name in ranked], 3)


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
