import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient
from fixtures import layouts

import glve_cedt
from glve_cedt.components.data.images.dicom_headers import StudyFacts
from glve_cedt.components.monitoring import log as log_module
from glve_cedt.components.monitoring.agreement import join_reports
from glve_cedt.components.monitoring.log import LogEntry, PredictionLog, version_of
from glve_cedt.components.monitoring.logged_studies import read_log
from glve_cedt.components.release.promotion import promote, rollback
from glve_cedt.components.release.references import FollowedModel, find_version
from glve_cedt.components.serving.server import create_app
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.workspace import Workspace, key_check


@pytest.fixture(scope="module")
def predictor(small_model):
    return glve_cedt.load(small_model.exported)


def read(log, predictor):
    return read_log(log, version_of(predictor))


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


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_daily_table_keeps_its_rows_and_the_log_has_the_warnings_without_paths(
    small_model, glve_here, workspace, phantom_studies, tmp_path, suffix
):
    out, rows = tmp_path / f"out.{suffix}", []
    for day, study in enumerate(phantom_studies[:3]):
        image = shutil.copy(study.images[0].uri, tmp_path / f"Marlowe {day}.png")
        rows.append({"id": f"={day}", "lateral": image})
        layouts.write_table(tmp_path / "today.csv", [*rows[-2:], {"id": "missing", "lateral": "none.png"}])
        options = [f"--studies={tmp_path / 'today.csv'}", f"--model={small_model.exported}", f"--out={out}"]
        glve_here("predict", "--log", *options, home=workspace.root)
    table = {"csv": pd.read_csv, "parquet": pd.read_parquet, "jsonl": partial(pd.read_json, lines=True)}[suffix](out)
    escape = "'" if suffix == "csv" else ""
    assert table["id"].tolist() == [f"{escape}=0", f"{escape}=1", f"{escape}=2", "missing"]
    warnings = pd.read_parquet(workspace.predictions)["warnings"].map(" ".join)
    assert warnings.str.contains("Image 1").all() and not warnings.str.contains("Marlowe").any()


def test_a_file_of_format_1_is_read_and_merged_with_new_ones(predictor, workspace, phantom_studies, monkeypatch):
    monkeypatch.setattr(log_module, "MERGED_AT", 2)
    log, prediction = PredictionLog(workspace, None), predictor.read(phantom_studies[0].images[0].uri)
    log.add(predictor, [LogEntry("0", "", StudyFacts(), prediction)])
    [path] = log.files()
    described = json.dumps({"format_version": 1, "key_check": key_check(log.secret)})
    pq.write_table(
        pq.read_table(path)
        .drop_columns(["warnings", "unverified", "revision"])
        .replace_schema_metadata({"glve": described}),
        path,
    )
    assert read(log, predictor).versions[version_of(predictor)].bounds == {}
    for name in "12":
        log.add(predictor, [LogEntry(name, "", StudyFacts(), prediction)])
    assert not path.exists() and len(read(log, predictor)) == 3


def test_an_earlier_record_has_no_denial_that_its_report_didnt_make(predictor, workspace, phantom_studies):
    log, prediction = PredictionLog(workspace, None), predictor.read(phantom_studies[0].images[0].uri)
    states = dict.fromkeys(prediction.states, "indeterminate") | dict.fromkeys(("nodule", "cardiomegaly"), "absent")
    log.add(predictor, [LogEntry("0", "", StudyFacts(), replace(prediction, states=states))])
    logged = read(log, predictor)
    assert list(compress(logged.findings, logged.has_state([0], "absent")[0])) == ["cardiomegaly"]


def test_nothing_is_logged_that_was_not_printed(small_model, glve_here, workspace, tmp_path, monkeypatch):
    layouts.dicom(tmp_path / "export", layouts.cases(2))
    monkeypatch.setattr("glve_cedt.flows.cli.predicting.emit", lambda *_: sys.exit(9))
    glve_here("predict", tmp_path / "export", "--log", f"--model={small_model.exported}", home=workspace.root, status=9)
    assert not PredictionLog(workspace, None).files()


def test_signed_reports_join_by_accession_under_any_header_and_never_reach_the_disk(
    predictor, workspace, phantom_studies, tmp_path
):
    log, prediction = PredictionLog(workspace, None), predictor.read(phantom_studies[0].images[0].uri)
    log.add(predictor, [LogEntry("1.2", "1.2", StudyFacts("1.2", "A77"), prediction)])

    def joined(id):
        layouts.write_table(
            tmp_path / "signed.csv", [{"id": id, "report": "Imogen Marlowe, born 3/4/1961, has edema."}]
        )
        return join_reports(str(tmp_path / "signed.csv"), (), read(log, predictor), log, None)

    assert joined("A77").studies[0].report_labels == (("edema", "present"),) and not joined("A77").failure
    with pytest.raises(InputError, match=r"No row of .* joined a logged study \(.*report of no logged study"):
        joined("A78")
    assert not any(b"Marlowe" in path.read_bytes() for path in workspace.root.rglob("*") if path.is_file())


def test_accession_numbers_join_as_spreadsheets_save_them_and_only_to_their_patient(
    predictor, workspace, phantom_studies, tmp_path
):
    log, prediction = PredictionLog(workspace, None), predictor.read(phantom_studies[0].images[0].uri)
    log.add(predictor, [LogEntry(str(at), "", StudyFacts("", f"0045{at}", "007"), prediction) for at in range(7)])
    numbers = ["450", "00451.0", '="00452"', "'00453", "00459, 00454", "00455", "00456"]
    rows = [{"Accession Number": number, "Patient MRN": "7", "Status": "F", "Report": "Edema."} for number in numbers]
    rows[5]["Patient MRN"], rows[6]["Status"] = "8", "P"
    layouts.write_table(tmp_path / "signed.csv", rows)
    signed = join_reports(str(tmp_path / "signed.csv"), (), read(log, predictor), log, None)
    assert len(signed.studies) == 5 and signed.left_out == {"report of another patient": 1, "report not signed": 1}


def test_predict_reads_a_folder_again_where_its_films_have_changed(
    small_model, predictor, glve_here, workspace, tmp_path
):
    case = next(case for case in layouts.cases(30) if len(case.views) == 2 and case.views[0] == "PA")

    def views_after_predicting():
        glve_here("predict", tmp_path / "export", "--log", f"--model={small_model.exported}", home=workspace.root)
        return pd.read_parquet(workspace.predictions).sort_values("logged_at")["views"].fillna("").tolist()

    layouts.write_dicom(tmp_path / "export" / "0", case, 0)
    assert views_after_predicting() == ["frontal"]
    layouts.write_dicom(tmp_path / "export" / "1", case, 1)
    assert views_after_predicting() == views_after_predicting() == ["frontal", "frontal and lateral"]
    (tmp_path / "export" / "0").unlink()
    assert len(views_after_predicting()) == 2, "the lateral alone is only a part of the study"
    layouts.write_rejection_note(tmp_path / "export" / "note", case, 1)
    assert len(views_after_predicting()) == 3 and read(PredictionLog(workspace, None), predictor) is None


def test_on_s3_writing_lists_the_log_once_and_a_reader_lists_again_after_a_merge(
    predictor, workspace, phantom_studies, bucket, tmp_path, monkeypatch
):
    monkeypatch.setenv("GLVE_PATIENT_KEY", "the same on both machines")
    monkeypatch.setattr(log_module, "MERGED_AT", 5)
    writer, prediction = PredictionLog(workspace, bucket).check(), predictor.read(phantom_studies[0].images[0].uri)
    list_objects, listings = s3.list_objects, []

    def add(name):
        writer.add(predictor, [LogEntry(name, "", StudyFacts(), prediction)])

    def merged_just_after(uri):
        listings.append(list_objects(uri))
        if len(listings) == 1:
            monkeypatch.setattr(s3, "list_objects", list_objects)
            add("last")
        return listings[-1]

    monkeypatch.setattr(s3, "list_objects", merged_just_after)
    for name in "01234":
        add(name)
    assert not listings
    assert len(read(PredictionLog(Workspace(tmp_path / "other"), bucket), predictor)) == 6 and len(listings[0]) == 5


def test_a_damaged_log_gives_503_without_a_path(predictor, workspace, phantom_studies):
    client = TestClient(create_app(lambda: predictor, PredictionLog(workspace, None)), base_url="http://127.0.0.1")
    (workspace.predictions / "version").mkdir(parents=True)
    (workspace.predictions / "version" / "0-damaged.parquet").write_bytes(b"cut")
    answer = client.post("/predict", files={"image1": Path(phantom_studies[0].images[0].uri).read_bytes()})
    assert answer.status_code == 503 and "damaged" not in answer.text and str(workspace.root) not in answer.text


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
