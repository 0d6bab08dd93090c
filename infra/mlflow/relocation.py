"""MLflow records absolute paths. When a workspace has been moved or copied, they are pointed at its new place."""

import json
import logging
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit
from urllib.request import url2pathname

from glve_cedt.infra.storage.workspace import Workspace

PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "tags": ["value"],
    "model_versions": ["source", "storage_location"],
    "model_version_tags": ["value"],
}

log = logging.getLogger(__name__)


def follow_workspace(workspace: Workspace) -> None:
    """Rewrite the paths. The artifact location of MLflow's default experiment tells where the workspace was."""
    with closing(sqlite3.connect(workspace.mlflow_database, timeout=60)) as database, database:
        [location] = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        old_uri = location.rpartition("/mlflow/artifacts")[0]  # empty if the artifacts are not in a workspace
        if not old_uri.startswith("file:") or old_uri == workspace.root.as_uri():
            return
        old_root = url2pathname(urlsplit(old_uri).path)
        for old, new in ((f"{old_uri}/", f"{workspace.root.as_uri()}/"), (f"{old_root}/", f"{workspace.root}/")):
            for table, columns in PATH_COLUMNS.items():
                for column in columns:
                    moved = f"{column} = :new || substr({column}, length(:old) + 1) WHERE instr({column}, :old) = 1"
                    database.execute(f"UPDATE {table} SET {moved}", {"old": old, "new": new})
        # Paths inside JSON values are found by their opening quote, so only the closing quote is cut off.
        old_and_new = [json.dumps(f"{root}/")[:-1] for root in (old_root, workspace.root)]
        for table, column in (("datasets", "dataset_source"), ("tags", "value"), ("model_version_tags", "value")):
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", old_and_new)
    log.info("This workspace was at %s before. MLflow's records now point to %s.", old_root, workspace.root)
