"""The settings that runs and versions were trained with, and where they differ."""

from collections.abc import Mapping, Sequence

from glve_cedt.infra.mlflow.tracking import PARENT, Tracker

# These bear on no model's answers, or are shown apart.
INCIDENTAL = ("seed", "train.devices", "cluster.", "tracking.", "storage.", "gate.", "evaluate.")


def is_incidental(key: str) -> bool:
    return key.startswith(INCIDENTAL) and key != "gate.reserve"


def run_settings(tracker: Tracker, run_id: str) -> dict[str, str]:
    """A run's parameters, over those of its parents. Empty for a run that was deleted."""
    if not (run := tracker.get(run_id)):
        return {}
    inherited = run_settings(tracker, run.tags[PARENT]) if PARENT in run.tags else {}
    return inherited | {key: value for key, value in run.params.items() if not is_incidental(key)}


def differing(settings: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Each with only the keys for which some other has another value."""
    keys = sorted({key for one in settings for key in one})
    varying = [key for key in keys if len({one[key] for one in settings if key in one}) > 1]
    return [{key: one[key] for key in varying if key in one} for one in settings]
