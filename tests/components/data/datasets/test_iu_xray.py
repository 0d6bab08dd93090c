import csv
import json
import shutil
from pathlib import Path

import pytest

from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_excluded, read_studies
from glve_cedt.infra.errors import InputError


@pytest.fixture
def studies(iu, workspace):
    return read_studies(ingest("iu-xray", iu, workspace))


def essence(studies):
    return {s.patient: (s.split, s.report, [(image.view, image.sha256) for image in s.images]) for s in studies}


def copy(image, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(image.uri, target)


def write_kaggle(studies, folder):
    reports, projections = [("uid", "MeSH", "findings", "impression")], [("uid", "filename", "projection")]
    for study in studies:
        reports.append((study.patient, ";".join(study.mesh), study.report, study.impression))
        for image in study.images:
            name = Path(image.uri).stem.removeprefix("CXR") + ".dcm.png"
            copy(image, folder / "images" / "images_normalized" / name)
            projections.append((study.patient, name, image.view.title()))
    for name, rows in {"indiana_reports.csv": reports, "indiana_projections.csv": projections}.items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return folder


def write_r2gen(studies, folder, flat=False):
    annotation = {"train": [], "val": [], "test": []}
    for position, study in enumerate(studies):
        name = f"CXR{study.patient}_IM-0000"
        paths = [Path(image.uri).name if flat else f"{name}/{index}.png" for index, image in enumerate(study.images)]
        for image, path in zip(reversed(study.images), paths, strict=True):
            copy(image, folder / "images" / path)
        entry = {"id": position if flat else name, "report": study.report, "image_path": paths, "labels": [0]}
        annotation[study.split].append(entry)
    (folder / ("iu_split.json" if flat else "annotation.json")).write_text(json.dumps(annotation))
    return folder


def test_open_i_and_kaggle_agree_without_a_split(iu, studies, workspace, tmp_path):
    shutil.copy(iu / "SYNTHETIC.json", write_kaggle(studies, tmp_path / "kaggle"))
    kaggle = ingest("iu-xray", tmp_path / "kaggle", workspace)
    assert kaggle.fingerprint == ingest("iu-xray", iu, workspace).fingerprint
    assert not kaggle.published_split


@pytest.mark.parametrize("flat", [False, True])
def test_annotation_layouts_give_the_same_studies(studies, workspace, tmp_path, flat):
    manifest = ingest("iu-xray", write_r2gen(studies, tmp_path / "r2gen" / "deep", flat).parent, workspace)
    assert essence(read_studies(manifest)) == essence(studies)
    assert manifest.published_split


def test_packed_nested_and_littered_copies_have_one_fingerprint(iu, workspace, tmp_path):
    expected = ingest("iu-xray", iu, workspace).fingerprint
    packed = tmp_path / "packed"
    for part in ("NLMCXR_png", "ecgen-radiology"):
        shutil.make_archive(packed / "a" / part, "gztar", iu, part)
    shutil.copy(iu / "SYNTHETIC.json", packed)
    strays = {"Thumbs.db": "x", "._1.xml": "x", "pom.xml": "<a", "notes.csv": "a,b", "logo.png": "", "x.json": "[1]"}
    for name, content in strays.items():
        (packed / name).write_text(content)
    for source in (packed, shutil.make_archive(tmp_path / "all", "zip", packed)):
        manifest = ingest("iu-xray", source, workspace)
        assert (manifest.fingerprint, manifest.excluded) == (expected, {})


def test_the_kaggle_table_overrules_the_image(studies, workspace, tmp_path):
    folder = write_kaggle(studies, tmp_path / "kaggle")
    table = folder / "indiana_projections.csv"
    table.write_text(table.read_text().replace("Frontal", "x").replace("Lateral", "Frontal").replace(",x", ",Lateral"))
    first = read_studies(ingest("iu-xray", folder, workspace))[0]
    assert [image.sha256 for image in first.images] == [image.sha256 for image in reversed(studies[0].images)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("split.json", '{"train": [{"id": "CXR1"}], "validation": [{"id": 2}], "test": [{"id": "CXR3"}]}'),
        ("split.json", '[{"id": 1, "split": "train"}, {"id": 2, "split": "val"}, {"id": 3, "split": "test"}]'),
        ("split.csv", "ID;Split\nCXR1;Train\n2;valid\nCXR3_IM-0003;TEST"),
    ],
)
def test_a_split_file_decides_and_the_rest_is_counted(iu, workspace, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    manifest = ingest("iu-xray", iu, workspace, split=tmp_path / name)
    assert {s.patient: s.split for s in read_studies(manifest)} == {"1": "train", "2": "val", "3": "test"}
    assert manifest.excluded == {"not in the split": 17}


def test_a_partial_and_damaged_copy_is_accounted_for(iu, studies, workspace):
    by_id = {study.id: study for study in studies}
    Path(by_id["CXR1"].images[1].uri).unlink()
    for image in by_id["CXR2"].images:
        Path(image.uri).unlink()
    Path(by_id["CXR3"].images[0].uri).write_bytes(b"\x89PNG")
    reports = iu / "ecgen-radiology"
    (reports / "4.xml").write_text((reports / "4.xml").read_text().replace(by_id["CXR4"].report, " "))
    (reports / "5.xml").write_text("<eCitation>")
    (reports / "6.xml").write_text('<!DOCTYPE a [<!ENTITY b "c">]><eCitation>&b;</eCitation>')
    (reports / "7.xml").write_text((reports / "7.xml").read_text().replace("No pneumothorax", "word " * 5000))
    (reports / "8.xml").write_text("\ufeff\r\n" + (reports / "8.xml").read_text().replace("FINDINGS", "Findings"))
    (reports / "9 copy.xml").write_text((reports / "9.xml").read_text().replace("No pneumothorax", "Other"))

    manifest = ingest("iu-xray", iu, workspace)
    assert {item.id: item.reason for item in read_excluded(manifest)} == {
        "CXR2": "image missing",
        "CXR3": "unreadable image",
        "CXR4": "empty report",
        "CXR5": "unreadable report",
        "CXR6": "unreadable report",
        "CXR7": "report too long",
        "CXR9": "conflicting reports",
    }
    assert manifest.rows + sum(manifest.excluded.values()) == 20
    assert [image.view for image in read_studies(manifest)[0].images] == ["frontal"]


def test_adding_studies_changes_no_earlier_one(iu, studies, workspace):
    write_demo_data(iu.parent, studies=40, labelled=0, seed=0)
    manifest = ingest("iu-xray", iu, workspace)
    assert set(studies) < set(read_studies(manifest))
    assert manifest.splits == {"train": 28, "val": 4, "test": 8}
    assert manifest.synthetic


def test_wrong_sources_get_one_message(iu, workspace, tmp_path):
    (tmp_path / "void").mkdir()
    causes = {
        tmp_path / "nowhere": "doesn't exist",
        tmp_path / "void": "is empty",
        iu / "SYNTHETIC.json": "not a folder or an archive",
        iu / "NLMCXR_png": "no IU X-ray reports",
        iu / "ecgen-radiology": "none of their images",
    }
    for source, cause in causes.items():
        with pytest.raises(InputError, match=f"{source.name}.*{cause}"):
            ingest("iu-xray", source, workspace)
