"""All that `glve monitor` finds in the log."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from typing import Any

import numpy as np

from glve_cedt.components.monitoring.agreement import Agreement, Breach, Scores
from glve_cedt.components.monitoring.disagreements import Disagreement, disagreements
from glve_cedt.components.monitoring.drift import DriftMonitor, Signal, Window, means
from glve_cedt.components.monitoring.feed import feed_alarms, newest_study_age
from glve_cedt.components.monitoring.logged_studies import LoggedStudies
from glve_cedt.components.monitoring.signed_reports import Signed
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.infra.config.settings import MonitorSettings
from glve_cedt.infra.progress import track

CURRENT_WINDOWS, CURRENT_DAYS = 2, timedelta(days=7)  # an alarm is of the last windows, or of those of the last days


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
    agreement = Agreement(logged, signed)
    if len(logged.versions) > 1:
        by = [*by, "model"]
    return replace(
        without_labels,
        scores=agreement.scores(),
        slices={name: {value: agreement.scores(rows) for value, rows in agreement.groups(name).items()} for name in by},
        breaches=agreement.breaches(reader.calibration.bounds, settings.window),
        disagreements=disagreements(agreement, signed),
    )
