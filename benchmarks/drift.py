"""False and true alarms on real films: python benchmarks/drift.py MODEL ADULTS CHILDREN

Each folder holds frontal films, one a patient: at least 950 adults and 150 children. Logs are drawn from their records,
with three scanners at random.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import glve_cedt
from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.monitoring.drift import DriftMonitor, Window
from glve_cedt.components.monitoring.log import PredictionLog, version_of
from glve_cedt.components.monitoring.logged_studies import LoggedStudies, read_log
from glve_cedt.components.serving.given_studies import GivenStudy
from glve_cedt.components.serving.many_studies import read_each
from glve_cedt.infra.storage.workspace import Workspace

ADULTS, CHANGED, BASELINE, WINDOW, TRIALS = 800, 150, 300, 100, 100
SCANNERS = ("A", "B", "C")


def records(predictor: Predictor, films: list[Path], folder: Path) -> LoggedStudies:
    log = PredictionLog(Workspace(folder / "workspace"), None)
    studies = {str(number): GivenStudy([ImageFile(str(film), "frontal")]) for number, film in enumerate(films)}
    list(read_each(predictor, studies, into=log))
    logged = read_log(log, version_of(predictor))
    assert logged
    return logged


def windows(pool: LoggedStudies, rows: np.ndarray, stations: np.ndarray, ages: np.ndarray | float) -> list[Window]:
    days = np.datetime64("2026-01-05", "s") + (np.arange(len(rows)) * 7 // WINDOW).astype("timedelta64[D]")
    facts = pool.facts.iloc[rows].reset_index(drop=True).assign(date=days, station=pd.Categorical(stations), age=ages)
    drawn = replace(
        pool,
        facts=facts,
        probabilities=pool.probabilities[rows],
        states=pool.states[rows],
        features=pool.features[rows],
    )
    return list(DriftMonitor(drawn, np.arange(BASELINE)).windows(WINDOW))


def report(pool: LoggedStudies) -> None:
    """The pool has ADULTS records, then CHANGED with a gamma of 1.5, and then CHANGED children."""
    random, size = np.random.default_rng(0), BASELINE + 52 * WINDOW
    years = [
        windows(pool, random.integers(ADULTS, size=size), random.choice(SCANNERS, size), np.nan)
        for _ in range(2 * TRIALS)
    ]
    alarmed = [any(week.drift for week in year) for year in years]
    print(f"Years without a change that have an alarm: {np.mean(alarmed):.1%}")
    size = BASELINE + 2 * WINDOW
    cases = {
        "A gamma of 1.5 on scanner C": "changed on C.",
        "20 % children": "patients has",
        "The same, without ages": "images have",
    }
    for case, cause in cases.items():
        summaries = []
        for _ in range(TRIALS):
            rows, stations = random.integers(ADULTS, size=size), random.choice(SCANNERS, size)
            is_gamma = "gamma" in case
            changed = (np.arange(size) >= BASELINE) & (stations == "C" if is_gamma else random.random(size) < 0.2)
            rows[changed] = ADULTS + CHANGED * (not is_gamma) + random.integers(CHANGED, size=changed.sum())
            ages = np.where(changed, 3, random.integers(20, 90, size)) if case == "20 % children" else np.nan
            summaries.append(" ".join(window.summary for window in windows(pool, rows, stations, ages)).strip())
        alarms, named = np.mean(list(map(bool, summaries))), np.mean([cause in summary for summary in summaries])
        print(f"{case}: an alarm within two windows in {alarms:.0%}, which says '{cause}' in {named:.0%}")


def pool_of(model: str, adults: str, children: str) -> LoggedStudies:
    films = sorted(Path(adults).iterdir())[: ADULTS + CHANGED]
    with tempfile.TemporaryDirectory() as name:
        for place in range(ADULTS, ADULTS + CHANGED):
            darker = (
                Image.open(films[place]).convert("L").point([round(255 * (grey / 255) ** 1.5) for grey in range(256)])
            )
            films[place] = Path(name, f"{place}.png")
            darker.save(films[place])
        young = sorted(Path(children).iterdir())
        return records(glve_cedt.load(model), films + young[:: len(young) // CHANGED][:CHANGED], Path(name))


if __name__ == "__main__":
    if sys.argv[1:]:
        report(pool_of(*sys.argv[1:]))
    else:
        print("Skipped: give a model, a folder of adults' films and one of children's.")
