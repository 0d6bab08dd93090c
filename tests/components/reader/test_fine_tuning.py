import math
from dataclasses import replace

import pytest

from glve_cedt.components.data.records import NIH_LABELS, LabelledImage
from glve_cedt.components.reader import labels
from glve_cedt.components.reader.fine_tuning import fine_tune
from glve_cedt.infra.config.loading import load_settings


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
        return replace(study, mesh=("Hernia",), report="A hernia." if study.split == "test" else study.report)

    assert fine_tune_in("changed", changed) == fine_tune_in("plain")


def test_findings_that_are_denied_or_rare_are_not_learned():
    reports = ["Possible cardiomegaly. No pneumothorax."] * 50 + ["A hiatal hernia."] + ["The lungs are clear."] * 149
    assert labels.prevalences(reports) == {"cardiomegaly": 0.25}


def test_chestxray14_says_nothing_of_findings_that_it_doesnt_label():
    image = LabelledImage("1", "1", "train", None, tuple(int(label == "Nodule") for label in NIH_LABELS))
    targets = labels.of_nih_image(image, ["lung_lesion", "cardiomegaly", "fracture"])
    assert targets == pytest.approx([1, 0, math.nan], nan_ok=True)
