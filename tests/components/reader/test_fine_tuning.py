import math
from dataclasses import replace

import pytest

from glve_cedt.components.data.labels import NIH_LABELS, as_labels
from glve_cedt.components.data.records import Study
from glve_cedt.components.reader import labels
from glve_cedt.components.reader.fine_tuning import fine_tune
from glve_cedt.components.text.labeller.labels import states
from glve_cedt.infra.config.loading import load_settings


def study_with(report="", **given):
    return Study("1", "1", "train", report=report, report_labels=as_labels(states(report)), labels=as_labels(given))


@pytest.fixture
def fine_tune_in(phantom_studies, context_in, tmp_path):
    def run(name, change=lambda study: study, on_epoch=lambda history: None, precision="float32"):
        settings = load_settings("tiny", overrides=["finetune.epochs=3", f"finetune.precision={precision}"])
        context = context_in(tmp_path / name, on_epoch)
        fine_tune(list(map(change, phantom_studies)), [], None, settings.extractor, settings.finetune, context=context)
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


def test_findings_that_are_denied_or_rare_are_not_learned():
    reports = ["Possible cardiomegaly. No pneumothorax."] * 50 + ["A hiatal hernia."] + ["The lungs are clear."] * 149
    assert labels.prevalences(list(map(study_with, reports))) == {"cardiomegaly": 0.25}


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        (study_with(**dict.fromkeys(NIH_LABELS.values(), "absent") | {"nodule": "present"}), [1, 0, math.nan]),
        (study_with(cardiomegaly="uncertain"), [math.nan, 1, math.nan]),
        (study_with(no_finding="present"), [0, 0, 0]),
        (study_with("A rib fracture. Cardiomegaly.", cardiomegaly="absent"), [0, 0, 1]),
    ],
)
def test_given_labels_come_before_the_reports_and_the_rest_is_unknown(study, expected):
    assert labels.targets(study, ["lung_lesion", "cardiomegaly", "fracture"]) == pytest.approx(expected, nan_ok=True)
