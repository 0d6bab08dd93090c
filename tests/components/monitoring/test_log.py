import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from fixtures import layouts

import glve_cedt
from glve_cedt.components.data.study_facts import StudyFacts
from glve_cedt.components.monitoring import log as log_module
from glve_cedt.components.monitoring.log import LogEntry, PredictionLog, version_of
from glve_cedt.components.monitoring.logged_studies import read_log
from glve_cedt.components.release.following import FollowedModel
from glve_cedt.components.release.promotion import promote, rollback
from glve_cedt.components.release.references import find_version
from glve_cedt.components.serving.http.server import create_app
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace


@pytest.fixture(scope="module")
def predictor(small_model):
    return glve_cedt.load(small_model.exported)


def read(log, predictor):
    return read_log(log, version_of(predictor), predictor.model.assessed)


@pytest.mark.parametrize("on_s3", [False, True])
def test_writers_at_once_log_each_study_once_and_small_files_are_merged(
    predictor, workspace, phantom_studies, request, monkeypatch, on_s3
):
    monkeypatch.setattr(log_module, "MERGED_AT", 3)
    storage = request.getfixturevalue("bucket") if on_s3 else None
    prediction = predictor.read(phantom_studies[0].images[0].uri)

    def write(start):
        own = PredictionLog(workspace, storage)
        for number in range(start, start + 8):
            own.add(predictor, [LogEntry(str(number), "", StudyFacts(date=f"2026-01-{20 - number:02}"), prediction)])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, (0, 4, 8)))
    log = PredictionLog(workspace, storage)
    assert sum(len(pd.read_parquet(path)) for path in log.files()) == 16 > 2 * len(log.files())
    assert workspace.predictions.exists() != on_s3
    logged = read(log, predictor)
    assert logged.facts["date"].is_monotonic_increasing
    assert logged.probabilities[0, logged.findings.index("cardiomegaly")] == pytest.approx(
        prediction.probabilities["cardiomegaly"]
    )


def test_predict_reads_only_what_is_new_and_its_table_names_the_study(
    small_model, predictor, glve_here, workspace, tmp_path
):
    cases = layouts.cases(5)

    def predict(*options):
        command = ["predict", tmp_path / "export", "--log", f"--model={small_model.exported}", "--json", *options]
        return json.loads(glve_here(*command, home=workspace.root).stdout)

    layouts.dicom(tmp_path / "export", cases[:3])
    assert len(predict()) == 3 and predict() == []
    layouts.dicom(tmp_path / "export", cases)
    assert (
        predict("--out", tmp_path / "new.csv")["studies"] == 2
        and predict("--out", tmp_path / "new.csv")["studies"] == 0
    )
    row = layouts.read_rows(tmp_path / "new.csv")[0]
    assert (row["accession"], row["date"], row["model"]) == (f"A{cases[3].number:05}", "2021-03-04", predictor.name)

    log = PredictionLog(workspace, None)
    client = TestClient(create_app(lambda: predictor, log), base_url="http://127.0.0.1")
    layouts.write_dicom(tmp_path / "new.dcm", cases[0], 0, StudyInstanceUID="1.9")
    for path in (tmp_path / "new.dcm", tmp_path / "new.dcm", next((tmp_path / "export").rglob("IM0"))):
        assert client.post("/predict", files={"image1": path.read_bytes()}).status_code == 200
    assert len(read(log, predictor)) == 6

    other = Workspace(tmp_path / "other")
    shutil.copytree(workspace.predictions, other.predictions)
    with pytest.raises(InputError, match="another key"):
        read(PredictionLog(other, None), predictor)


def test_a_followed_alias_takes_up_a_promotion_and_a_rollback_but_no_broken_version(
    small_model, workspace, registry_of, caplog
):
    shutil.copytree(small_model.home, workspace.root)
    registry, settings = registry_of(workspace), load_settings("tiny")
    promote(registry, find_version(registry, "1"), settings, force=True, reason="The first.")
    followed = FollowedModel("champion")
    promote(registry, find_version(registry, "glve-reader-demo/1"), settings, force=True, reason="The second.")
    followed.look()
    assert followed.current().name == "glve-cedt-demo/2"
    rollback(registry, "glve-cedt-demo")
    shutil.rmtree(workspace.cache / "models")
    damaged = {path: path.read_bytes() for path in workspace.mlflow.rglob("weights.safetensors")}
    for path in damaged:
        path.write_bytes(b"cut off")
    followed.look()
    assert followed.current().name == "glve-cedt-demo/2" and "goes on serving" in caplog.text
    for path, content in damaged.items():
        path.write_bytes(content)
    followed.look()
    assert followed.current().name == "glve-cedt-demo/1"
