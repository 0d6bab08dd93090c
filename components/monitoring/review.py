"""All that `glve monitor` finds in one version's log."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from typing import Any

from glve_cedt.components.monitoring.agreement import Agreement, Breach, Disagreement, Scores
from glve_cedt.components.monitoring.drift import DriftMonitor, Signal, Window
from glve_cedt.components.monitoring.logged_studies import LoggedStudies
from glve_cedt.components.monitoring.signed_reports import Signed
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.infra.config.settings import MonitorSettings
from glve_cedt.infra.progress import track

CURRENT_WINDOWS, CURRENT_DAYS = 2, timedelta(days=7)  # an alarm is of the last windows, or of those of the last days


@dataclass(frozen=True)
class Review:
    n: int
    settings: MonitorSettings
    baseline: dict[str, float | None]  # as a window's `means`
    against_thresholds_data: list[Signal] | None
    windows: list[Window]
    signed: Signed | None = None
    scores: Scores | None = None
    slices: dict[str, dict[str, Scores]] = field(default_factory=dict)
    breaches: list[Breach] = field(default_factory=list)
    disagreements: list[Disagreement] = field(default_factory=list)

    @property
    def alarms(self) -> list[str]:
        since = str(date.fromisoformat(self.windows[-1].end) - CURRENT_DAYS) if self.windows else ""
        earlier, last = self.windows[:-CURRENT_WINDOWS], self.windows[-CURRENT_WINDOWS:]
        current = [window for window in earlier if window.end > since] + last
        drifted = [window for window in current if window.drift]
        of_windows = [f"From {window.start} to {window.end}: {window.summary}" for window in drifted[-CURRENT_WINDOWS:]]
        return list(dict.fromkeys([*reversed(of_windows), *(breach.text for breach in self.breaches)]))

    @property
    def verdict(self) -> str:
        if self.alarms:
            return " ".join(self.alarms[:3])
        if not self.windows:
            needed = self.settings.baseline + self.settings.window
            return f"No alarm, but testing for drift takes {needed:,} studies, and the log has {self.n:,}."
        earlier = sum(window.drift for window in self.windows)
        return (
            f"No alarm. Of {len(self.windows):,} windows, {earlier or 'none'} drifted{' earlier' if earlier else ''}."
        )

    def to_json(self) -> dict[str, Any]:
        """It holds no id of a study."""
        differences = self.against_thresholds_data
        return {
            **(asdict(self.scores) if self.scores else {"metrics": {}, "intervals": {}, "findings": {}, "tally": None}),
            "n": self.n,
            "drift": bool(self.alarms),
            "alarms": self.alarms,
            "baseline": {
                "means": self.baseline,
                "signals": None if differences is None else list(map(asdict, differences)),
            },
            "windows": list(map(asdict, self.windows)),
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
    reader: ReaderDescription,
    signed: Signed | None,
    by: Sequence[str],
    settings: MonitorSettings,
) -> Review:
    monitor = DriftMonitor(logged, settings.baseline)
    count = max(0, len(logged) - settings.baseline) // settings.window
    windows = list(track(monitor.windows(settings.window), "Testing the windows", count))
    baseline, differences = monitor.means(monitor.baseline), monitor.against_thresholds_data(reader.profiles)
    without_labels = Review(len(logged), settings, baseline, differences, windows, signed)
    if not (signed and signed.studies):
        return without_labels
    agreement = Agreement(logged, signed)
    return replace(
        without_labels,
        scores=agreement.scores(),
        slices={name: {value: agreement.scores(rows) for value, rows in agreement.groups(name).items()} for name in by},
        breaches=agreement.breaches(reader.calibration, settings.window),
        disagreements=agreement.disagreements(),
    )
