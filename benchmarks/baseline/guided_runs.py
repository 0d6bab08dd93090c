"""The workspace's finished `guided` runs on real data, from MLflow."""

from typing import Any

from glve_cedt.infra.mlflow.tracking import Tracker
from glve_cedt.infra.storage.workspace import Workspace

FINISHED = "attributes.status = 'FINISHED' and tags.data = 'real'"


def guided_runs() -> list[tuple[Any, list[Any]]]:
    """Each with its seeds' runs. Those that scored the test split come first, and then the newest."""
    workspace = Workspace.current()
    if not workspace.mlflow.exists():
        return []
    tracker = Tracker(workspace)
    runs = tracker.client.search_runs([tracker.experiment("glve-cedt")], FINISHED)
    seeds = [run for run in runs if "seed" in run.data.params]
    return [
        (run, [seed for seed in seeds if seed.data.tags["mlflow.parentRunId"] == run.info.run_id])
        for run in sorted(runs, key=lambda run: "test_reports" not in run.data.tags)
        if run.data.tags.get("flow") == "train" and run.data.params["variant"] == "guided"
    ]
