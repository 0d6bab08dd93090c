import numpy as np
import pytest

from glve_cedt.components.data.records import Study, as_labels
from glve_cedt.components.reader.assessment import Calibration, Rule
from glve_cedt.components.reader.calibration import ALL_FINDINGS, bound_tests, clearly_broken, withholding_broken
from glve_cedt.components.reader.ensemble import Outputs

BOUNDS = Calibration(0.1, {}).bounds


@pytest.mark.parametrize(("missed", "is_broken"), [(12, False), (20, True)])
def test_only_clearly_more_misses_break_the_bound_however_many_other_findings_there_are(missed, is_broken):
    states = np.full((100, 20), "indeterminate")
    states[:missed, 0] = "absent"
    tests = bound_tests(list(map(str, range(20))), np.ones((100, 20)), states, np.arange(100), BOUNDS)
    assert [(test.finding, test.wrong, test.patients) for test in tests] == [
        ("0", missed, 100),
        (ALL_FINDINGS, missed, 100),
    ]
    assert bool(clearly_broken(tests)) == is_broken


def test_a_patient_counts_once_with_all_their_studies_and_nested_findings():
    nested, patients = ["consolidation", "lung_opacity", "pneumonia"], np.array([0, 0, 0, 0, *range(1, 10)])
    states = np.where(patients[:, None] == 0, "absent", np.full((13, 3), "indeterminate"))
    tests = bound_tests(nested, np.ones((13, 3)), states, patients, BOUNDS)
    assert {(test.wrong, test.patients, test.p_value) for test in tests} == {(1, 10, 1)}


def test_a_state_that_breaks_its_bound_is_withheld_and_the_others_stay():
    rule = Rule("training", 100, 0.9, slope=1.0, intercept=0.0, absent_below=-2.0)
    calibration = Calibration(0.1, {name: {"frontal": rule} for name in ("edema", "fracture", "pneumonia")})
    has = np.arange(60) < 30
    logits = np.zeros((60, 2, 1, 3))
    logits[:, 0, 0] = np.column_stack([np.where(has, 3, -3), np.full(60, -3), np.full(60, 3)])
    labels = [
        as_labels(dict.fromkeys(("edema", "fracture"), "present" if ill else "absent") | {"pneumonia": "absent"})
        for ill in has
    ]
    studies = [Study(str(row), str(row), "val", labels=own) for row, own in enumerate(labels)]
    outputs = Outputs(logits, np.tile([True, False], (60, 1)), np.zeros(60), np.zeros((60, 1)))
    edema, fracture, pneumonia = (
        rules["frontal"] for rules in withholding_broken(calibration, studies, outputs).rules.values()
    )
    assert edema == rule and fracture.absent_below is None and pneumonia.withheld == ("present", "possible")
