from dataclasses import replace

import pytest
import safetensors.torch

from glve_cedt.components.data.datasets.phantoms import PHANTOM_FINDINGS
from glve_cedt.components.data.labels import as_labels
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader.targets import check_enough_patients, learnable_findings, left_out_by
from glve_cedt.components.reader.training.fine_tuning import fine_tune
from glve_cedt.components.reader.training.starting_point import of_glve
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.errors import InputError


def study_with(report="", **given):
    return Study("1", "1", "train", report=report, report_labels=as_labels(states(report)), labels=as_labels(given))


@pytest.fixture
def fine_tune_in(phantom_studies, context_in, tmp_path):
    def run(name, change=lambda study: study, on_epoch=lambda history: None, precision="float32", tune="all"):
        settings = load_settings("tiny", overrides=["finetune.epochs=2", f"finetune.precision={precision}"])
        context, studies = context_in(tmp_path / name, on_epoch), list(map(change, phantom_studies))
        given = (studies, PHANTOM_FINDINGS, of_glve(settings.extractor), tune, settings.finetune)
        fine_tune(*given, member=1, members=3, context=context)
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

    scores = safetensors.torch.load(fine_tune_in("run", hearts_alone)["weights.safetensors"])["head.scores"]
    assert scores.any(dim=0).tolist() == [name == "cardiomegaly" for name in PHANTOM_FINDINGS] * 2


def test_folds_share_out_the_training_patients_evenly_and_whole():
    studies = [Study(str(at), str(at // 3), "train" if at < 60 else "val") for at in range(70)]
    folds = left_out_by(studies, 4)
    assert [len(fold) for fold in folds] == [15] * 4 and {one for fold in folds for one in fold} == set(studies[:60])
    assert sum(len({study.patient for study in fold}) for fold in folds) == 20
    assert len(left_out_by(studies, 1)[0]) == 12
    with pytest.raises(InputError, match=r"training split has 2\. Add patients"):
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
