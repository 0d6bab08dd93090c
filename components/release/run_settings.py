"""The settings that runs and versions were trained with, and where they differ."""

from collections.abc import Mapping, Sequence

from glve_cedt.infra.mlflow.tracking import PARENT, Tracker

# These bear on no model's answers, or are shown apart.
INCIDENTAL = ("seed", "train.devices", "cluster.", "tracking.", "storage.", "gate.", "evaluate.")


def is_incidental(key: str) -> bool:
    return key.startswith(INCIDENTAL) and key != "gate.reserve"


def run_settings(tracker: Tracker, run_id: str) -> dict[str, str]:
    """A run's parameters, over those of its parents. Empty for a run that was deleted."""
    run = tracker.get(run_id)
    if not run:
        return {}
    inherited = run_settings(tracker, run.tags[PARENT]) if PARENT in run.tags else {}
    return inherited | {key: value for key, value in run.params.items() if not is_incidental(key)}


def differing(settings: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Each run's settings, with only the keys whose values differ between the runs."""
    keys = sorted({key for run in settings for key in run})
    varying = [key for key in keys if len({run[key] for run in settings if key in run}) > 1]
    return [{key: run[key] for key in varying if key in run} for run in settings]
