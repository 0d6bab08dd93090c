"""A run, the gate, an audit, `glve predict`, the server and the pyfunc give a study the same answer."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from glve_cedt.components.release.audited import Audited, select
from glve_cedt.components.release.gate import Gate
from glve_cedt.components.release.promotion import Judging
from glve_cedt.components.release.references import FollowedModel
from glve_cedt.components.serving.server import create_app
from glve_cedt.flows import evaluate as audit
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.scoring import input_faults, predict
from glve_cedt.infra.settings_loading import load_settings

STUDIES = 8


def answer(report, assessment):
    states = {finding: assessed["state"] for finding, assessed in assessment.items()}
    probabilities = {finding: assessed["probability"] for finding, assessed in assessment.items()}
    return report, states, probabilities


@pytest.mark.parametrize("style", ["grounded", "conventional"])
def test_every_use_of_a_model_gives_a_study_the_same_answer(small_model, style, glve_here, tmp_path, monkeypatch):
    home = shutil.copytree(small_model.home, tmp_path / "workspace")
    monkeypatch.setenv("GLVE_HOME", str(home))
    session, data = Session(load_settings("tiny")), small_model.data
    audited = Audited.named(session.registry, "candidate")
    at_the_gate = Judging(session.registry, audited.version, None, session.settings)
    studies = at_the_gate.studies.judged[:STUDIES]
    files = [{image.view: Path(image.uri) for image in study.images} for study in studies]

    faults = input_faults(session, audited.stored, data.for_the_gate)
    records = {"run": predict(session, audited.stored, data.for_the_gate, style, faults, cache_features=True)[0]}
    with session.run("evaluate", data) as run:
        chosen = select(
            audited, data.manifests[:1], "val", session.splits, hashed_too=False, workspace=session.workspace
        )
        assert chosen.left_out["reserved for the gate"] == len(data.for_the_gate) and chosen.studies == data.studies(
            "val"
        )
        chosen = audit.check.fn(session, audited, replace(chosen, studies=studies), refuse=True)
        records["audit"] = audit.answer.fn(session, run, data, audited, chosen, style)
    if style == "grounded":  # the gate judges only the style that is served
        assert at_the_gate._load("candidate").passed
        gate = Gate(at_the_gate.studies.judged, session.settings.gate, session.settings.evaluate)
        records["gate"] = at_the_gate._answers("candidate", gate).predictions
    answers = {}
    for use, predictions in records.items():
        by_id = {prediction.id: prediction for prediction in predictions}
        answers[use] = [answer(by_id[study.id].report, by_id[study.id].assessment) for study in studies]

    pd.DataFrame(files, index=range(STUDIES)).to_csv(tmp_path / "studies.csv", index_label="id")
    done = glve_here("predict", "--studies", tmp_path / "studies.csv", "--style", style, "--json", home=home)
    client = TestClient(create_app(FollowedModel("candidate", style).current), base_url="http://127.0.0.1")
    uploads = [{view: path.read_bytes() for view, path in study.items()} for study in files]
    pyfunc = mlflow.pyfunc.load_model(str(small_model.exported))
    documents = {
        "predict": json.loads(done.stdout),
        "server": [client.post("/predict", files=study).json() for study in uploads],
        "pyfunc": pyfunc.predict(pd.DataFrame(uploads).fillna(b""), params={"style": style}).to_dict("records"),
    }
    answers |= {use: [answer(row["report"], row["assessment"]) for row in rows] for use, rows in documents.items()}

    expected = answers.pop("run")
    assert len({report for report, _, _ in expected}) > 1
    for use, given in answers.items():
        for (report, states, probabilities), in_the_run in zip(given, expected, strict=True):
            assert (report, states) == in_the_run[:2], use
            assert probabilities == pytest.approx(in_the_run[2], abs=2e-4), use  # other batches round differently
