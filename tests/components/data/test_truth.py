import math
from types import SimpleNamespace

import pytest

from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.leakage import mix
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import NIH_LABELS, Study, as_labels
from glve_cedt.components.data.truth import truth_of
from glve_cedt.components.evaluation.finding_scores import FindingTable
from glve_cedt.components.inference.prediction import GROUNDED
from glve_cedt.components.text.labeller.labels import states

UNKNOWN = math.nan


def study_with(report="", impression="", **given):
    read = {"report_labels": as_labels(states(report)), "impression_labels": as_labels(states(impression))}
    return Study("1", "1", "train", report=report, impression=impression, labels=as_labels(given), **read)


def assert_truth(study, findings, expected):
    assert truth_of([study], findings)[0].tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("findings", "impression", "expected"),
    [
        ("A patchy opacity. No effusion.", "Pneumonia.", [1, 0, 0]),
        ("No effusion.", "Possible small effusion.", [0, 1, 0]),
        ("A small effusion.", "No acute disease.", [0, 1, 0]),
        ("", "Normal chest.", [0, 0, 1]),
        ("Derrame pleural izquierdo con neumonía.", "", [UNKNOWN] * 3),
    ],
)
def test_it_comes_from_the_whole_report(findings, impression, expected):
    assert_truth(study_with(findings, impression), ["pneumonia", "pleural_effusion", "no_finding"], expected)


@pytest.mark.parametrize("section", ["findings", "impression", "both"])
def test_whichever_section_is_written_and_in_audits_too(team, workspace, section):
    table = team("a,1,f1.png,,FINDINGS: The heart is enlarged. IMPRESSION: Pneumonia.")
    [study] = read_studies(mix([ingest("studies", table, workspace)], section, workspace).with_reports)
    assert_truth(study, ["cardiomegaly", "pneumonia", "edema"], [1, 1, 0])
    findings_table = FindingTable.of([study], [SimpleNamespace(style=GROUNDED, states={}, probabilities={})])
    audited = dict(zip(findings_table.findings, findings_table.truth[0], strict=True))
    assert (audited["cardiomegaly"], audited["pneumonia"], audited["edema"]) == (1, 1, 0)


@pytest.mark.parametrize(("report", "expected"), [("A lung nodule.", [UNKNOWN, 0]), ("An opacity.", [0, UNKNOWN])])
def test_a_report_doesnt_teach_the_kinds_that_the_labeller_cant_tell_apart(report, expected):
    assert_truth(study_with(report), ["mass", "infiltration"], expected)


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        (study_with(**dict.fromkeys(NIH_LABELS.values(), "absent") | {"nodule": "present"}), [1, 0, UNKNOWN]),
        (study_with(cardiomegaly="uncertain"), [UNKNOWN, 1, UNKNOWN]),
        (study_with(no_finding="present"), [0, 0, 0]),
        (study_with("A rib fracture. Cardiomegaly.", cardiomegaly="absent"), [0, 0, 1]),
    ],
)
def test_given_labels_come_before_the_reports_and_the_rest_is_unknown(study, expected):
    assert_truth(study, ["lung_lesion", "cardiomegaly", "fracture"], expected)


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("No new consolidation.", "? ? ? ?"),
        ("The feeding tube ends in the stomach. Otherwise no change.", "? ? ? ?"),
        ("No pneumothorax. No other interval change.", "? ? 0 ?"),
        ("No pneumothorax. The rest is as on the previous film.", "? ? 0 ?"),
        ("The tube is in the trachea. The heart and lungs are unchanged.", "? ? ? ?"),
        ("Stable heart size. The lungs are clear.", "? 0 0 ?"),
        ("The heart is normal and the lungs are clear. No new pneumothorax.", "0 0 ? ?"),
        ("Stable cardiomegaly, no other change.", "1 ? ? 0"),
        ("Stable cardiomegaly.", "1 0 0 0"),
        ("The heart is normal and unchanged. The lungs are clear.", "0 0 0 1"),
    ],
)
def test_what_is_only_unchanged_is_unknown(report, expected):
    labels = as_labels(states(report))
    findings = ("cardiomegaly", "consolidation", "pneumothorax", "no_finding")
    [truth] = truth_of([Study("1", "1", "train", report=report, report_labels=labels)], findings)
    assert " ".join(f"{value:.0f}".replace("nan", "?") for value in truth) == expected
