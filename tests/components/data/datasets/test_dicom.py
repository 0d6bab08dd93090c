from dataclasses import replace
from pathlib import Path

import pytest
from fixtures.layouts import cases, dicom, read_rows, write_dicom, write_table

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingest import ingest, ingest_source
from glve_cedt.components.data.manifest import read_excluded, read_studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

CASES = cases(4)


@pytest.fixture
def export(tmp_path):
    return dicom(tmp_path / "export", CASES)


def test_what_is_no_chest_radiograph_is_counted_and_skipped(export, workspace):
    expected = read_studies(ingest("dicom", export, workspace))
    others = {
        "DICOM report": {"Modality": "SR"},
        "scout": {"Modality": "CT", "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        "other modality": {"Modality": "US"},
        "other body part": {"BodyPartExamined": "KNEE"},
        "raw image": {"PresentationIntentType": "FOR PROCESSING"},
        "report missing": {"StudyInstanceUID": "1.2.9", "AccessionNumber": "B1"},
    }
    for reason, changes in others.items():
        write_dicom(export / f"{reason}.dcm", CASES[0], 0, **changes)
    (export / "cut.dcm").write_bytes(b"")
    (export / "readme.txt").write_text("Exported for research.")
    manifest = ingest("dicom", export, workspace)
    assert manifest.excluded == dict.fromkeys([*others, "unreadable image"], 1)
    assert read_studies(manifest) == expected


def test_no_name_or_patient_id_is_stored_or_logged(tmp_path, workspace, caplog):
    caplog.set_level("INFO")
    named = replace(CASES[0], report="Mrs Marlowe, MRN700001, has clear lungs. Imogen Marlowe is well.")
    root = dicom(tmp_path / "export", [named, *CASES[1:]])
    write_dicom(root / "MARLOWE_1" / "ct.dcm", named, 0, Modality="CT")
    manifest = ingest("dicom", root, workspace)
    stored = [path.read_bytes() for path in workspace.cache.glob("*.sqlite")]
    everything = f"{read_studies(manifest)} {read_excluded(manifest)} {stored} {caplog.text}".lower()
    assert "has clear lungs" in everything
    assert not [word for word in ("marlowe", "imogen", "700001") if word in everything]


def test_workspaces_agree_on_patients_only_with_one_key(export, workspace, tmp_path, monkeypatch):
    first = ingest("dicom", export, workspace)
    other = ingest("dicom", export, Workspace(tmp_path / "other"))
    pairs = zip(read_studies(first), read_studies(other), strict=True)
    assert all(first.patient != second.patient and first.split == second.split for first, second in pairs)
    assert (workspace.root / "patient.key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("GLVE_PATIENT_KEY", (workspace.root / "patient.key").read_text())
    assert ingest("dicom", export, Workspace(tmp_path / "worker")).fingerprint == first.fingerprint
    monkeypatch.setenv("GLVE_PATIENT_KEY", "short")
    with pytest.raises(InputError, match="too short"):
        ingest("dicom", export, workspace)


def test_the_table_may_lie_apart_under_its_own_headers(export, workspace, tmp_path):
    expected = ingest("dicom", export, workspace)
    rows = [
        dict(zip(("Auftrag", "Befund", "Split"), row.values(), strict=True))
        for row in read_rows(export / "reports.csv")
    ]
    (export / "reports.csv").unlink()
    write_table(tmp_path / "ris.csv", [row | {"Auftrag": row["Auftrag"].lower()} for row in rows * 2])
    source = DataSource("dicom", str(export), reports=str(tmp_path / "ris.csv"))
    with pytest.raises(InputError, match="--column accession=HEADER"):
        ingest_source(source, workspace)
    assert ingest_source(replace(source, columns=("accession=Auftrag", "report=befund")), workspace) == expected


def test_a_study_with_two_patients_or_two_reports_is_left_out(export, workspace):
    write_dicom(export / "stray.dcm", CASES[0], 0, PatientID="MRN1", SOPInstanceUID="1.9")
    rows = read_rows(export / "reports.csv")
    write_table(export / "reports.csv", [*rows, rows[1] | {"Report": "A mass."}])
    assert ingest("dicom", export, workspace).excluded == {"conflicting rows": 1, "conflicting reports": 1}


@pytest.mark.parametrize(
    ("named", "kept", "excluded"),
    [
        ("", [3, 4], {"shared accession number": 2}),
        ("mrn700002", [2, 3, 4], {"report of another patient": 1}),
        ("MRN9", [3, 4], {"report of another patient": 2}),
    ],
)
def test_a_report_goes_to_no_second_patient_and_not_against_its_row(export, workspace, named, kept, excluded):
    for at in range(2):
        write_dicom(export / f"MARLOWE_2/2/IM{at}", CASES[1], at, AccessionNumber="A00001")
    first, *others = (row | {"MRN": ""} for row in read_rows(export / "reports.csv"))
    write_table(export / "reports.csv", [first | {"MRN": named}, *others])
    manifest = ingest("dicom", export, workspace)
    assert [study.id for study in read_studies(manifest)] == [f"1.2.3.{number}" for number in kept]
    assert manifest.excluded == excluded


def test_a_lateral_that_is_tagged_pa_stays_the_lateral(export, workspace):
    expected = [[image.view for image in study.images] for study in read_studies(ingest("dicom", export, workspace))]
    write_dicom(export / "MARLOWE_1/1/IM1", CASES[0], 1, ViewPosition="PA")
    write_dicom(export / "MARLOWE_2/2/IM1", CASES[1], 1, ViewPosition="PA", SOPInstanceUID="1.1")  # which sorts first
    manifest = ingest("dicom", export, workspace)
    studies = read_studies(manifest)
    assert [[image.view for image in study.images] for study in studies] == expected
    assert [Path(study.images[0].uri).resolve().name for study in studies] == ["IM0"] * 4
    assert manifest.counts["a stated view overruled"] == 2


def test_the_birth_date_is_not_stored(tmp_path, workspace):
    case = replace(CASES[0], report="Born 4 March 1961. The lungs are clear.", views=("PA",))
    root = dicom(tmp_path / "export", [case])
    write_dicom(root / "MARLOWE_1/1/IM0", case, 0, PatientBirthDate="19610304")
    [study] = read_studies(ingest("dicom", root, workspace))
    assert "1961" not in study.report and study.report.endswith("The lungs are clear.")
