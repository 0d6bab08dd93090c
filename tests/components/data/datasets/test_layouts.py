"""What holds for every published layout, and for a folder of DICOM files."""

import json
import random
import shutil
from dataclasses import replace

import pytest
from fixtures import layouts
from fixtures.exports import SURNAMES
from fixtures.layouts import KINDS, cases, read_rows, write_table

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets.public_sets import padchest_labels
from glve_cedt.components.data.ingest import ingest, ingest_source
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.truth import truth_of
from glve_cedt.infra.errors import InputError

every_layout = pytest.mark.parametrize("layout", KINDS, ids=lambda layout: layout.__name__)
CASES = cases(10)


def in_order(manifest):
    return sorted(read_studies(manifest), key=lambda study: (len(study.id), study.id))


def rewrite(root, name, change):
    [path] = root.rglob(name)
    write_table(path, [change(row) for row in read_rows(path)])


@every_layout
def test_each_study_has_what_its_layout_gives(layout, tmp_path, workspace):
    manifest = ingest(KINDS[layout], layout(tmp_path / "set", CASES), workspace)
    assert not manifest.excluded
    for case, study in zip(CASES, in_order(manifest), strict=True):
        assert [image.view for image in study.images] == ["frontal", "lateral"][: len(case.views)]
        assert study.report == ("" if layout in (layouts.chexpert, layouts.padchest) else case.report)
        assert study.impression == case.impression * (bool(study.report) and layout != layouts.r2gen_mimic)
        assert not any(name in str(study) for name in SURNAMES)
        if layout != layouts.padchest:
            assert study.split == (case.split.replace("test", "val") if KINDS[layout] == "chexpert" else case.split)
        if layout != layouts.r2gen_mimic:
            assert study.projection == case.views[0]
        if KINDS[layout] != "mimic-cxr":
            assert (study.sex, study.age) == (case.sex, case.age)
        labels = dict(study.labels or study.report_labels)
        assert labels["cardiomegaly"] == ("present" if "cardiomegaly" in case.findings else "absent")
        if study.labels and layout != layouts.padchest:
            assert labels["edema"] == "uncertain" and labels["fracture"] == "absent"


@every_layout
def test_neither_the_order_of_rows_nor_packing_matters(layout, tmp_path, workspace):
    root = layout(tmp_path / "set", [replace(case, views=("AP", *case.views, "PA", "LL")) for case in CASES])
    expected = ingest(KINDS[layout], root, workspace)
    for path in root.rglob("*.csv*"):
        rows = read_rows(path)
        path.unlink()
        write_table(path.with_name(path.name.removesuffix(".gz")), random.Random(0).sample(rows, len(rows)))
    for path in root.glob("annotation.json"):
        path.write_text(json.dumps({split: rows[::-1] for split, rows in json.loads(path.read_text()).items()}))
    again = ingest(KINDS[layout], shutil.make_archive(tmp_path / "packed", "zip", root), workspace)
    assert (again.fingerprint, again.counts) == (expected.fingerprint, expected.counts)


@pytest.mark.parametrize("layout", [layouts.mimic_cxr, layouts.rexgradient, layouts.padchest, layouts.dicom])
def test_each_case_of_the_rule_for_views_is_counted(layout, tmp_path, workspace):
    views = [("AP", "PA"), ("LL",), ("",), ("PA", "LAO"), ("LAO",), *[("PA",)] * 5]
    root = layout(tmp_path / "set", [replace(case, views=stated) for case, stated in zip(CASES, views, strict=True)])
    manifest = ingest(KINDS[layout], root, workspace)
    counted = {"several frontals": 1, "no frontal": 1, "no view stated": 1, "other view not used": 1}
    assert manifest.counts.items() >= counted.items()
    assert manifest.excluded == {"no frontal or lateral view": 1}
    assert [(study.images[0].view, study.projection) for study in in_order(manifest)[:3]] == [
        ("frontal", "PA"),
        ("lateral", ""),
        ("frontal", ""),
    ]


@pytest.mark.parametrize("layout", [kind for kind in KINDS if kind != layouts.dicom], ids=lambda kind: kind.__name__)
def test_a_partial_copy_keeps_the_splits_of_the_whole(layout, tmp_path, workspace):
    root = layout(tmp_path / "set", [replace(case, views=("PA",)) for case in CASES])
    whole = read_studies(ingest(KINDS[layout], root, workspace))
    for path in sorted([*root.rglob("*.jpg"), *root.rglob("*.png")])[:4]:
        path.unlink()
    part = ingest(KINDS[layout], root, workspace)
    assert part.excluded == {"image missing": 4} and set(read_studies(part)) < set(whole)


@pytest.mark.parametrize(
    ("layout", "lost", "advice"),
    [
        (layouts.mimic_cxr, "*-split.csv.gz", "split.csv.gz. Fetch it from https://physionet"),
        (layouts.mimic_cxr, "*-metadata.csv.gz", "metadata.csv.gz. Fetch it from https://physionet"),
        (layouts.mimic_cxr, "s*.txt", "Fetch mimic-cxr-reports.zip"),
        (layouts.mimic_cxr, "*.jpg", "no images. Fetch all or part"),
        (layouts.chexpert, "*.csv", "Fetch train.csv and valid.csv"),
        (layouts.chexpert_plus, "*.csv", "df_chexpert_plus_240401.csv from"),
        (layouts.rexgradient, "valid*.json", "lacks metadata/valid_metadata_view_position.json"),
        (layouts.rexgradient, "*.png", "deid_png.part00"),
        (layouts.padchest, "*.gz", "lacks PADCHEST.*Fetch it"),
        (layouts.dicom, "*.csv", "no table of reports.*--reports"),
        (layouts.dicom, "IM*", "no DICOM files"),
    ],
)
def test_what_is_missing_is_named(layout, lost, advice, tmp_path, workspace):
    root = layout(tmp_path / "set", CASES)
    for path in root.rglob(lost):
        path.unlink()
    with pytest.raises(InputError, match=advice):
        ingest(KINDS[layout], root, workspace)


@pytest.mark.parametrize(
    ("layout", "table", "column"),
    [
        (layouts.mimic_cxr, "*-metadata.csv.gz", "ViewPosition"),
        (layouts.chexpert, "train.csv", "Path"),
        (layouts.chexpert_plus, "df_*.csv", "section_impression"),
        (layouts.padchest, "*.gz", "Labels"),
    ],
)
def test_a_renamed_column_is_named(layout, table, column, tmp_path, workspace):
    root = layout(tmp_path / "set", CASES)
    rewrite(root, table, lambda row: {title.replace(column, "other"): cell for title, cell in row.items()})
    with pytest.raises(InputError, match=f"no column {column}. Fetch"):
        ingest(KINDS[layout], root, workspace)


def test_mimics_reports_may_lie_apart_in_their_archive(tmp_path, workspace):
    root = layouts.mimic_cxr(tmp_path / "set", CASES)
    expected = ingest("mimic-cxr", root, workspace)
    reports = shutil.copytree(root / "files", tmp_path / "reports", ignore=shutil.ignore_patterns("*.jpg"))
    for path in root.rglob("*.txt"):
        path.unlink()
    source = DataSource("mimic-cxr", str(root), reports=shutil.make_archive(reports, "zip", reports))
    assert ingest_source(source, workspace) == expected


def test_padchests_lists_that_say_nothing_are_not_read_as_normal(tmp_path, workspace):
    root = layouts.padchest(tmp_path / "set", [replace(case, views=("PA",)) for case in CASES[:5]])
    cells = iter(["", "['']", "['exclude', 'nodule']", "['unchanged', ' cardiomegaly']", "['laminar atelectasis']"])
    rewrite(root, "*.gz", lambda row: row | {"Labels": next(cells)})
    manifest = ingest("padchest", root, workspace)
    unchanged, whole = (dict(study.labels) for study in in_order(manifest))
    assert manifest.excluded == {"no labels": 3} and unchanged == {"cardiomegaly": "present"}
    assert (whole["atelectasis"], whole["cardiomegaly"]) == ("present", "absent")


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("air bronchogram", {"consolidation": "present", "infiltration": "present", "cardiomegaly": "absent"}),
        ("hiatal hernia", {"hernia": "present", "enlarged_cardiomediastinum": "present", "mass": "absent"}),
        ("COPD signs", {"emphysema": None, "no_finding": "absent", "fracture": "absent"}),
        ("a label of a later edition", {"emphysema": None, "fracture": None}),
    ],
)
def test_a_label_of_padchests_makes_its_parents_present_and_denies_none_that_it_may_be(label, expected):
    labels = dict(padchest_labels(str([label])))
    assert {finding: labels.get(finding) for finding in expected} == expected


def test_a_blank_label_is_not_absent_where_the_report_states_the_finding(tmp_path, workspace):
    root = layouts.mimic_cxr(tmp_path / "set", [replace(CASES[0], report="A rib fracture."), CASES[1]])
    assert truth_of(in_order(ingest("mimic-cxr", root, workspace)), ["fracture"]).tolist() == [[1], [0]]
