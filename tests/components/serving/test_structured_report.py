import subprocess

import pytest
from fixtures import layouts
from fixtures.pacs import program
from pydicom import Dataset

CASE = next(case for case in layouts.cases(30) if case.views[0] == "PA")

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("PatientSex", "U"),
        ("PatientBirthDate", "00000000"),
        ("PatientBirthDate", "19700231"),
        ("StudyTime", "10:15:00"),
        ("StudyDate", "04/03/2021"),
    ],
)
def test_an_odd_value_is_left_empty_and_named(site, caplog, keyword, value):
    [report] = site.receive(site.film(CASE, 0, **{keyword: value}))
    assert not report[keyword].value and f"no valid {keyword}" in caplog.text


def test_a_damaged_attribute_that_the_report_doesnt_need_stops_nothing(site):
    [report] = site.receive(layouts.poison(site.film(CASE, 0)))
    assert report.PatientName == "Marlowe^Imogen"


@pytest.mark.parametrize(
    ("charset", "text"), [("ISO_IR 100", "Röntgen"), ("ISO_IR 144", "Грудь"), ("ISO_IR 192", "胸部")]
)
def test_copied_text_reads_as_in_the_film_even_inside_a_sequence(site, charset, text):
    code = Dataset()
    code.update({"CodeValue": "1", "CodingSchemeDesignator": "99X", "CodeMeaning": text})
    film = site.film(CASE, 0, SpecificCharacterSet=charset, PatientName=text, ProcedureCodeSequence=[code])
    [report] = site.receive(film)
    assert report.PatientName == text == report.ProcedureCodeSequence[0].CodeMeaning


def test_a_name_in_an_undeclared_character_set_keeps_its_bytes(site):
    name = "Петров^Иван".encode("cp1251")
    [report] = site.receive(site.film(CASE, 0, PatientName=name))
    assert report.get_item("PatientName").value.rstrip() == name and "SpecificCharacterSet" not in report


def test_the_device_uid_is_on_our_entry_and_a_private_class_is_referred_to_as_it_is(site):
    [report] = site.receive(site.film(CASE, 0, SOPClassUID="1.2.826.0.1.3680043.9.1"))
    assert [item.Manufacturer for item in report.ContributingEquipmentSequence if "DeviceUID" in item] == ["glve-cedt"]
    classes = {element.value for element in report.iterall() if element.keyword == "ReferencedSOPClassUID"}
    assert classes == {"1.2.826.0.1.3680043.9.1"}


def test_a_withdrawal_and_a_corrected_report_are_valid_dicom(site, tmp_path):
    site.receive(site.film(CASE, 0, PatientID="WRONG"))
    for document in site.receive(site.film(CASE, 0, PatientSex="U")):
        document.save_as(tmp_path / "document.dcm")
        verified = subprocess.run([program("dciodvfy"), tmp_path / "document.dcm"], capture_output=True, text=True)
        assert {"KO": "KeyObject", "SR": "ComprehensiveSR"}[document.Modality] in verified.stderr
        assert "Error" not in verified.stderr, verified.stderr
