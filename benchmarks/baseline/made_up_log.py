"""A prediction log of made-up studies: two scanners, adults, and a reader whose features follow the disease."""

import numpy as np
import pandas as pd
from scipy.special import expit

from glve_cedt.components.monitoring.log import READ
from glve_cedt.components.monitoring.logged_studies import STATES, LoggedStudies, LoggedVersion

FINDINGS = ("cardiomegaly", "edema", "pleural_effusion")
VERSION = "made up"


def made_up_log(
    random: np.random.Generator, count: int, prevalence: float | np.ndarray = 0.2
) -> tuple[LoggedStudies, np.ndarray]:
    """With the truth, [studies, findings]. A hundred studies come in a week."""
    truth = random.random((count, len(FINDINGS))) < np.reshape(prevalence, (-1, 1))
    scores = random.normal(size=truth.shape) + 3 * truth
    features = random.standard_t(5, (count, 64)) / np.arange(1, 65)
    features[:, :3] = scores
    dates = np.datetime64("2026-01-05", "s") + (np.arange(count) * 0.07).astype("timedelta64[D]")
    facts = {
        "key": np.arange(count),
        "logged_at": pd.Timestamp.now("UTC"),
        **dict.fromkeys(("date", "study_date"), dates),
        **{name: pd.Categorical([VERSION] * count) for name in ("version", "model")},
        **{name: [f"{name}{number}" for number in range(count)] for name in ("study", "accession", "patient")},
        "station": pd.Categorical(random.choice(["CR1", "DX2"], count)),
        "sex": pd.Categorical(random.choice(["F", "M"], count)),
        "projection": pd.Categorical(random.choice(["PA", "AP"], count)),
        "outcome": pd.Categorical([READ] * count),
        "age": random.integers(20, 90, count).astype(float),
        "brightness": random.normal(0.5, 0.06, count),
        "contrast": random.normal(0.25, 0.03, count),
    }
    probabilities = expit(3 * scores - 5.9)
    states = np.select(
        [probabilities >= 0.75, probabilities >= 0.25, scores < 1.5],
        list(map(STATES.index, ("present", "possible", "absent"))),
        STATES.index("indeterminate"),
    )
    versions = {VERSION: LoggedVersion(VERSION, None)}
    return LoggedStudies(FINDINGS, pd.DataFrame(facts), probabilities, states, features, versions), truth
