"""`glve evaluate`, on the small model and another hospital's phantoms."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures import layouts
from fixtures.pipeline import as_options
from PIL import Image
from prefect.client.schemas.filters import LogFilter
from prefect.logging.handlers import APILogHandler

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom, phantom_report
from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.flows.evaluate import evaluate
from glve_cedt.infra.errors import InputError

pytestmark = pytest.mark.usefixtures("prefect")
QUICK = ["evaluate.metrics=bleu,clinical", "evaluate.resamples=100", "evaluate.gallery=2"]


@pytest.fixture(scope="module")
def home(small_model, tmp_path_factory):
    return shutil.copytree(small_model.home, tmp_path_factory.mktemp("audits") / "workspace")


@pytest.fixture(autouse=True)
def in_home(home, monkeypatch):
    monkeypatch.setenv("GLVE_HOME", str(home))


@pytest.fixture(scope="module")
def outside(small_model, tmp_path_factory):
    """60 new studies, and five that can't be scored."""
    folder, random = tmp_path_factory.mktemp("elsewhere"), np.random.default_rng(7)
    rows = ["id,patient,frontal,report,cardiomegaly,sex,Scanner"]
    for number in range(60):
        findings = [name for name in PHANTOM_FINDINGS if random.random() < 0.45]
        draw_phantom(random, findings, "frontal", 128).save(folder / f"{number}.png")
        cells = [
            phantom_report(random, findings),
            int("cardiomegaly" in findings),
            "FM"[number % 2],
            f"<b>{number % 3}",
        ]
        rows.append(",".join(map(str, [number, number, f"{number}.png", *cells])))
    Image.fromarray(random.integers(256, size=(128, 128), dtype=np.uint8)).save(folder / "noise.png")
    draw_phantom(random, [], "frontal", 128).save(folder / "unlabelled.png")
    seen = {study.split: study.images[0].uri for study in read_studies(read_manifest(small_model.lineage.manifest))}
    others = {"a": seen["train"], "b": seen["val"], "c": "noise.png", "d": "gone.png"}
    rows += [f"{id},{id},{image},Clear.,0,," for id, image in others.items()] + ["e,e,unlabelled.png,,,,"]
    (folder / "studies.csv").write_text("\n".join(rows))
    return folder / "studies.csv"


@pytest.fixture
def run(glve_here, home, up):
    return partial(glve_here, "evaluate", *as_options(QUICK), home=home, env=up.env)


def audit_of(model, on=None, **parameters):
    """Run the flow, and return what `glve evaluate --json` prints."""
    return evaluate(model, on, overrides=QUICK, **parameters).to_json()


def sizes(audit, attribute):
    return {value: subgroup["n"] for value, subgroup in audit["slices"][attribute].items()}


def test_every_outside_study_is_scored_or_counted_and_the_result_is_kept(run, outside, glve_here, home):
    audit = json.loads(run(f"--data=studies={outside}", "--by=sex,scanner", "--json").stdout)
    reasons = ("seen in training", "seen in validation", "refused as no chest X-ray", "image missing")
    assert (audit["n"], audit["split"], audit["style"]) == (60, "all", "grounded")
    assert audit["left_out"] == dict.fromkeys([*reasons, "empty report"], 1)
    heart = audit["findings"]["cardiomegaly"]
    assert 0.9 < heart["auroc_low"] <= heart["auroc"] <= heart["auroc_high"] and heart["sensitivity"] > 0.7
    assert sizes(audit, "scanner") == {"<b>0": 20, "<b>1": 20, "<b>2": 20}
    assert audit["slices"]["sex"]["F"]["metrics"]["bleu_4"] > 0 and "constant" in audit["baselines"]
    page = Path(audit["page"]).read_text()
    assert "ROC and reliability" in page and "&lt;b&gt;2" in page and "<b>2<" not in page
    card = glve_here("models", "candidate", home=home).stdout
    assert "studies.csv (all), grounded style" in card and "60 studies (" in card and "Mean AUROC: " in card


def test_an_export_knows_what_it_has_seen_without_its_registry(run, outside, small_model, tmp_path):
    done = run(f"--studies={outside}", f"--model={small_model.exported}", "--no-input-check", home=tmp_path / "empty")
    printed = " ".join(done.stdout.split())
    assert "61 studies (" in printed and "seen in training: 1; seen in validation: 1" in printed
    assert "no chest X-ray: 1" in printed.partition("The input check's warnings")[2]


def test_a_table_of_labels_that_is_all_test_is_scored_by_a_reader_alone(outside, tmp_path):
    rows = [line.split(",") for line in outside.read_text().splitlines()[1:31]]
    lines = [f"{id},{patient},{outside.parent / image},{heart},test" for id, patient, image, _, heart, *_ in rows]
    (tmp_path / "labels.csv").write_text("\n".join(["id,patient,frontal,cardiomegaly,split", *lines]))
    audit = audit_of("glve-reader-demo/1", studies=str(tmp_path / "labels.csv"))
    assert (audit["n"], audit["split"], audit["left_out"]) == (30, "test", {})
    assert list(audit["findings"]) == ["cardiomegaly"] and audit["reads_image"]
    assert audit["metrics"]["clinical_micro_f1"] > 0.8 and "bleu_4" not in audit["metrics"]


def test_a_column_comes_from_a_dicom_exports_table(tmp_path):
    source = f"dicom={layouts.dicom(tmp_path / 'export', layouts.cases(6, 0))}"
    [table] = (tmp_path / "export").rglob("*.csv")
    with pytest.raises(InputError, match="--by ward: no study has a value"):
        audit_of("candidate", data=[source], by="ward")
    pd.read_csv(table, dtype=str).assign(Ward=["ICU", "Clinic"] * 3).to_csv(table, index=False)
    audit = audit_of("candidate", "all", data=[source], by="ward", style="conventional", input_check=False)
    assert audit["style"] == "conventional" and sizes(audit, "ward") == {"Clinic": 3, "ICU": 3}


def test_audits_of_a_split_by_other_subgroups_stand_side_by_side(outside, home, glve_here, tmp_path):
    wards = "".join(f"{number:03},{'1.10' if number % 2 else '1.1'},Patient {number}\n" for number in range(60))
    (tmp_path / "groups.csv").write_text(f"id,Room,Note\n{wards}")
    by_scanner = audit_of("candidate", "val", studies=str(outside), by="scanner")
    by_room = audit_of("candidate", "val", studies=str(outside), groups=str(tmp_path / "groups.csv"))
    assert 2 < by_room["n"] < 25 and by_room["n"] + sum(by_room["left_out"].values()) == 65
    assert list(by_room["slices"]) == ["sex", "Room"] and list(by_room["slices"]["Room"]) == ["1.1", "1.10"]
    assert by_scanner["run_id"] != by_room["run_id"] and "&lt;b&gt;" in Path(by_scanner["page"]).read_text()
    compared = json.loads(
        glve_here("compare", by_scanner["run_id"], by_room["run_id"], "--metrics=clinical", "--json", home=home).stdout
    )
    assert compared["n"] == by_room["n"] and compared["metrics"]["stated_recall"]["difference"] == 0
    version = json.loads(glve_here("models", "candidate", "--json", home=home).stdout)
    assert {by_scanner["run_id"], by_room["run_id"]} <= {audit["run_id"] for audit in version["audits"]}
    assert "by scanner" in version["card"] and "by sex, Room" in version["card"]


def test_prefects_log_quotes_no_cell_and_no_files_name(prefect, tmp_path):
    rows = ["id,patient,frontal,report,sex,date", "a,1,MARLOWE_gone.png,Clear.,,"]
    for case in layouts.cases(2):
        case.image(1).save(tmp_path / f"MARLOWE_{case.number}.png")
        rows.append(f"MARLOWE{case.number},2,MARLOWE_{case.number}.png,Clear.,Mrs Marlowe,Marlowe's day")
    (tmp_path / "studies.csv").write_text("\n".join(rows))
    state = evaluate(
        "candidate", studies=str(tmp_path / "studies.csv"), input_check=False, overrides=QUICK, return_state=True
    )
    APILogHandler().flush()
    lines = prefect.read_logs(LogFilter(flow_run_id={"any_": [state.state_details.flow_run_id]}))
    log = "\n".join(line.message for line in lines)
    assert "such as line 3" in log and "1 for image missing" in log and "marlowe" not in log.lower()
