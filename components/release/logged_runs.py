"""What MLflow's runs record of a model: where its predictions are, its reader's scores, and its settings."""

from collections.abc import Mapping, Sequence

from glve_cedt.infra.mlflow.tracking import PARENT, Run, Tracker

STEPS_FILE = "steps.json"  # among a flow's files: the names of the steps that it used
CODE_FILE = "code.json"  # likewise: the fingerprint of each source file, and the libraries' versions
READER_SCORES = ("auroc_mean", "macro_f1", "miss_rate", "stated_recall", "present_precision", "possible_precision")
# These bear on no model's answers, or are shown apart.
INCIDENTAL = (
    "seed",
    "train.devices",
    "cluster.",
    "tracking.",
    "storage.",
    "gate.",
    "evaluate.",
    "adapt.",
    "monitor.",
    "listen.",
    "validation.",
)


def predictions_tag(split: str, style: str) -> str:
    """The tag with the address of a run's predictions."""
    return f"{split}_{style}_predictions"


def reader_scores(tracker: Tracker, run_id: str) -> dict[str, dict[str, float]]:
    """By split, on the first data set, from the reader's own run."""
    run = tracker.get(run_id)
    metrics = run.metrics if run else {}
    return {
        split: {name: metrics[f"{split}_{name}"] for name in READER_SCORES if f"{split}_{name}" in metrics}
        for split in ("val", "test")
    }


def is_incidental(key: str) -> bool:
    return key.startswith(INCIDENTAL) and key != "gate.reserve"


def run_settings(tracker: Tracker, run_id: str) -> dict[str, str]:
    """A run's parameters, over those of its parents. Empty for a run that was deleted."""
    run = tracker.get(run_id)
    if not run:
        return {}
    inherited = run_settings(tracker, run.tags[PARENT]) if PARENT in run.tags else {}
    return inherited | {key: value for key, value in run.params.items() if not is_incidental(key)}


def flow_of(run: Run) -> Run:
    """The run at the top of its parents."""
    parent = run.tracker.get(run.tags[PARENT]) if PARENT in run.tags else None
    return flow_of(parent) if parent else run


def differing(settings: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Each run's settings, with only the keys whose values differ between the runs."""
    keys = sorted({key for run in settings for key in run})
    varying = [key for key in keys if len({run[key] for run in settings if key in run}) > 1]
    return [{key: run[key] for key in varying if key in run} for run in settings]
