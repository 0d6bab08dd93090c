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
    """The artifacts of MLflow's default experiment tell where the workspace was when its paths were written."""
    with closing(sqlite3.connect(workspace.mlflow / "mlflow.db", timeout=60)) as database, database:
        [location] = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        old_uri, is_ours, _ = location.rpartition("/mlflow/artifacts")
        if not (is_ours and old_uri.startswith("file:")) or old_uri == workspace.root.as_uri():
            return
        old_root = url2pathname(urlsplit(old_uri).path)
        for old, new in ((f"{old_uri}/", f"{workspace.root.as_uri()}/"), (f"{old_root}/", f"{workspace.root}/")):
            for table, columns in PATH_COLUMNS.items():
                for column in columns:
                    moved = f"{column} = :new || substr({column}, length(:old) + 1) WHERE instr({column}, :old) = 1"
                    database.execute(f"UPDATE {table} SET {moved}", {"old": old, "new": new})
        starts = [json.dumps(f"{root}/")[:-1] for root in (old_root, workspace.root)]  # of a path in JSON
        for table, column in (("datasets", "dataset_source"), ("tags", "value"), ("model_version_tags", "value")):
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", starts)
    log.info("This workspace was at %s before. MLflow's records now point to %s.", old_root, workspace.root)
