from dataclasses import replace

import pytest
import safetensors.torch
import torch

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS
from glve_cedt.components.data.records import Study, as_labels
from glve_cedt.components.reader.ensemble import Ensemble, LocalSpec
from glve_cedt.components.reader.fine_tuning import MemberDesign, fine_tune, pretrain
from glve_cedt.components.reader.starting_point import of_cnn, of_stored_glve
from glve_cedt.components.reader.targets import (
    check_enough_patients,
    learnable_findings,
    left_out_by,
    pretraining_patients,
)
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.steps.folder import Artifact


def study_with(report="", **given):
    return Study("1", "1", "train", report=report, report_labels=as_labels(states(report)), labels=as_labels(given))


@pytest.fixture
def fine_tune_in(phantom_studies, context_in, tmp_path):
    def run(name, change=lambda study: study, on_epoch=lambda history: None, precision="float32", tune="all"):
        settings = load_settings("tiny", overrides=["finetune.epochs=2", f"finetune.precision={precision}"])
        context, studies = context_in(tmp_path / name, on_epoch), list(map(change, phantom_studies))
        design = MemberDesign(of_cnn(settings.extractor), LocalSpec.of_reader(settings), tune)
        fine_tune(studies, PHANTOM_FINDINGS, design, settings.finetune, member=1, members=3, context=context)
        return {path.name: path.read_bytes() for path in context.output.iterdir()}

    return run


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_interrupted_fine_tuning_ends_as_an_unbroken_one(fine_tune_in, precision):
    def interrupt(history):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fine_tune_in("broken", on_epoch=interrupt, precision=precision)
    assert fine_tune_in("broken", precision=precision) == fine_tune_in("whole", precision=precision)


def test_neither_mesh_codes_nor_the_test_split_reach_it(fine_tune_in):
    def changed(study):
        hernia = {"report": "A hernia.", "report_labels": (("hernia", "present"),)} if study.split == "test" else {}
        return replace(study, mesh=("Hernia",), **hernia)

    assert fine_tune_in("changed", changed) == fine_tune_in("plain")


def test_nor_do_the_labels_of_the_fold_that_it_leaves_out(fine_tune_in, phantom_studies):
    plain, folds = fine_tune_in("plain"), left_out_by(phantom_studies, 3)

    def without_findings(fold):
        return lambda study: replace(study, report_labels=()) if study in fold else study

    assert (
        fine_tune_in("its own", without_findings(folds[1]))
        == plain
        != fine_tune_in("other", without_findings(folds[0]))
    )


def test_unknown_labels_teach_nothing(fine_tune_in):
    def hearts_alone(study):
        has_it = ("cardiomegaly", "present") in study.report_labels
        labels = as_labels({"cardiomegaly": "present" if has_it else "absent"})
        return replace(study, report_labels=(), impression_labels=(), labels=labels)

    weights = safetensors.torch.load(fine_tune_in("run", hearts_alone)["members.safetensors"])
    for branch in ("global", "local"):
        learned = weights[f"{branch}_branch.heads.0.scores"].any(dim=0)
        assert learned.tolist() == [name == "cardiomegaly" for name in PHANTOM_FINDINGS] * 2


def test_a_member_goes_on_from_both_pretrained_branches_and_their_heads(phantom_studies, context_in, tmp_path):
    settings, context = load_settings("tiny", overrides=["pretrain.epochs=1"]), context_in(tmp_path)
    local = LocalSpec.of_reader(settings)
    pretrain(
        phantom_studies, MemberDesign(of_cnn(settings.extractor), local, "all"), settings.pretrain, context=context
    )
    pretrained = Ensemble.load(context.output)

    start = of_stored_glve(Artifact(context.output, ""), None, settings.extractor)
    member = start.member(["new", "cardiomegaly"], local)

    for branch, source in zip(member.network.branches, pretrained.network.branches, strict=True):
        assert all(map(torch.equal, branch.backbones[0].parameters(), source.backbones[0].parameters()))
        scores, known = (part.heads[0].scores.unflatten(1, (2, -1)) for part in (branch, source))
        assert torch.equal(scores[:, :, 1], known[:, :, 1]) and scores[:, :, 1].any() and not scores[:, :, 0].any()
    assert not torch.equal(*(next(backbone.parameters()) for backbone in member.network.backbones))


@pytest.mark.parametrize("members", [1, 2, 5])
def test_no_fold_has_a_patient_whom_pretraining_saw(members):
    kinds = ["chestxray14"] * 800 + ["iu-xray"] * 200
    studies = [Study(str(at), str(at // 2), "train", dataset=kind) for at, kind in enumerate(kinds)]
    pretrained_on = pretraining_patients(studies, held_out=0.25)
    assert 280 < len(pretrained_on) < 320 and pretraining_patients(studies[:100], 0.25) < pretrained_on
    left_out = [study for fold in left_out_by(studies, members, pretrained_on) for study in fold]
    assert pretrained_on.isdisjoint(study.person for study in left_out)
    assert len(left_out) == (200 if members == 1 else 1000 - 2 * len(pretrained_on))


def test_folds_share_out_the_training_patients_evenly_and_whole():
    studies = [Study(str(at), str(at // 3), "train" if at < 60 else "val") for at in range(70)]
    folds = left_out_by(studies, 4)
    assert [len(fold) for fold in folds] == [15] * 4 and {one for fold in folds for one in fold} == set(studies[:60])
    assert sum(len({study.patient for study in fold}) for fold in folds) == 20
    assert len(left_out_by(studies, 1)[0]) == 12
    with pytest.raises(InputError, match=r"training split has 2 that are new to it\. Add patients"):
        check_enough_patients(studies[:6], 3)


def test_findings_that_are_denied_or_rare_are_not_learned_unless_another_set_has_them():
    reports = ["Possible cardiomegaly. No pneumothorax."] * 50 + ["A hiatal hernia."] + ["The lungs are clear."] * 149
    studies = list(map(study_with, reports))
    assert learnable_findings(studies) == ("cardiomegaly",)
    others = [
        replace(study_with(pneumothorax=state, no_finding="present"), dataset="other")
        for state in ("present", "absent")
    ]
    assert learnable_findings(studies + others) == ("cardiomegaly", "pneumothorax")
    assert learnable_findings([study_with(edema="present")] * 30) == ()
