"""Which changes to the settings and the data rerun which steps. The tasks are called as functions, without Prefect."""

import pickle
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest

from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.flows.runtime.request import Sources
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.tasks.pretraining import pretrain
from glve_cedt.flows.tasks.reader import calibrate_reader, member_recipe, train_reader
from glve_cedt.flows.tasks.scoring import score_reports
from glve_cedt.flows.tasks.writer import generate, settings_in_training, train_writer
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.steps.folder import StepContext
from glve_cedt.infra.steps.runner import CALIBRATION
from glve_cedt.infra.storage.workspace import Workspace

FROM_MEMBERS = ("join", "thresholds", "bundle")
QUICK = [f"{section}.epochs=1" for section in ("pretrain", "finetune", "train")]
QUICK += [
    "reader.members=1",
    "reader.check_films=10",
    "text.max_tokens=8",
    "transformer.layers=1",
    "evaluate.test=false",
    "evaluate.metrics=bleu,clinical",
    "evaluate.resamples=100",
]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLVE_HOME", str(tmp_path_factory.mktemp("workspace")))
        yield Workspace.current()


@pytest.fixture(scope="module")
def data(workspace, tmp_path_factory):
    iu_xray, chestxray14 = map(str, write_demo_data(tmp_path_factory.mktemp("data"), studies=30, labelled=20, seed=0))
    manifests = ingest("iu-xray", iu_xray, workspace), ingest("chestxray14", chestxray14, workspace)
    return Data(tuple(Sources(iu_xray, chestxray14).each()), manifests, manifests[0], manifests[1:])


@pytest.fixture(scope="module")
def computed(workspace, data):
    """Runs one seed, and counts by kind the steps that were not reused. Both variants have been run once."""

    def computed(*overrides, variant="guided", data=data):
        before = set(workspace.steps.glob("*"))
        session = Session(load_settings("tiny", variant, overrides=[*QUICK, *overrides]))
        with session.run("train", data) as parent, parent.child("seed 0") as run:
            extractor = pretrain(session, parent, data)
            reader = None
            if variant == "guided":
                reader = calibrate_reader(
                    session, data, train_reader(session, parent, member_recipe(session, data, extractor))
                )
            model, _ = train_writer(session, run, data, extractor, reader, 0)
            predictions = generate(session, run, data, model, "val")
            score_reports(session, run, data, predictions["conventional"], "val", "conventional")
        return Counter(path.name.partition("-")[0] for path in set(workspace.steps.glob("*")) - before)

    assert set(computed()) == {
        "pretrain",
        "finetune",
        *CALIBRATION,
        "read",
        "text",
        "train",
        "assemble",
        "generate",
        "score",
    }
    assert computed(variant="glve-cedt") == {"pretrain": 1, "text": 1, "train": 1, "generate": 1, "score": 2}
    return computed


def with_studies(data, workspace, change):
    return replace(data, with_reports=write_manifest("iu-xray", change(data.studies()), [], workspace, synthetic=True))


@pytest.mark.parametrize(
    ("variant", "change", "rerun"),
    [
        ("guided", "gate.max_commonest_share=0.5", set()),
        ("guided", "train.devices=2", set()),
        ("guided", "findings.max_miss=0.2", {"thresholds", "bundle", "assemble", "generate"}),
        ("guided", "decode.beams=1", {"assemble", "generate"}),
        ("glve-cedt", "decode.beams=1", {"assemble", "generate"}),
        ("glve-cedt", "findings.rate=2", set()),
        ("glve-cedt", "finetune.epochs=2", set()),
        ("guided", "train.learning_rate=0.01", {"train", "assemble", "generate"}),
        ("guided", "finetune.seed=1", {"finetune", *FROM_MEMBERS, "read", "train", "assemble", "generate"}),
        ("guided", "pretrain.seed=1", {"pretrain", "finetune", *FROM_MEMBERS, "read", "train", "assemble", "generate"}),
        ("guided", "transformer.max_grid=2", {"train", "assemble", "generate"}),
        ("glve-cedt", "pretrain.seed=1", {"pretrain", "train", "generate"}),
    ],
)
def test_a_setting_reruns_the_steps_that_it_bears_on(computed, variant, change, rerun):
    """Scoring is left aside: it runs again only if the reports come out different."""
    assert set(computed(change, variant=variant)) - {"score"} == rerun


def test_decoding_bears_on_training_where_bleu_picks_the_epoch():
    wide, narrow = (load_settings("paper", "glve-cedt", overrides=[f"decode.beams={beams}"]) for beams in (3, 1))
    assert settings_in_training(wide, has_reader=False) != settings_in_training(narrow, has_reader=False)


def test_a_users_lexicon_only_scores_again(computed, tmp_path):
    (tmp_path / "lexicon.yaml").write_text("version: 1\nfindings:\n  cardiomegaly: [cor bovinum]\n")
    assert computed(f"evaluate.lexicon={tmp_path / 'lexicon.yaml'}") == {"score": 1}


def test_data_that_has_moved_reruns_nothing(computed, data, workspace, tmp_path):
    moved = ingest("iu-xray", str(shutil.copytree(data.sources[0].address, tmp_path / "moved")), workspace)
    assert read_studies(moved) != data.studies()
    assert not computed(data=replace(data, with_reports=moved))


def test_other_test_studies_rerun_nothing_of_training_or_validation(computed, data, workspace):
    dropped = data.studies("test")[0]
    fewer = with_studies(data, workspace, lambda studies: [study for study in studies if study != dropped])
    assert not computed(data=fewer)


def test_a_study_in_another_split_trains_the_reader_and_the_writer_again(computed, data, workspace):
    moved = data.studies("train")[0]

    def held_out(studies):
        return [replace(study, split="test") if study == moved else study for study in studies]

    rerun = computed(data=with_studies(data, workspace, held_out))
    assert set(rerun) - {"check"} == {
        "finetune",
        *FROM_MEMBERS,
        "read",
        "text",
        "train",
        "assemble",
        "generate",
        "score",
    }


def test_a_step_gets_the_number_of_devices_and_a_checkpoint_hook_that_can_be_pickled(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("GLVE_HOME", str(tmp_path))
    session = Session(load_settings("tiny", overrides=["train.devices=2", f"storage.uri={bucket}"]))
    with mock.patch.object(devices_given, "__module__", "glve_cedt.components.training.loop"):
        assert session.steps.run("train", "Counting", partial(devices_given)).result == 2


def devices_given(*, context: StepContext) -> int:
    assert pickle.loads(pickle.dumps(context.on_checkpoint))
    return context.devices
