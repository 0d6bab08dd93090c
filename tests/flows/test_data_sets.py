"""The layouts of the data sets, from `--data` to a registered model."""

import json
from dataclasses import replace

import pytest
from fixtures import layouts
from fixtures.exports import SURNAMES
from fixtures.pipeline import QUICK, as_options

from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.release.audited import Audited
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.tasks.data import for_training
from glve_cedt.infra.settings_loading import load_settings

BRIEF = ["--preset=tiny", "--seeds=0", *as_options([*QUICK, "finetune.epochs=1", "train.epochs=1"])]


def data(folder, *chosen):
    """Write 20 studies in each layout, and return the options that name them."""
    return [
        f"--data={layouts.KINDS[layout]}={layout(folder / layout.__name__, layouts.cases(20, seed))}"
        for seed, layout in enumerate(chosen)
    ]


@pytest.fixture
def answer(run_glve):
    return lambda *arguments: json.loads(run_glve(*arguments, "--json").stdout)


def test_a_set_without_a_test_split_is_scored_on_validation_alone(workspace, tmp_path):
    manifest = ingest("chexpert", str(layouts.chexpert_plus(tmp_path / "set", layouts.cases(20))), workspace)
    session, _ = for_training(Session(load_settings("tiny")), Data((), (manifest,), manifest, ()))
    assert session.splits == ("val",)


@pytest.mark.parametrize(("overrides", "length"), [([], 160), (["text.max_tokens=60"], 60)])
def test_a_users_own_reports_set_their_length_unless_the_user_has(workspace, tmp_path, overrides, length):
    cases = [replace(case, report="The lungs are clear. " * 30) for case in layouts.cases(20)]
    manifest = ingest("dicom", layouts.dicom(tmp_path / "set", cases), workspace)
    session, _ = for_training(Session(load_settings("tiny", overrides=overrides)), Data((), (manifest,), manifest, ()))
    assert session.settings.text.max_tokens == length


def test_a_dicom_export_alone_gives_a_model_that_knows_no_name(answer, workspace, registry_of, tmp_path):
    whole_reports = as_options(["text.section=both", "text.max_tokens=40"])
    assert answer("run", *data(tmp_path, layouts.dicom), *BRIEF, *whole_reports)["test"]
    assert answer("models", 1)["lineage"]["section"] == "both"
    answer("export", tmp_path / "exported")
    [description] = tmp_path.glob("exported/data/*/model.json")
    stored = description.read_text().lower()
    assert "pneumothorax" in stored and "acute" in stored
    assert not [word for word in (*SURNAMES, "Marlowe", "Signed") if word.lower() in stored]
    for ref in ("1", str(tmp_path / "exported")):
        assert Audited.named(registry_of(workspace), ref).section == "both"


def test_two_sets_of_reports_train_with_two_of_labels(answer, tmp_path):
    sources = data(tmp_path, layouts.mimic_cxr, layouts.rexgradient, layouts.padchest, layouts.chexpert)
    result = answer("run", *sources, *BRIEF)
    lineage = answer("models", 1)["lineage"]
    assert {study.kind for study in read_studies(read_manifest(lineage["manifest"]))} == {"mimic-cxr", "rexgradient"}
    assert [read_manifest(uri).dataset for uri in json.loads(lineage["label_manifests"])] == ["chexpert", "padchest"]
    answer("export", tmp_path / "exported")
    [description] = tmp_path.glob("exported/data/*/model.json")
    assert lineage["section"] == "findings" and "acute" not in description.read_text(), "only impressions say acute"
    audit = answer("evaluate", "--style=conventional", *as_options(QUICK))
    assert audit["metrics"]["bleu_4"] == result["test"]["bleu_4"]["best"]
    assert answer("promote", "--force", "--reason=A test.")["outcome"] in ("promoted", "forced")


def test_data_without_the_section_is_refused_before_training(run_glve, tmp_path):
    done = run_glve("run", *data(tmp_path, layouts.r2gen_mimic), *BRIEF, "--set=text.section=impression", status=2)
    assert "section=findings" in done.stderr
