"""The account of a review of the prediction log: what moved, whether the model was right, and what to do next."""

from collections.abc import Iterator, Mapping

from glve_cedt.components.evaluation.finding_scores import Tally
from glve_cedt.components.evaluation.titles import bounds
from glve_cedt.components.monitoring.agreement import Scores
from glve_cedt.components.monitoring.drift import IMAGES, INHERITED, PATIENTS, Window
from glve_cedt.components.monitoring.review import Review, is_stale
from glve_cedt.components.reporting.account import (
    AMBER,
    GREEN,
    RED,
    Account,
    Block,
    Bullets,
    Cell,
    Folded,
    Note,
    Row,
    Section,
    Table,
)
from glve_cedt.components.reporting.grading import (
    MEASURES,
    MIN_COUNT,
    always_missed,
    count,
    counts_section,
    faults,
    found_and_never,
    missed_sentences,
    share_text,
    shares_of,
    tally_blocks,
)
from glve_cedt.components.text.finding_names import noun
from glve_cedt.components.text.wording import counted, first_few, listed, studies_count

MOST_ALARMS, MOST_SIGNALS = 2, 2  # that the opening has before its advice
MOST_LISTED = 50
NOT_SIGNED = "No signed reports were given, so this says nothing of whether the model is right."
TOO_FEW = "The signed reports have too few findings to show whether it is right."
RULES = (
    "A review is also red on an alarm. Green needs a window, signed reports, and a baseline that is like the data that "
    "set the model's thresholds. There is no shuffled control here."
)
RESET = "`glve monitor --reset-baseline`"
ADAPT_AND_RESET = f"run `glve adapt`, and then {RESET}"
BY_THE_LABELLER = Note("The truth is this project's labeller's reading of each signed report, which can be wrong.")


def review_account(review: Review) -> Account:
    red, amber = _faults(review.scores.tally) if review.scores else ([], [])
    is_checked = bool(review.windows and review.scores) and review.baseline.signals == []
    alarms = [_drift_text(review, window) for window in review.drifted] + review.other_alarms
    first, further = alarms[:MOST_ALARMS] or [_no_alarm(review)], alarms[MOST_ALARMS:]
    gravest_first = [*red, *amber]
    gravest, reservations = gravest_first[:1], gravest_first[1:]
    if alarms or red:
        colour = RED
    elif amber or not is_checked:
        colour = AMBER
    else:
        colour = GREEN
    blocks: list[Block] = [Bullets(list(_next_steps(review, is_wrong=bool(red))), "What to do next:")]
    if further or reservations:
        blocks.append(Bullets([*further, *reservations], "Also:"))
    sections = [Section("baseline", "The baseline and the feed", [_baseline_text(review), _feed_text(review)])]
    if review.scores:
        blocks += tally_blocks(review.scores.tally, RULES)
        sections += [_signed_section(review, review.scores), counts_section(review.scores.tally)]
    return Account(
        scope=f"{review.n:,} logged studies, {review.scores.n if review.scores else 0:,} of them with a signed report.",
        colour=colour,
        headline=_headline(review, red, amber),
        points=[*first, _was_it_right(review), *gravest],
        blocks=blocks,
        sections=sections,
    )


def drifted_windows(review: Review) -> list[Block]:
    """The newest first."""
    drifted = [window for window in reversed(review.windows) if window.drift][:MOST_LISTED]
    return [
        Folded(f"{_studies(window)}: {window.summary}", [Bullets([signal.text for signal in window.signals])])
        for window in drifted
    ]


def disagreements_section(review: Review, with_patient_data: bool) -> Section:
    blocks: list[Block] = ["They name studies and quote reports, so only the workspace's copy of this page lists them."]
    if with_patient_data:
        rows = []
        for entry in review.disagreements[:MOST_LISTED]:
            study = ", ".join(filter(None, [entry.study, entry.date, entry.station]))
            rows.append([study, entry.denied, entry.invented, entry.missed, entry.signed])
        header = ["Study", "The model denied", "It invented", "It missed", "The signed report"]
        shown = f"These are the worst {len(rows)} of the {len(review.disagreements):,}"
        blocks = [f"{shown} in disagreements.csv, beside this page.", Table(header, rows, "words"), BY_THE_LABELLER]
    return Section("disagreements", "Studies to look at again", blocks)


def drops_sentence(dropped: Mapping[str, int]) -> str:
    return f"In the last week, the listener dropped or refused these objects: {counted(dropped)}." if dropped else ""


def _faults(tally: Tally) -> tuple[list[str], list[str]]:
    red, amber = faults(tally)
    too_few = [TOO_FEW] if tally.found.whole < MIN_COUNT else []
    return red, [*missed_sentences(tally), *too_few, *amber]


def _headline(review: Review, red: list[str], amber: list[str]) -> str:
    causes = {signal.cause for window in review.drifted for signal in window.signals}
    alarms = {
        "the images have changed": IMAGES in causes,
        "the patients have changed": PATIENTS in causes and IMAGES not in causes,
        "the studies have changed": bool(causes) and not causes & {IMAGES, PATIENTS},
        "the model breaks a bound": any(breach.is_alarm for breach in review.breaches),
        "the feed has changed": bool(review.of_the_feed),
        "the signed reports can't be used": bool(review.signed and review.signed.failure),
    }
    if raised := [text for text, is_raised in alarms.items() if is_raised]:
        return f"Alarm: {listed(raised)}"
    if not review.scores:
        return "No alarm, but the model was not checked against signed reports"
    if red:
        return "No alarm, but the model is often wrong"
    if missed := always_missed(review.scores.tally):
        return f"No alarm, but the model misses every case of {noun(missed[0])}"
    if TOO_FEW in amber:
        return "No alarm, but too few signed findings to check the model"
    return "No alarm, but the model has limits" if amber else "No alarm, and the model agrees with the signed reports"


def _studies(window: Window) -> str:
    return f"Studies {window.first:,} to {window.last:,}, of {window.start} to {window.end}"


def _drift_text(review: Review, window: Window) -> str:
    baseline = review.baseline
    scanners_first = sorted(window.signals, key=lambda signal: not signal.station)
    details = [signal.text for signal in scanners_first if signal.text not in window.summary]
    against = f"differ from the baseline's {baseline.n:,}, of {baseline.start} to {baseline.end}."
    return " ".join([f"{_studies(window)}, {against}", window.summary, *details[:MOST_SIGNALS]])


def _no_alarm(review: Review) -> str:
    if not review.windows:
        needed = max(review.settings.baseline, review.baseline.n) + review.settings.window
        return f"Testing for drift takes {needed:,} studies, and there are {review.n - review.older:,}."
    earlier = sum(window.drift for window in review.windows)
    drifted = f"{earlier} drifted earlier" if earlier else "none drifted"
    return f"Of {len(review.windows):,} windows of {review.settings.window:,} studies, {drifted}."


def _was_it_right(review: Review) -> str:
    if not review.scores:
        return "No signed report could be used." if review.signed else NOT_SIGNED
    tally = review.scores.tally
    stated = tally.invented_present.whole + tally.invented_possible.whole
    invented = tally.invented_present.part + tally.invented_possible.part
    return (
        f"Of the signed findings, the model found {share_text(tally.found)} ({count(tally.found)}) and denied "
        f"{share_text(tally.denied)}. It invented {invented:,} of the {stated:,} that it stated."
    )


def _next_steps(review: Review, is_wrong: bool) -> Iterator[str]:
    signals = [signal for window in review.drifted for signal in window.signals]
    causes = {signal.cause for signal in signals if signal != INHERITED}
    if IMAGES in causes:
        where = first_few(sorted({signal.station for signal in signals if signal.station}) or ["the scanners"], 3)
        yield f"Ask what was changed on {where}, or in the export. Undo it or, if it is to stay, {ADAPT_AND_RESET}."
    elif PATIENTS in causes:
        yield f"Check which patients are sent to the model. If the new ones are to stay, {ADAPT_AND_RESET}."
    elif signals:
        yield f"Read these studies' warnings in the log. If the change is to stay, run {RESET}."
    if review.of_the_feed:
        yield "Check that `glve listen` runs, and that the PACS forwards each scanner's studies with their headers."
    if is_wrong or any(breach.is_alarm for breach in review.breaches):
        yield "Have a radiologist go through the listed studies. If the model is wrong, adapt it or roll it back."
    if not review.scores:
        yield "To learn whether the model is right, give `glve monitor` signed reports with --reports."
    elif missed := always_missed(review.scores.tally):
        yield f"Don't rely on the model for {first_few(list(map(noun, missed)), 4)}."
    if review.baseline.signals and not signals:
        yield "Your studies are unlike those that set the model's thresholds. Fit it to them with `glve adapt`."
    if not review.alarms:
        yield f"Run `glve monitor` again after {studies_count(review.settings.window)} more."


def _baseline_text(review: Review) -> str:
    baseline, thresholds = review.baseline, "the data that set the model's thresholds"
    opening = f"The baseline has {baseline.n:,} studies, from {baseline.start} to {baseline.end}."
    if baseline.signals is None:
        return (
            f"{opening} It can't be compared with {thresholds}: it is too small, or the model doesn't record that data."
        )
    if not baseline.signals:
        return f"{opening} It is like {thresholds}."
    differences = " ".join(signal.text for signal in baseline.signals)
    return f"{opening} It differs from {thresholds}, so the model's bounds may not hold here. {differences}"


def _feed_text(review: Review) -> str:
    sentences = []
    if is_stale(review.newest_study_days, review.settings):
        sentences.append(f"The newest study is {review.newest_study_days:,} days old.")
    if review.older:
        sentences.append(f"Older than the baseline, and not tested for drift: {review.older:,}.")
    if review.signed:
        left_out = counted(review.signed.left_out) or "none"
        sentences.append(f"Still unsigned: {review.signed.unsigned:,}. Reports that were left out: {left_out}.")
    return " ".join([*sentences, drops_sentence(review.dropped)]).strip()


def _signed_section(review: Review, scores: Scores) -> Section:
    blocks: list[Block] = [Bullets(found_and_never(scores.tally))]
    titles = [measure.title for measure in MEASURES.values()]
    for name, groups in review.slices.items():
        rows: list[Row] = [[value, f"{own.n:,}", *_share_cells(own.tally)] for value, own in groups.items()]
        blocks.append(Table([f"By {name.replace('station', 'scanner')}", "Studies", *titles], rows))
    return Section("signed", "Against the signed reports", [*blocks, BY_THE_LABELLER])


def _share_cells(tally: Tally) -> list[Cell]:
    return [Cell(share_text(share), bounds("share", share.interval)) for _, share in shares_of(tally)]
