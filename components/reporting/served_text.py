"""What a model finds, invents and denies, in words, and the rules that give a page its colour."""

from typing import NamedTuple

from glve_cedt.components.evaluation.findings.tally import Share, Tally
from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.reporting.terminal import table
from glve_cedt.components.text.wording import listed
from glve_cedt.components.writer.editor.finding_names import noun

GREEN, AMBER, RED = "green", "amber", "red"
SPLIT_NAMES = {"val": "validation"}


class Measure(NamedTuple):
    title: str
    whole: str
    fault: str  # what the model does to that share
    amber: float | None = None  # the share above which a page has this colour
    red: float | None = None
    mostly: str = ""  # the count that names the findings behind a fault


MEASURES = {
    "found": Measure("Found", "true findings", "finds {} of the true findings"),
    "denied": Measure("Denied", "true findings", "denies {} of the true findings", 0.1, 0.2, "denied"),
    "invented_present": Measure(
        "Invented, as present", "findings called present", "invents {} of what it calls present", 0.3, 0.5, "invented"
    ),
    "invented_possible": Measure(
        "Invented, as possible",
        "findings called possible",
        "invents {} of what it calls possible",
        0.75,
        0.85,
        "invented",
    ),
    "false_alarms": Measure(
        "False alarms",
        "studies without a finding",
        "states a finding for {} of the studies that have none",
        0.25,
        0.5,
        "invented",
    ),
    "unread": Measure("Unread", "studies", "leaves {} of the studies unread", 0.1, 0.5),
}
MIN_FOUND = 0.5  # of the true findings, for green
MIN_COUNT = 10  # a share of fewer makes a page amber at most
NOT_READ = "The model doesn't beat its own reports dealt at random, so there is no evidence that it reads the image."


class Grade(NamedTuple):
    colour: str
    headline: str
    reasons: list[str]  # each a sentence, the gravest first


def grade(evaluation: Evaluation, tally: Tally, reservations: tuple[str, ...] = ()) -> Grade:
    """`reservations` are further sentences that keep it from green. Red depends only on the truth and the reports."""
    red: list[str] = []
    amber: list[str] = []
    for name, measure in reversed(MEASURES.items()):
        share: Share = getattr(tally, name)
        if measure.amber and measure.red and share.value > measure.amber:
            is_grave = share.value > measure.red and share.whole >= MIN_COUNT
            (red if is_grave else amber).append(_fault(measure, share, tally))
    denials = MEASURES["denied"]
    assert denials.amber and denials.red
    for name, counts in tally.by_finding.items():  # the share over all findings can hide one that is often denied
        if counts.true >= MIN_COUNT and counts.denied > denials.amber * counts.true:
            is_grave = counts.denied > denials.red * counts.true
            (red if is_grave else amber).append(
                f"It denies {counts.denied:,} of {counts.true:,} cases of {noun(name)}."
            )
    if evaluation.reads_image is False:
        red.append(NOT_READ)
    if tally.found.whole and tally.found.value < MIN_FOUND:
        amber.append(_fault(MEASURES["found"], tally.found, tally))
    amber += reservations
    if red:
        return Grade(RED, "The model fails on these studies", [*red, *amber])
    if evaluation.reads_image is None:
        return Grade(AMBER, "These studies can't show whether the model reads the image", amber)
    return (
        Grade(AMBER, "The model reads the image, with limits", amber)
        if amber
        else Grade(GREEN, "The model reads the image", [])
    )


def colour_rules() -> str:
    def above(colour: str) -> str:
        limits = {measure.title.lower(): getattr(measure, colour) for measure in MEASURES.values()}
        return "; ".join(f"{title} over {limit:.0%}" for title, limit in limits.items() if limit)

    return (
        f"Red: no gain over the shuffled reports, or, of at least {MIN_COUNT}: {above(RED)}. "
        f"Amber: found under {MIN_FOUND:.0%}; {above(AMBER)}. "
        f"The limits for denied also hold for each finding with {MIN_COUNT} cases."
    )


def percentage(share: Share) -> str:
    return f"{share.value:.0%}" if share.whole else "none"


def span(share: Share) -> str:
    return f"{share.interval.low:.0%} to {share.interval.high:.0%}" if share.interval else ""


def count(measure: Measure, share: Share) -> str:
    return f"{share.part:,} of {share.whole:,} {measure.whole}"


def shares_of(tally: Tally) -> list[tuple[Measure, Share]]:
    return [(measure, getattr(tally, name)) for name, measure in MEASURES.items()]


def tally_table(tally: Tally, title: str) -> str:
    rows = [
        [measure.title, percentage(share), span(share), count(measure, share)] for measure, share in shares_of(tally)
    ]
    return table([title, "share", "95% interval", "count"], rows)


def in_context(style: str, split: str, verdict: str) -> str:
    return f"On the {SPLIT_NAMES.get(split, split)} split, in the {style} style: {verdict}"


def _fault(measure: Measure, share: Share, tally: Tally) -> str:
    commonest = tally.most(measure.mostly)[:2] if measure.mostly else []
    ending = f" Most often {measure.mostly}: {listed(map(noun, commonest))}." if commonest else ""
    return f"It {measure.fault.format(percentage(share))} ({share.part:,} of {share.whole:,}).{ending}"
