"""Each layout of reports, from `--data` to a registered model."""

import json
from functools import partial

import pytest
from fixtures import layouts
from fixtures.exports import SURNAMES
from fixtures.pipeline import QUICK

from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.release.audited import Audited
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.components.release.packaging import export
from glve_cedt.flows import stages
from glve_cedt.flows.train import train_glve_cedt
from glve_cedt.infra.errors import InputError

pytestmark = pytest.mark.usefixtures("prefect")


def data(folder, *chosen):
    return [
        f"{layouts.KINDS[layout]}={layout(folder / layout.__name__, layouts.cases(20, seed))}"
        for seed, layout in enumerate(chosen)
    ]


def train(data, *overrides):
    brief = ["finetune.epochs=1", "train.epochs=1", "text.max_tokens=40", "text.min_count=1"]
    return train_glve_cedt(data=data, preset="tiny", seeds="0", overrides=[*QUICK, *brief, *overrides])


@pytest.mark.parametrize("layout", [layouts.r2gen_mimic, layouts.chexpert_plus, layouts.dicom])
def test_a_set_alone_gives_a_model_that_knows_no_name(layout, tmp_path, workspace, registry_of):
    section = "findings" if layout == layouts.r2gen_mimic else "both"
    outcome = train(data(tmp_path, layout), f"text.section={section}")
    assert Lineage.of(outcome.best.version).section == section
    assert bool(outcome.to_json()["test"]) == (layout != layouts.chexpert_plus), "which has no test split"
    [description] = outcome.best.model.stored.folder.glob("model.json")
    stored = description.read_text().lower()
    assert "pneumothorax" in stored and ("acute" in stored) == (section == "both")
    assert not [word for word in (*SURNAMES, "Marlowe", "Signed") if word.lower() in stored]
    export("1", tmp_path / "exported", workspace)
    audited = (Audited.named(registry_of(workspace), ref) for ref in ("1", str(tmp_path / "exported")))
    assert [model.section for model in audited] == [section] * 2


def test_two_sets_of_reports_train_with_two_of_labels(tmp_path, workspace, up, glve_here, registry_of):
    sources = data(tmp_path, layouts.mimic_cxr, layouts.rexgradient, layouts.padchest, layouts.chexpert)
    options = [*(f"--data={one}" for one in sources), *(f"--set={one}" for one in QUICK), "--preset=tiny", "--seeds=0"]
    done = json.loads(glve_here("run", *options, "--json", home=workspace.root, env=up.env).stdout)
    [version] = registry_of(workspace).versions(done["model"])
    lineage = Lineage.of(version)
    assert {study.kind for study in read_studies(read_manifest(lineage.manifest))} == {"mimic-cxr", "rexgradient"}
    assert [read_manifest(uri).dataset for uri in json.loads(lineage.label_manifests)] == ["chexpert", "padchest"]
    assert stages.evaluate("candidate", overrides=QUICK).metrics["bleu_4"] == done["test"]["bleu_4"]["best"]
    assert stages.promote(force=True, reason="A test.").outcome in ("promoted", "forced")


def test_labels_alone_give_a_reader_that_predicts(tmp_path, workspace, up, glve_here):
    options = [f"--data={data(tmp_path, layouts.chexpert)[0]}", *(f"--set={one}" for one in QUICK), "--preset=tiny"]
    run = partial(glve_here, home=workspace.root, env=up.env)
    assert "Labels alone train only a reader" in run("run", *options, "--promote", status=2).stderr
    assert "Reader:      glve-reader/1" in run("run", *options).stdout
    answer = json.loads(
        run("predict", next(tmp_path.glob("chexpert/**/*frontal.jpg")), "--json", "--no-input-check").stdout
    )
    assert (answer["model"], answer["style"]) == ("glve-reader/1", "grounded")
    assert 0 < answer["assessment"]["cardiomegaly"]["probability"] < 1


def test_data_without_the_section_is_refused_before_training(tmp_path, workspace):
    with pytest.raises(InputError, match="section=findings"):
        train(data(tmp_path, layouts.r2gen_mimic), "text.section=impression")
