"""All that `glve monitor` finds in the log: drift, agreement, and whether the studies still arrive as they did."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from glve_cedt.components.monitoring.agreement import Agreement, Breach, Disagreement, Scores, Signed, disagreements
from glve_cedt.components.monitoring.drift import DriftMonitor, Signal, Window, means
from glve_cedt.components.monitoring.logged_studies import LoggedStudies
from glve_cedt.components.monitoring.two_samples import MIN_SAMPLE, share_test
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.infra.progress import track
from glve_cedt.infra.settings import MonitorSettings

BY_CHANCE = 4e-6  # for each test. With a look every day, that is about one false alarm in a hundred years.
ATTRIBUTES = {
    "age": "an age",
    "sex": "a sex",
    "projection": "a projection",
    "station": "a scanner's name",
    "patient": "a patient's id",
    "accession": "an accession number",
    "study_date": "a date",
}
CURRENT_WINDOWS, CURRENT_DAYS = 2, timedelta(days=7)  # an alarm is of the last windows, or of those of the last days


def feed_alarms(
    logged: LoggedStudies, baseline: np.ndarray, later: np.ndarray, settings: MonitorSettings
) -> Iterator[str]:
    """`baseline` and `later` are rows of the log."""
    last = logged.facts["logged_at"].max()
    days = (pd.Timestamp.now("UTC") - last) / pd.Timedelta(days=1)
    age = newest_study_age(logged)
    if days > settings.silent_days:
        yield f"No study has been logged for {days:.0f} days, since {last:%Y-%m-%d}."
    elif is_stale(age, settings) and _was_live(logged.facts.iloc[baseline], settings):
        yield f"Studies are still logged, but the newest of them is {age} days old."
    yield from _stopped_scanners(logged.facts, baseline, later, settings.window)
    if len(later):
        yield from _lost_attributes(logged.facts.iloc[baseline], logged.facts.iloc[later[-settings.window :]])


def newest_study_age(logged: LoggedStudies) -> int:
    """In days, by the studies' own dates."""
    return (pd.Timestamp.now() - logged.facts["date"].max()).days


def is_stale(newest_study_days: int, settings: MonitorSettings) -> bool:
    """A study's date has no time of day, so it is allowed one day more."""
    return newest_study_days > settings.silent_days + 1


def _was_live(baseline: pd.DataFrame, settings: MonitorSettings) -> bool:
    """Whether the studies were logged as they were taken. Old ones are nothing to warn of if an archive is replayed."""
    delays = baseline["logged_at"].dt.tz_localize(None) - baseline["date"]
    return delays.median() <= pd.Timedelta(days=settings.silent_days)


def _stopped_scanners(facts: pd.DataFrame, baseline: np.ndarray, later: np.ndarray, window: int) -> Iterator[str]:
    """A scanner may be idle at night or at weekends, so its pause must also be twice as long as any before."""
    facts = facts[["station", "date"]].iloc[np.concatenate([baseline, later])]
    for station, places in facts.groupby("station", observed=True).indices.items():
        is_regular = len(places) >= (MIN_SAMPLE if places[0] < len(baseline) else max(window, MIN_SAMPLE))
        since = min(len(facts) - 1 - places[-1], len(later))
        if station and is_regular and since >= max(MIN_SAMPLE, 2 * np.diff(places).max()):
            share = len(places) / (places[-1] + 1 - places[0])
            if (1 - share) ** since < BY_CHANCE:
                until = f"Until {facts['date'].iloc[places[-1]]:%Y-%m-%d} it sent {share:.0%}."
                yield f"{station} has sent none of the last {since:,} studies. {until}"


def _lost_attributes(baseline: pd.DataFrame, newest: pd.DataFrame) -> Iterator[str]:
    for column, called in ATTRIBUTES.items():
        before, after = (
            (facts[column].isna() | facts[column].isin([""])).to_numpy(float) for facts in (baseline, newest)
        )
        if after.mean() > before.mean() and share_test(before, after) < BY_CHANCE:
            shares = f"{after.mean():.0%} lack {called}, and of the baseline {before.mean():.0%}"
            yield f"Of the newest {len(after)} studies, {shares}."


@dataclass(frozen=True)
class Baseline:
    n: int
    start: str
    end: str
    means: dict[str, float | None]  # as a window's
    signals: list[Signal] | None  # against the data that set the model's thresholds


@dataclass(frozen=True)
class Review:
    n: int
    settings: MonitorSettings
    baseline: Baseline
    windows: list[Window]
    older: int  # than the baseline, and so in no window
    dropped: Mapping[str, int]  # by the listener lately, by reason
    of_the_feed: list[str]  # alarms
    newest_study_days: int = 0  # the age of the newest study, by its own date
    signed: Signed | None = None
    scores: Scores | None = None
    slices: dict[str, dict[str, Scores]] = field(default_factory=dict)
    breaches: list[Breach] = field(default_factory=list)
    disagreements: list[Disagreement] = field(default_factory=list)

    @property
    def drifted(self) -> list[Window]:
        """The windows that raise an alarm, the newest first."""
        since = str(date.fromisoformat(self.windows[-1].end) - CURRENT_DAYS) if self.windows else ""
        earlier, last = self.windows[:-CURRENT_WINDOWS], self.windows[-CURRENT_WINDOWS:]
        current = [window for window in earlier if window.end > since] + last
        return [window for window in reversed(current) if window.drift][:CURRENT_WINDOWS]

    @property
    def other_alarms(self) -> list[str]:
        unchecked = [self.signed.failure] if self.signed and self.signed.failure else []
        return [*(breach.text for breach in self.breaches if breach.is_alarm), *self.of_the_feed, *unchecked]

    @property
    def alarms(self) -> list[str]:
        of_windows = [f"From {window.start} to {window.end}: {window.summary}" for window in self.drifted]
        return list(dict.fromkeys([*of_windows, *self.other_alarms]))

    def to_json(self) -> dict[str, Any]:
        """It holds no id of a study."""
        return {
            **(asdict(self.scores) if self.scores else {"metrics": {}, "intervals": {}, "findings": {}, "tally": None}),
            "n": self.n,
            "drift": bool(self.alarms),
            "alarms": self.alarms,
            "baseline": asdict(self.baseline),
            "older": self.older,
            "newest_study_days": self.newest_study_days,
            "dropped": dict(self.dropped),
            "windows": [window.to_json() for window in self.windows],
            "with_reports": self.scores.n if self.scores else 0,
            "unsigned": self.signed.unsigned if self.signed else self.n,
            "left_out": self.signed.left_out if self.signed else {},
            "slices": {
                name: {value: asdict(own) for value, own in groups.items()} for name, groups in self.slices.items()
            },
            "breaches": list(map(asdict, self.breaches)),
        }


def review(
    logged: LoggedStudies,
    baseline: np.ndarray,
    version: str,
    reader: ReaderDescription,
    signed: Signed | None,
    by: Sequence[str],
    dropped: Mapping[str, int],
    settings: MonitorSettings,
) -> Review:
    """`baseline` holds row numbers of the log. `reader` describes the reader of `version`."""
    monitor = DriftMonitor(logged, baseline)
    windows = list(
        track(monitor.windows(settings.window), "Testing the windows", len(monitor.later) // settings.window)
    )
    start, end = logged.facts["date"].iloc[baseline[[0, -1]]].dt.strftime("%Y-%m-%d")
    differences = monitor.against_thresholds_data(version, reader.profiles)
    without_labels = Review(
        len(logged),
        settings,
        Baseline(len(baseline), start, end, means(monitor.baseline, moved=0), differences),
        windows,
        older=len(logged) - len(baseline) - len(monitor.later),
        dropped=dropped,
        of_the_feed=list(feed_alarms(logged, baseline, monitor.later, settings)),
        newest_study_days=newest_study_age(logged),
        signed=signed,
    )
    if not (signed and signed.studies):
        return without_labels
    agreement = Agreement(logged.with_bounds(reader.calibration.bounds), signed)
    if len(logged.versions) > 1:
        by = [*by, "model"]
    return replace(
        without_labels,
        scores=agreement.scores(),
        slices={name: {value: agreement.scores(rows) for value, rows in agreement.groups(name).items()} for name in by},
        breaches=agreement.breaches(settings.window),
        disagreements=disagreements(agreement, signed),
    )
