import pytest

import glve_cedt

REFERENCE = "Cardiomegaly. Possible pneumonia. A rib fracture. A small effusion."


@pytest.mark.parametrize(
    ("report", "denied"),
    [
        ("Evaluation for pneumonia or effusion is inconclusive. Not assessed: fracture, cardiomegaly.", 0),
        ("No pneumothorax. The heart is enlarged.", 0),
        ("The heart size is normal.", 1),
        ("The lungs are clear. The bones are intact.", 2),
        ("No acute cardiopulmonary abnormality.", 2),
        ("There is a pneumonia. The lungs are otherwise clear.", 0),
    ],
)
def test_a_finding_is_denied_by_name_or_by_a_blanket_sentence(report, denied):
    assert glve_cedt.score([report], [REFERENCE], metrics="clinical")["metrics"]["false_denial_rate"] == denied / 4


def test_without_findings_in_the_references_there_is_no_rate():
    assert "false_denial_rate" in glve_cedt.score(["Normal."], ["No effusion."], metrics="clinical")["unavailable"]
