"""Who is one patient in two of a user's own sources."""

import json
from dataclasses import replace

import pytest
from fixtures import layouts

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingest import ingest, ingest_source
from glve_cedt.components.data.leakage import already_seen, mix
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.release.seen import Seen
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace


@pytest.fixture
def source(team, workspace, tmp_path):
    """Ingests a new film of the patient MRN700001."""
    films = iter(range(1, 9))

    def ingested(kind, split, numbering=""):
        number = next(films)
        case = replace(layouts.cases(1, seed=number)[0], split=split)
        row = f"a,mrn700001,f{number}.png,,Clear.,{split}"
        address = layouts.dicom(tmp_path / str(number), [case]) if kind == "dicom" else team(row)
        return ingest_source(DataSource(kind, str(address), numbering=numbering), workspace)

    return ingested


def record_of(manifest, workspace):
    return Seen.in_manifests([str(manifest.path)], lambda study: study.split, workspace)


@pytest.mark.parametrize("first", ["studies", "dicom"])
@pytest.mark.parametrize("second", ["studies", "dicom"])
@pytest.mark.parametrize(("numbering", "is_same"), [("", True), ("north", False)])
def test_matching_ids_are_one_patient_unless_a_source_numbers_its_own(
    source, workspace, first, second, numbering, is_same
):
    trained, new = source(first, "train"), source(second, "test", numbering)
    seen = record_of(trained, workspace)
    exported = seen.for_export(workspace)
    assert seen.among(read_studies(new), workspace) == exported.among(read_studies(new), workspace) == [is_same]
    assert "700001" not in str(seen) and str(workspace.root) not in str(exported)
    splits = mix([trained, new], "findings", workspace).with_reports.splits
    assert (splits["train"], splits["test"]) == (0 if is_same else 1, 1)


@pytest.mark.parametrize(("numbering", "is_same"), [("north", True), ("", True), ("south", False)])
def test_a_named_numbering_is_matched_by_its_name_or_by_none(source, workspace, numbering, is_same):
    trained, new = source("studies", "train", "north"), source("dicom", "test", numbering)
    assert already_seen(read_studies(new), read_studies(trained), workspace) == [is_same]


def test_a_public_sets_patient_is_another_person(iu, team, workspace):
    public = read_studies(ingest("iu-xray", iu, workspace))
    from_table = read_studies(ingest("studies", team(f"a,{public[0].patient},f1.png,,Clear."), workspace))
    assert already_seen(from_table, public, workspace) == [False]


@pytest.mark.parametrize("lost", [["patient.key"], ["patient.key", "patient-key.check"]])
def test_a_workspace_whose_key_has_gone_is_refused_until_it_is_back(source, workspace, lost, monkeypatch):
    trained, key = source("dicom", "train"), (workspace.root / "patient.key").read_text()
    for name in lost:
        (workspace.root / name).unlink()
    with pytest.raises(InputError, match=r"patient\.key is gone"):
        source("dicom", "test")
    with pytest.raises(InputError, match=r"patient\.key is gone"):
        already_seen(read_studies(source("studies", "test")), read_studies(trained), workspace)
    monkeypatch.setenv("GLVE_PATIENT_KEY", key)
    assert already_seen(read_studies(source("dicom", "test")), read_studies(trained), workspace) == [True]


def test_so_is_another_key_and_a_model_that_was_trained_under_another(source, workspace, tmp_path, monkeypatch):
    trained = source("dicom", "train")
    with pytest.raises(InputError, match="hashed with another key"):
        record_of(trained, workspace).among(read_studies(trained), Workspace(tmp_path / "elsewhere"))
    monkeypatch.setenv("GLVE_PATIENT_KEY", "another key of some length")
    with pytest.raises(InputError, match="GLVE_PATIENT_KEY is not the key"):
        source("dicom", "test")


def test_under_another_key_an_exports_patients_never_count_as_new_unless_they_are_another_hospitals(
    source, workspace, tmp_path
):
    seen, other = record_of(source("studies", "train"), workspace), Workspace(tmp_path / "elsewhere")
    exported, again = seen.for_export(workspace), read_studies(source("studies", "test"))
    with pytest.raises(InputError, match="hashed with another key"):
        exported.among(again, other)
    assert exported.from_elsewhere().among(again, other) == [False]
    assert exported.among(read_studies(source("studies", "test", "north")), other) == [False]
    assert seen.among(again, other) == seen.for_export(other).among(again, other) == [True], "a worker has the manifest"


def test_an_export_of_format_2_knows_its_patients(source, workspace, tmp_path):
    [group] = record_of(source("studies", "train"), workspace).groups
    stored = {"format_version": 2, "checksums": {"train": [], "val": []}, "patients": {"train": group.own_patients}}
    (tmp_path / "seen.json").write_text(json.dumps(stored))
    assert Seen.load(tmp_path).having("train").among(read_studies(source("dicom", "test")), workspace) == [True]


def test_an_export_of_format_1_knows_its_files(source, workspace, tmp_path):
    trained, new = (read_studies(source("studies", split)) for split in ("train", "test"))
    start = trained[0].images[0].sha256[:12]
    (tmp_path / "seen.json").write_text(f'{{"format_version": 1, "checksums": {{"train": ["{start}"], "val": []}}}}')
    assert [Seen.load(tmp_path).among(studies, workspace) for studies in (trained, new)] == [[True], [False]]
