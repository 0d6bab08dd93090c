import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The workspace that `write_workspace.py` archived, as the current one, and what its release printed for it.

    MLflow's database holds absolute paths, which are pointed at the copy. All other files are as they were written.
    """
    with tarfile.open(HERE / "workspace-c7c9bb8.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    recorded = (HERE / "answers.json").read_text()
    old_root, database = json.loads(recorded)["root"], tmp_path / "workspace/mlflow/mlflow.db"
    with closing(sqlite3.connect(database)) as old:
        statements = "\n".join(old.iterdump())
    database.unlink()
    with closing(sqlite3.connect(database)) as new:
        new.executescript(statements.replace(old_root, str(tmp_path)))
    # Its columns frontal and lateral hold the images in any order, since that release went by the pixels alone.
    table = tmp_path / "studies.csv"
    table.write_text(table.read_text().replace("frontal,lateral", "image 1,image 2"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLVE_HOME", str(tmp_path / "workspace"))
    answers = json.loads(recorded.replace(old_root, str(tmp_path)))["answers"]
    return SimpleNamespace(root=tmp_path, answers=answers)
