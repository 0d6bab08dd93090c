import pytest

from glve_cedt.components.evaluation.clinical import MESH_FINDINGS, mesh_findings
from glve_cedt.components.text.labeller.labels import FINDINGS


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["Cardiomegaly/mild", "Pleural Effusion/left/small"], {"cardiomegaly", "pleural_effusion"}),
        (["Cardiac Shadow/enlarged"], {"cardiomegaly"}),
        (["Cardiac Shadow/irregular"], set()),
        (["Thickening/pleura/apex", "Thickening/bronchovascular"], {"pleural_other"}),
        (["Mass/breast", "Density/sternum", "Pericardial Effusion"], set()),
        (["Hydropneumothorax/right"], {"pneumothorax", "pleural_effusion"}),
        ([" fractures,  bone /ribs"], {"fracture"}),
        (["normal"], {"no_finding"}),
        (["No Indexing", ""], set()),
        ([], set()),
    ],
)
def test_codes(codes, expected):
    assert mesh_findings(codes) == expected


def test_every_finding_has_codes():
    assert MESH_FINDINGS == FINDINGS
