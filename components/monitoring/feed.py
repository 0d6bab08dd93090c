"""Whether the studies still arrive as they did: at all, from each scanner, and with their attributes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from glve_cedt.components.monitoring.logged_studies import LoggedStudies
from glve_cedt.components.monitoring.two_samples import MIN_SAMPLE, share_test
from glve_cedt.infra.config.settings import MonitorSettings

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
