"""Each window of the log against the site's baseline: what has moved, on which scanner, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit

from glve_cedt.components.data.labels import ABSENT
from glve_cedt.components.data.tables.attributes import ADULT
from glve_cedt.components.monitoring.log import FAILED, REFUSED, UNREAD
from glve_cedt.components.monitoring.logged_studies import LoggedStudies
from glve_cedt.components.monitoring.two_samples import MIN_SAMPLE, mean_tests, share_test, shift_test
from glve_cedt.components.reader.profile import Profile
from glve_cedt.components.reader.states import STATED
from glve_cedt.components.text.wording import listed
from glve_cedt.components.writer.editor.finding_names import noun

IMAGES, PATIENTS, UNKNOWN = "images", "patients", "unknown"
COMPONENTS = 48  # principal components of the features
MAIN = slice(16)  # the leading components. Reported distances use only these, which are less noisy.
FARTHEST = 1.5  # times a baseline study's usual distance from the centre
FALSE_ALARMS = 0.025  # nominally, in a year: half of the 5 % that is promised, since the tests' tails are approximate
WEEKS = 52
FAMILIES = 4  # of tests, which share a window's part of that: features, scanners, attributes and greys, and answers
STILL_THERE = 0.01  # the p-value for explaining a shift that has been found
LEAST_DISTANCE, LEAST_AGE, LEAST_PROBABILITY = 1.5, 10, 0.05  # of the baseline from the thresholds' data
SHARES = {
    "children": "The share of children",
    "women": "The share of women",
    "portable": "The share of AP films",
    "refused": "The share of refused or unreadable studies",
    "unread": "The share of unread studies",
}
MEANS = {
    "age": "The mean age",
    "brightness": "The images' mean grey level",
    "contrast": "The images' contrast",
    "stated": "The number of stated findings in a study",
    "denials": "The number of denials in a study",
}
OF_THE_PATIENTS, OF_THE_GREYS = ("age", "children", "women", "portable"), ("brightness", "contrast")


@dataclass(frozen=True)
class Signal:
    name: str
    text: str
    cause: str = UNKNOWN
    station: str | None = None


NO_AGES = Signal("no_ages", "The log lacks ages, so the cause may also be other patients, such as children.")


@dataclass(frozen=True)
class Window:
    start: str
    end: str
    n: int
    drift: bool
    signals: list[Signal]
    summary: str
    means: dict[str, float | None]  # of SHARES and MEANS, and the `shift` of the features in standard deviations


class Sample:
    """Some studies' measures, for the first study of each patient: a patient's studies are not independent."""

    def __init__(self, measures: "Measures", rows: np.ndarray) -> None:
        logged = measures.logged
        rows = rows[np.sort(np.unique(measures.patients[rows], return_index=True)[1])]
        self.values = {name: column[rows].astype(float) for name, column in measures.columns.items()}
        is_answered = ~np.isnan(logged.features[rows, 0])
        for name, states in {"stated": STATED, "denials": (ABSENT,)}.items():
            self.values[name] = np.where(is_answered, logged.has_state(rows, *states).sum(axis=1), np.nan)
        rows = rows[is_answered]  # the rest have only these
        self.features = logged.features[rows].astype(float)
        self.probabilities = logged.probabilities[rows].astype(float)
        self.logits = logit(self.probabilities.clip(1e-4, 1 - 1e-4))
        self.stations = measures.stations[rows]
        self.greys, self.attributes = (
            np.column_stack([self.values[name][is_answered] for name in names])
            for names in (OF_THE_GREYS, OF_THE_PATIENTS)
        )

    def mean(self, name: str) -> float | None:
        return _mean(self.values[name])


class Measures:
    def __init__(self, logged: LoggedStudies) -> None:
        facts = logged.facts

        def share(column: str, yes: str, no: str) -> np.ndarray:
            return np.select([facts[column] == yes, facts[column] == no], [1, 0], np.nan).astype(np.float32)

        self.logged, self.patients = logged, logged.patients()
        self.stations, self.station_names = facts["station"].cat.codes.to_numpy(), list(facts["station"].cat.categories)
        self.columns = {name: facts[name].to_numpy(np.float32) for name in ("age", *OF_THE_GREYS)}
        self.columns |= {
            "children": np.where(np.isnan(self.columns["age"]), np.nan, self.columns["age"] < ADULT),
            "women": share("sex", "F", "M"),
            "portable": share("projection", "AP", "PA"),
            "refused": facts["outcome"].isin([REFUSED, FAILED]).to_numpy(),
            "unread": (facts["outcome"] == UNREAD).to_numpy(),
        }


class DriftMonitor:
    def __init__(self, logged: LoggedStudies, baseline: int) -> None:
        self.logged, self.measures, self.size = logged, Measures(logged), min(baseline, len(logged))
        self.baseline = Sample(self.measures, np.arange(self.size))
        self.centre, self.axes = _principal_axes(self.baseline.features, COMPONENTS)
        self.usual = self._components(self.baseline)

    def windows(self, size: int) -> Iterator[Window]:
        """Whole ones. A site with more than one a week gets stricter tests, so that a year has no more false alarms."""
        dates = self.logged.facts["date"].to_numpy()
        starts = np.arange(self.size, len(dates) - size + 1, size)
        ends = dates[starts + size - 1]
        in_a_year = np.arange(1, len(ends) + 1) - ends.searchsorted(ends - np.timedelta64(364, "D"), "right")
        for start, end, count in zip(starts, ends, in_a_year, strict=True):
            sample = Sample(self.measures, np.arange(start, start + size))
            signals = self._signals(sample, FALSE_ALARMS / max(WEEKS, count) / FAMILIES)
            days = (str(pd.Timestamp(day).date()) for day in (dates[start], end))
            yield Window(next(days), next(days), size, bool(signals), signals, _summary(signals), self.means(sample))

    def means(self, sample: Sample) -> dict[str, float | None]:
        shift = float(np.linalg.norm(self._components(sample).mean(axis=0)[MAIN])) if len(sample.features) else None
        return {"shift": shift} | {name: sample.mean(name) for name in (*MEANS, *SHARES)}

    def against_thresholds_data(self, profiles: Mapping[str, Profile]) -> list[Signal] | None:
        """The baseline against the nearest data set that set the thresholds. None if the model doesn't record any."""
        if not profiles or len(self.usual) < MIN_SAMPLE:
            return None

        def distance(dataset: str) -> float:
            centre = np.pad(profiles[dataset].features, (0, len(self.centre) - len(profiles[dataset].features)))
            return float(np.linalg.norm((centre - self.centre) @ self.axes[:, MAIN]))

        nearest, signals = min(profiles, key=distance), []
        profile, age = profiles[nearest], self.baseline.mean("age")
        by_chance = (self.axes[:, MAIN].shape[1] * (1 / len(self.usual) + 1 / profile.studies)) ** 0.5
        if distance(nearest) >= LEAST_DISTANCE + by_chance:
            text = f"The reader's features lie {distance(nearest):.1f} standard deviations from those of {nearest}."
            signals.append(Signal("features", text))
        if age is not None and profile.age is not None and abs(age - profile.age) >= LEAST_AGE:
            signals.append(Signal("age", f"The mean age is {age:.0f}, and in {nearest} {profile.age:.0f}.", PATIENTS))
        for finding, column in zip(self.logged.findings, self.baseline.probabilities.T, strict=True):
            here, there = _mean(column), profile.probabilities.get(finding)
            if here and there and abs(here - there) >= max(LEAST_PROBABILITY, min(here, there)):
                text = f"The mean probability of {noun(finding)} is {here:.2f}, and in {nearest} {there:.2f}."
                signals.append(Signal(f"{finding}_probability", text))
        return signals

    def _components(self, sample: Sample) -> np.ndarray:
        """Each study's distance from the centre is capped at FARTHEST, so that one outlier raises no alarm."""
        components = (sample.features - self.centre) @ self.axes
        lengths = np.linalg.norm(components, axis=1, keepdims=True) / max(self.axes.shape[1], 1) ** 0.5
        return components / np.maximum(1, lengths / FARTHEST)

    def _signals(self, sample: Sample, level: float) -> list[Signal]:
        base, components = self.baseline, self._components(sample)
        names = [*MEANS, *SHARES]
        p_values = [
            *mean_tests(*(np.column_stack([side.values[name] for name in MEANS]) for side in (base, sample))),
            *(share_test(base.values[name], sample.values[name]) for name in SHARES),
        ]
        signals = [self._moved(name, sample) for name, p in zip(names, p_values, strict=True) if p < level / len(names)]
        for column in np.flatnonzero(mean_tests(base.logits, sample.logits) < level / len(self.logged.findings)):
            finding, (before, after) = (
                self.logged.findings[column],
                (_mean(side.probabilities[:, column]) for side in (base, sample)),
            )
            text = f"The mean probability of {noun(finding)} went from {before:.3f} to {after:.3f}."
            signals.append(Signal(f"{finding}_probability", text))
        if shift_test(self.usual, components) < level:
            signals.append(Signal("features", "The reader's features have moved."))
        by_station = self._station_tests(sample, components, adjusted=False)
        is_seen = bool(signals) or any(p < level / len(by_station) for p in by_station.values())
        return self._explained(signals, sample, components) if is_seen else []

    def _moved(self, name: str, sample: Sample) -> Signal:
        before, after = (
            format(side.mean(name), ".0%" if name in SHARES else ".3g") for side in (self.baseline, sample)
        )
        return Signal(
            name,
            f"{(SHARES | MEANS)[name]} went from {before} to {after}.",
            PATIENTS if name in OF_THE_PATIENTS else UNKNOWN,
        )

    def _station_tests(self, sample: Sample, components: np.ndarray, adjusted: bool) -> dict[int, float]:
        """Each scanner against its own baseline. One that the baseline lacks is tested against all of it."""
        base, p_values = self.baseline, {}
        for station in np.flatnonzero(np.bincount(sample.stations) >= MIN_SAMPLE).tolist():
            now, then = sample.stations == station, base.stations == station
            then = then if then.any() else ~then
            covariates = _centred(np.vstack([base.attributes[then], sample.attributes[now]])) if adjusted else None
            pairs = ((self.usual, components), (base.greys, sample.greys))
            p_values[station] = 2 * min(shift_test(before[then], after[now], covariates) for before, after in pairs)
        return p_values

    def _explained(self, signals: list[Signal], sample: Sample, components: np.ndarray) -> list[Signal]:
        """The images have changed if a shift remains among like patients. Without one, it is the mix of patients."""
        base = self.baseline
        by_station = self._station_tests(sample, components, adjusted=True)
        stations = [station for station, p in by_station.items() if p < STILL_THERE / len(by_station)]
        attributes = _centred(np.vstack([base.attributes, sample.attributes]))
        logits = _centred(np.vstack([base.logits, sample.logits]))
        disease = logits @ _principal_axes(logits, 3)[1]
        test = partial(shift_test, covariates=np.hstack([attributes, disease]))
        remains = min(test(self.usual, components), test(base.greys, sample.greys)) < STILL_THERE / 2
        is_local = bool(stations) and set(stations) != set(sample.stations.tolist())
        cause = IMAGES if remains or is_local else PATIENTS
        if cause == PATIENTS and {signal.name for signal in signals} <= {"refused", "unread"}:
            cause = UNKNOWN
        explained = [replace(signal, cause=cause) if signal.cause == UNKNOWN else signal for signal in signals]
        for station in stations if cause == IMAGES else ():
            name = self.measures.station_names[station]
            before, after = (side.greys[side.stations == station, 0] for side in (base, sample))
            text = f"The images of {name or 'the unnamed scanner'} "
            if len(before):
                text += f"have changed: their mean grey level was {before.mean():.2f}, and is {after.mean():.2f}."
            else:
                text += "are unlike the baseline's, which has none of them."
            explained.append(Signal("scanner", text, IMAGES, name or None))
        if cause == IMAGES and not is_local and np.isnan(sample.values["age"]).mean() > 0.5:
            explained.append(NO_AGES)
        return explained or [Signal("features", "The reader's features have moved on one scanner.", cause)]


def _summary(signals: list[Signal]) -> str:
    sentences = []
    if any(signal.cause == IMAGES for signal in signals):
        stations = [signal.station for signal in signals if signal.station]
        sentences.append(f"The images have changed{f' on {listed(stations)}' if stations else ''}.")
    if NO_AGES in signals:
        sentences.append(NO_AGES.text)
    if any(signal.cause == PATIENTS for signal in signals):
        moved = [signal.text for signal in signals if signal.name in OF_THE_PATIENTS]
        sentences += ["The mix of patients has changed.", *moved]
    return " ".join(sentences or [signal.text for signal in signals])


def _principal_axes(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and axes [width, components] along which the values have a variance of 1."""
    if len(values) < MIN_SAMPLE:
        return np.zeros(values.shape[1]), np.zeros((values.shape[1], 0))
    variances, axes = np.linalg.eigh(np.cov(values.T))
    kept = np.flatnonzero(variances > 1e-6 * variances.max())[::-1][:most]
    return values.mean(axis=0), axes[:, kept] / np.sqrt(variances[kept])


def _centred(values: np.ndarray) -> np.ndarray:
    """Each column less its mean, with 0 in the place of NaN."""
    return np.nan_to_num(values - np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1))


def _mean(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None
