"""What is measured of some logged studies, for tests of drift."""

import numpy as np
from scipy.special import logit

from glve_cedt.components.data.labels import ABSENT
from glve_cedt.components.data.tables.attributes import ADULT
from glve_cedt.components.monitoring.log import FAILED, REFUSED, UNREAD
from glve_cedt.components.monitoring.logged_studies import LoggedStudies
from glve_cedt.components.reader.profile import principal_axes
from glve_cedt.components.reader.states import STATED

OF_THE_PATIENTS, OF_THE_GREYS = ("age", "children", "women", "portable"), ("brightness", "contrast")
COMPONENTS = 48  # principal components of the features
FARTHEST = 1.5  # times a baseline study's usual distance from the centre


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
