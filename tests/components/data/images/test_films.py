"""`glve predict` and `glve ingest dicom` take the same films from a folder."""

from pathlib import Path

import numpy as np
import pytest
from fixtures import layouts
from pydicom.uid import SecondaryCaptureImageStorage

from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.inference.study_images import GivenImage, prepare_study
from glve_cedt.components.serving.given_studies import find_studies

CASE = next(case for case in layouts.cases(30) if case.views[0] == "PA")
DERIVED = {"ImageType": ["DERIVED", "SECONDARY"]}
OVERLAY = {"PhotometricInterpretation": "RGB", "SamplesPerPixel": 3, "PlanarConfiguration": 0, **DERIVED}


@pytest.mark.parametrize(
    ("first", "second", "title", "read"),
    [
        ({}, {}, None, "first"),
        ({}, {}, "113001", "second"),
        ({}, {}, "113039", "first"),  # its retention has expired, which says nothing against it
        (DERIVED, {}, None, "second"),
        (DERIVED, {"ViewPosition": "AP"}, None, "second"),
        (DERIVED, {"ViewPosition": ""}, None, "second"),
        (DERIVED, {"Modality": "CT"}, None, "first"),
        ({"SOPClassUID": SecondaryCaptureImageStorage}, DERIVED, None, "second"),
        (OVERLAY, DERIVED, None, "second"),
        (
            {"PatientID": "WRONG"},
            {"SOPInstanceUID": f"1.2.3.{CASE.number}.0", "InstanceCoercionDateTime": "20210305"},
            None,
            "second",
        ),
    ],
)
def test_the_right_film_is_read(tmp_path, workspace, first, second, title, read):
    folder, mirrored = tmp_path / "export", np.asarray(CASE.image(0))[:, ::-1].tobytes()
    layouts.write_dicom(folder / "first", CASE, 0, **first)
    layouts.write_dicom(folder / "second", CASE, 0, **{"SOPInstanceUID": "1.9", "PixelData": mirrored} | second)
    if title:
        layouts.write_rejection_note(folder / "note", CASE, 0, title)
    layouts.write_table(folder / "reports.csv", [{"accession": f"A{CASE.number:05}", "report": "Clear lungs."}])
    [given] = find_studies(folder, input_check=True).values()
    [chosen] = prepare_study([GivenImage(file.path) for file in given.files], [32]).images
    [study] = read_studies(ingest("dicom", folder, workspace))
    assert Path(chosen.name).name == read and [Path(image.uri).resolve().name for image in study.images] == [read]
