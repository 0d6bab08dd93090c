"""Each window of the log against the site's baseline: what has moved, on which scanner, and why.

Attributes and grey levels are compared with the baseline whichever version has read them. Features and answers are
compared only within a version.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from glve_cedt.components.data.cells import ADULT
from glve_cedt.components.data.records import ABSENT
from glve_cedt.components.monitoring.log import FAILED, REFUSED, RESET, UNREAD
from glve_cedt.components.monitoring.logged_studies import LoggedStudies
from glve_cedt.components.monitoring.two_samples import MIN_SAMPLE, Shift, Tested, mean_bands, share_band, shift
from glve_cedt.components.reader.assessment import STATED
from glve_cedt.components.reader.description import MAIN_COMPONENTS, Profile, nearest_profile, principal_axes
from glve_cedt.components.text.finding_names import noun
from glve_cedt.components.text.wording import listed, percentage

OF_THE_PATIENTS, OF_THE_GREYS = ("age", "children", "women", "portable"), ("brightness", "contrast")
COMPONENTS = 48  # principal components of the features
FARTHEST = 1.5  # times a baseline study's usual distance from the centre
IMAGES, PATIENTS, UNKNOWN = "images", "patients", "unknown"
FALSE_ALARMS = 0.025  # nominally, in a year: half of the 5 % that is promised, since the tests' tails are approximate
WEEKS = 52
FAMILIES = 4  # of tests, which share a window's part of that: features, scanners, attributes and greys, and answers
STILL_THERE = 0.01  # the p-value for explaining a shift that has been found
LEAST_AGE, LEAST_PROBABILITY = 10, 0.05  # of the baseline from the thresholds' data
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
OF_THE_ANSWERS = ("stated", "denials")
PROBABILITY, FEATURES = "probability", "features"
UNNAMED = "the unnamed scanner"
MOST_KEPT = 1000  # the newest windows, which keep their tests


class Measures:
    def __init__(self, logged: LoggedStudies) -> None:
        facts = logged.facts

        def share(column: str, yes: str, no: str) -> np.ndarray:
            return np.select([facts[column] == yes, facts[column] == no], [1, 0], np.nan).astype(np.float32)

        self.logged, self.patients = logged, logged.patients()
        self.versions = facts["version"].cat.codes.to_numpy()
        self.stations, self.station_names = facts["station"].cat.codes.to_numpy(), list(facts["station"].cat.categories)
        self.columns = {name: facts[name].to_numpy(np.float32) for name in ("age", *OF_THE_GREYS)}
        self.columns |= {
            "children": np.where(np.isnan(self.columns["age"]), np.nan, self.columns["age"] < ADULT),
            "women": share("sex", "F", "M"),
            "portable": share("projection", "AP", "PA"),
            "refused": facts["outcome"].isin([REFUSED, FAILED]).to_numpy(),
            "unread": (facts["outcome"] == UNREAD).to_numpy(),
        }


class Sample:
    """Some studies' measures, for the first study of each patient: a patient's studies are not independent."""

    def __init__(self, measures: Measures, rows: np.ndarray) -> None:
        logged, self.rows = measures.logged, rows
        self.versions = set(np.unique(measures.versions[rows]).tolist())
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
        return known_mean(self.values[name])


class Reference:
    """What one version made of the baseline's studies or, if it never read those, of its own first studies."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.centre, self.axes = principal_axes(sample.features, COMPONENTS)
        self.usual = self.components(sample)

    def components(self, sample: Sample) -> np.ndarray:
        """Each study's distance from the centre is capped at FARTHEST, so that one outlier raises no alarm."""
        components = (sample.features - self.centre) @ self.axes
        lengths = np.linalg.norm(components, axis=1, keepdims=True) / max(self.axes.shape[1], 1) ** 0.5
        return components / np.maximum(1, lengths / FARTHEST)


def known_mean(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


class Subject(NamedTuple):
    """What a test of drift is of."""

    name: str  # in MEANS or SHARES, PROBABILITY, FEATURES or, of a scanner, `grey levels` or `image features`
    finding: str = ""
    scanner: str = ""

    @property
    def called(self) -> str:
        """A mean, a share or a probability in a signal's text. The typical probability is that of the mean logit."""
        return f"The typical probability of {noun(self.finding)}" if self.finding else (MEANS | SHARES)[self.name]


@dataclass(frozen=True)
class Signal:
    name: str
    text: str
    cause: str = UNKNOWN
    station: str | None = None


NO_AGES = Signal("no_ages", "The log lacks ages, so the cause may also be other patients, such as children.")
INHERITED = Signal(
    "baseline", f"The studies had drifted when this version took over, so its own are no baseline. {RESET}"
)


@dataclass(frozen=True)
class Window:
    start: str
    end: str
    first: int  # its studies' numbers in the log, in the order of their dates and from 1
    last: int
    n: int
    drift: bool
    signals: list[Signal]
    summary: str
    means: dict[str, float | None]  # of SHARES and MEANS, and the `shift` of the features in standard deviations
    tested: dict[Subject, Tested]  # empty but for the last MOST_KEPT windows

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(replace(self, tested={})).items() if name != "tested"}


class Pair(NamedTuple):
    """Two samples, and their values, [studies, columns]."""

    before: Sample
    after: Sample
    old: np.ndarray
    new: np.ndarray


class DriftMonitor:
    def __init__(self, logged: LoggedStudies, baseline: np.ndarray) -> None:
        """`baseline` holds row numbers of the log. Older studies, such as forwarded priors, are in no window."""
        self.logged, self.measures = logged, Measures(logged)
        self.baseline = Sample(self.measures, baseline)
        self.later = np.setdiff1d(np.arange(int(np.median(baseline)), len(logged)), baseline)
        self.references = {version: self._reference(version) for version in np.unique(self.measures.versions).tolist()}

    def windows(self, size: int) -> Iterator[Window]:
        """Whole ones. A site with more than one a week gets stricter tests, so that a year has no more false alarms."""
        dates, versions = self.logged.facts["date"].to_numpy(), self.measures.versions
        windows = self.later[: len(self.later) // size * size].reshape(-1, size)
        ends = dates[windows[:, -1]]
        in_a_year = np.arange(1, len(ends) + 1) - ends.searchsorted(ends - np.timedelta64(364, "D"), "right")
        began_in_drift: dict[int, bool] = {}  # by version
        signals: list[Signal] = []
        for number, (rows, count) in enumerate(zip(windows, in_a_year, strict=True)):
            version = int(np.bincount(versions[rows]).argmax())
            reference, sample = self.references[version], Sample(self.measures, rows)
            began_in_drift.setdefault(version, bool(signals) and reference.sample.rows[-1] not in self.baseline.rows)
            own = np.setdiff1d(rows[versions[rows] == version], reference.sample.rows, assume_unique=True)
            of_the_version = sample if len(own) == size else Sample(self.measures, own)
            features = Pair(reference.sample, of_the_version, reference.usual, reference.components(of_the_version))
            greys = Pair(self.baseline, sample, self.baseline.greys, sample.greys)
            tested, signals = self._tests(greys, features, FALSE_ALARMS / max(WEEKS, count) / FAMILIES)
            if began_in_drift[version]:
                signals.append(INHERITED)
            start, end = (str(pd.Timestamp(day).date()) for day in dates[rows[[0, -1]]])
            moved = float(np.linalg.norm(features.new.mean(axis=0)[:MAIN_COMPONENTS])) if len(features.new) else None
            first, last = (rows[[0, -1]] + 1).tolist()
            kept = tested if number >= len(windows) - MOST_KEPT else {}
            summary = _summary(signals)
            yield Window(start, end, first, last, size, bool(signals), signals, summary, means(sample, moved), kept)

    def against_thresholds_data(self, version: str, profiles: Mapping[str, Profile]) -> list[Signal] | None:
        """The version's baseline against the nearest data set that set its thresholds. None if either is lacking."""
        if version not in self.logged.versions:
            return None
        sample = self.references[self.logged.facts["version"].cat.categories.get_loc(version)].sample
        nearest = nearest_profile(profiles, sample.features)
        if not nearest:
            return None
        dataset, signals = nearest.dataset, []
        profile, age = profiles[dataset], sample.mean("age")
        if nearest.is_far:
            text = f"The image features lie {nearest.distance:.1f} standard deviations from those of {dataset}."
            signals.append(Signal(FEATURES, text))
        if age is not None and profile.age is not None and abs(age - profile.age) >= LEAST_AGE:
            signals.append(Signal("age", f"The mean age is {age:.0f}, and in {dataset} {profile.age:.0f}.", PATIENTS))
        for finding, column in zip(self.logged.findings, sample.probabilities.T, strict=True):
            here, there = known_mean(column), profile.probabilities.get(finding)
            if here and there and abs(here - there) >= max(LEAST_PROBABILITY, min(here, there)):
                both = f"{percentage(here)}, and in {dataset} {percentage(there)}"
                text = f"The mean probability of {noun(finding)} is {both}."
                signals.append(Signal(f"{finding}_probability", text))
        return signals

    def _reference(self, version: int) -> Reference:
        baseline = self.baseline.rows
        rows, later = (rows[self.measures.versions[rows] == version] for rows in (baseline, self.later))
        if 2 * len(rows) < len(baseline):
            rows = np.concatenate([rows, later])[: len(baseline)]
        return Reference(Sample(self.measures, rows))

    def _tests(self, greys: Pair, features: Pair, level: float) -> tuple[dict[Subject, Tested], list[Signal]]:
        """All that is tested, and the signals among it. Each family of tests has this `level`."""
        tests: dict[Subject, Tested | None] = {}
        each = level / (len(MEANS) + len(SHARES))
        for name in MEANS | SHARES:
            pair = features if name in OF_THE_ANSWERS else greys
            old, new = pair.before.values[name], pair.after.values[name]
            if name in SHARES:
                tests[Subject(name)] = share_band(old, new, each)
            else:
                tests[Subject(name)] = _if_tested(mean_bands(old[:, None], new[:, None], each)[0])
        findings = self.logged.findings
        bands = expit(mean_bands(features.before.logits, features.after.logits, level / len(findings)))
        for finding, band in zip(findings, bands, strict=True):
            tests[Subject(PROBABILITY, finding)] = _if_tested(band, is_share=True)
        tested = {subject: test for subject, test in tests.items() if test}
        signals = [_moved(subject, test) for subject, test in tested.items() if test.is_outside]

        if moved := shift(features.old, features.new):
            tested[Subject(FEATURES)] = moved.tested(level)
            if tested[Subject(FEATURES)].is_outside:
                text = f"The image features have moved by {moved.size:.1f} standard deviations."
                signals.append(Signal(FEATURES, text))
        by_station = _station_shifts(greys, features, adjusted=False)
        for station, shifts in by_station.items():
            scanner = self.measures.station_names[station] or UNNAMED
            for measure, moved in shifts.items():
                tested[Subject(measure, scanner=scanner)] = moved.tested(level / (2 * len(by_station)))
        is_seen = any(test.is_outside for test in tested.values())
        return tested, self._explained(signals, greys, features) if is_seen else []

    def _explained(self, signals: list[Signal], greys: Pair, features: Pair) -> list[Signal]:
        """The images have changed if a shift remains among like patients. Without one, it is the mix of patients."""
        base, sample = greys.before, greys.after
        by_station = _station_shifts(greys, features, adjusted=True)
        stations = [key for key, shifts in by_station.items() if _is_still_there(shifts.values(), 2 * len(by_station))]
        remains = _is_still_there((shift(pair.old, pair.new, _case_mix(pair)) for pair in (greys, features)), 2)
        is_local = bool(stations) and set(stations) != set(sample.stations.tolist())
        cause = IMAGES if remains or is_local else PATIENTS
        if cause == PATIENTS and {signal.name for signal in signals} <= {"refused", "unread"}:
            cause = UNKNOWN
        explained = [replace(signal, cause=cause) if signal.cause == UNKNOWN else signal for signal in signals]
        for station in stations if cause == IMAGES else ():
            name = self.measures.station_names[station]
            before, after = (side.greys[side.stations == station, 0] for side in (base, sample))
            text = f"The baseline has no image of {name or UNNAMED}."
            if len(before):
                text = f"On {name or UNNAMED}, the mean grey level went from {before.mean():.2f} to {after.mean():.2f}."
            explained.append(Signal("scanner", text, IMAGES, name or None))
        if cause == IMAGES and not is_local and np.isnan(sample.values["age"]).mean() > 0.5:
            explained.append(NO_AGES)
        return explained or [Signal(FEATURES, "The image features have moved on one scanner.", cause)]


def means(sample: Sample, moved: float | None) -> dict[str, float | None]:
    return {"shift": moved} | {name: sample.mean(name) for name in (*MEANS, *SHARES)}


def _if_tested(band: np.ndarray, is_share: bool = False) -> Tested | None:
    usual, value, low, high = band.tolist()
    return None if math.isnan(value) else Tested(usual, value, low, high, is_share)


def _moved(subject: Subject, test: Tested) -> Signal:
    name = f"{subject.finding}_{PROBABILITY}" if subject.finding else subject.name
    then, now = (percentage(value) if test.is_share else f"{value:.3g}" for value in (test.usual, test.value))
    cause = PATIENTS if name in OF_THE_PATIENTS else UNKNOWN
    return Signal(name, f"{subject.called} went from {then} to {now}.", cause)


def _station_shifts(greys: Pair, features: Pair, adjusted: bool) -> dict[int, dict[str, Shift]]:
    """Each scanner against its own baseline. One that the baseline lacks is tested against all of it."""

    def shifts(station: int) -> Iterator[tuple[str, Shift]]:
        for measure, pair in {"grey levels": greys, "image features": features}.items():
            now, then = pair.after.stations == station, pair.before.stations == station
            then = then if then.any() else ~then
            attributes = np.vstack([pair.before.attributes[then], pair.after.attributes[now]])
            if moved := shift(pair.old[then], pair.new[now], _centred(attributes) if adjusted else None):
                yield measure, moved

    stations = np.flatnonzero(np.bincount(greys.after.stations) >= MIN_SAMPLE).tolist()
    return {station: dict(shifts(station)) for station in stations}


def _is_still_there(shifts: Iterable[Shift | None], tests: int) -> bool:
    return any(moved and moved.p_value < STILL_THERE / tests for moved in shifts)


def _case_mix(pair: Pair) -> np.ndarray:
    """Both samples' attributes and, if one version has read them all, the main components of its logits."""
    attributes = _centred(np.vstack([pair.before.attributes, pair.after.attributes]))
    if len(pair.before.versions | pair.after.versions) > 1:
        return attributes
    logits = _centred(np.vstack([pair.before.logits, pair.after.logits]))
    return np.hstack([attributes, logits @ principal_axes(logits, 3)[1]])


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
    if sentences and INHERITED in signals:
        sentences.append(INHERITED.text)
    return " ".join(sentences or [signal.text for signal in signals])


def _centred(values: np.ndarray) -> np.ndarray:
    """Each column less its mean, with 0 in the place of NaN."""
    return np.nan_to_num(values - np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(1))
