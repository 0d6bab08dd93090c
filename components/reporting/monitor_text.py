"""A review of the prediction log as rows for the page, and as plain text."""

from collections.abc import Mapping
from typing import Any

from glve_cedt.components.monitoring.agreement import Scores
from glve_cedt.components.monitoring.feed import is_stale
from glve_cedt.components.monitoring.review import Review
from glve_cedt.components.reporting.served_text import MEASURES, percentage, shares_of, tally_table
from glve_cedt.components.reporting.terminal import paragraphs, table, wrap
from glve_cedt.components.text.wording import counted

SLICE_TITLES = ["Studies", *(measure.title for measure in MEASURES.values())]
PLOTS = {
    "shift": "Shift of the features, in standard deviations",
    "brightness": "Mean grey level",
    "stated": "Stated findings in a study",
    "denials": "Denials in a study",
    "unread": "Share of unread studies",
    "refused": "Share of refused studies",
    "age": "Mean age",
    "portable": "Share of AP films",
}


def slice_rows(groups: Mapping[str, Scores]) -> list[list[Any]]:
    """Each share comes with its count."""
    return [
        [
            value,
            scores.n,
            *((percentage(share), f"{share.part} of {share.whole}") for _, share in shares_of(scores.tally)),
        ]
        for value, scores in groups.items()
    ]


def baseline_sentences(review: Review) -> list[str]:
    signals = review.baseline.signals
    if signals is None:
        return [
            "The baseline can't be compared with the data that set the model's thresholds: "
            "it is too small, or the model doesn't record that data."
        ]
    if not signals:
        return ["The baseline is like the data that set the model's thresholds."]
    opening = "The baseline differs from the data that set the model's thresholds, so its bounds may not hold here."
    return [opening, *(signal.text for signal in signals)]


def feed_sentence(review: Review) -> str:
    baseline = review.baseline
    sentences = [f"The baseline has {baseline.n:,} studies, from {baseline.start} to {baseline.end}."]
    if is_stale(review.newest_study_days, review.settings):
        sentences.append(f"The newest study is {review.newest_study_days:,} days old.")
    if review.older:
        sentences.append(f"Older, and not tested for drift: {review.older:,}.")
    return " ".join([*sentences, drops_sentence(review.dropped)]).strip()


def drops_sentence(dropped: Mapping[str, int]) -> str:
    return f"In the last week, the listener dropped or refused these objects: {counted(dropped)}." if dropped else ""


def signed_sentence(review: Review) -> str:
    if not review.signed:
        return "No signed reports were given, so this says nothing of whether the model is right."
    counts = f"With a signed report: {len(review.signed.studies):,}. Still unsigned: {review.signed.unsigned:,}."
    return f"{counts} Left out: {counted(review.signed.left_out) or 'none'}."


def review_text(review: Review) -> str:
    slices = [
        table(
            [name, *SLICE_TITLES],
            [[value, str(n), *(share for share, _ in cells)] for value, n, *cells in slice_rows(groups)],
        )
        for name, groups in review.slices.items()
    ]
    return paragraphs(
        "\n".join(wrap(f"ALARM. {alarm}") for alarm in review.alarms) or wrap(review.verdict),
        wrap(" ".join([feed_sentence(review), *baseline_sentences(review)])),
        wrap(signed_sentence(review)),
        tally_table(review.scores.tally, "Against the signed reports") if review.scores else "",
        *slices,
    )
