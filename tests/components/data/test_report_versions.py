"""Each study's signed report, from a table with its versions or lines, from HL7 and from FHIR."""

import base64
import json
from contextlib import suppress

import pytest
from fixtures import layouts
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.report_files import read_reports
from glve_cedt.components.text.labeller.labels import stated
from glve_cedt.infra.errors import InputError

HEART, FLUID, NORMAL = "The heart is enlarged.", "There is a small effusion.", "The heart is normal."
BOTH = {"cardiomegaly", "pleural_effusion"}


def findings(path):
    return {id: set(stated(text)) for id, text in read_reports(path, "both").items()}


def oru(number, status, *lines, time="202612011400", patient="7", kind="ORU^R01"):
    segments = [f"MSH|^~\\&|RIS|N|EHR|N|{time}||{kind}|1|P|2.5", f"PID|1||9^^^N^SS~{patient}^^^N^MR||MARLOWE^IMOGEN"]
    segments.append(f"OBR|1|ORDER|{number}^RIS|XR^CHEST{'|' * 14}CR{'|' * 7}{status}")
    segments += [f"OBX|{at}|TX|{code}||{text}||||||{status}" for at, (code, text) in enumerate(lines, start=1)]
    return "\r".join(segments) + "\r"


def diagnostic_report(number, status, text, issued="2026-12-01T14:00:00Z", **fields):
    numbers = [{"value": "other"}, {"type": {"coding": [{"code": "ACSN"}]}, "value": number}]
    form = [{"contentType": "application/pdf", "data": "AAAA"}]
    form.append({"contentType": "text/plain", "data": base64.b64encode(text.encode()).decode()})
    known = {"identifier": numbers, "status": status, "issued": issued, "presentedForm": form}
    return {"resourceType": "DiagnosticReport", "id": "1", **known, **fields}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("Final", "", HEART), ("Preliminary", "", NORMAL)], {"cardiomegaly"}),
        (
            [("F", "2026-12-01 9:00", NORMAL), ("F", "2026-12-01 14:00", HEART), ("P", "2026-12-02", FLUID)],
            {"cardiomegaly"},
        ),
        ([("signed", "13/01/2026", HEART), ("signed", "12/01/2026", NORMAL)], {"cardiomegaly"}),
        ([("", "10", HEART), ("", "9", NORMAL)], {"cardiomegaly"}),
        ([("Corrected", "", HEART), ("Final", "", NORMAL)], {"cardiomegaly"}),
        ([("Addendum", "", FLUID), ("Final", "", HEART)], BOTH),
        ([("", "", HEART), ("", "", f"ADDENDUM: {FLUID}")], BOTH),
        ([("Final", "1", HEART), ("Addendum", "2", f"{HEART}\nADDENDUM: {FLUID}")], BOTH),
        ([("Final", "1", f"{HEART} {FLUID}"), ("Addendum", "2", "There is no effusion.")], {"cardiomegaly"}),
        ([("Final", "1", NORMAL), ("Addendum", "2", FLUID), ("Amended", "3", HEART)], {"cardiomegaly"}),
        ([("Final", "1", HEART), ("Addendum pending", "2", FLUID)], {"cardiomegaly"}),
        ([("Final", "1", NORMAL), ("Cancelled", "2", ""), ("Final", "3", HEART)], {"cardiomegaly"}),
        ([("Final", "1", HEART), ("Entered in error", "2", HEART)], None),
        ([("Not signed", "", HEART)], None),
        ([("Addendum", "", FLUID)], None),
    ],
)
def test_the_last_signed_version_counts_with_its_addenda(tmp_path, rows, expected):
    table = [{"accession": "A1", "Report Status": status, "Signed At": at, "report": text} for status, at, text in rows]
    layouts.write_table(tmp_path / "r.csv", [*table, table[0] | {"accession": "A2", "Report Status": "final"}])
    assert findings(tmp_path / "r.csv").get("A1") == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,final,,a\n1,final,,b", "repeated ids"),
        ("1,final,01/02/2026,a\n1,final,02/01/2026,b", "repeated ids"),
        ("1,final,,a\n2,Q7,,b", "line 3: the column status holds no report's status"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, rows, message):
    (tmp_path / "r.csv").write_text(f"id,status,signed at,report\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_reports(tmp_path / "r.csv")


def test_a_status_of_something_else_is_ignored(tmp_path):
    (tmp_path / "r.csv").write_text(f"id,status,report\n1,Inpatient,{HEART}\n")
    assert findings(tmp_path / "r.csv") == {"1": {"cardiomegaly"}}


def test_a_row_for_each_line_is_joined_by_its_number_and_version(tmp_path):
    lines = [(10, "F", "effusion."), (9, "F", "There is no"), (1, "F", HEART), (2, "F", ""), (1, "P", FLUID)]
    (tmp_path / "r.tsv").write_text(
        "ACC_NUM\tLINE\tSTATUS\tNARRATIVE\n" + "".join("1\t{}\t{}\t{}\n".format(*line) for line in lines)
    )
    assert findings(tmp_path / "r.tsv") == {"1": {"cardiomegaly"}}


@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
def test_oru_messages_give_each_signed_report(tmp_path, line_end):
    messages = [
        oru(
            "A1", "C", ("&GDT", f"{HEART}~There is no"), ("&GDT", "effusion.\\X0A\\No pneumothorax."), time="2026120116"
        ),
        oru("A1", "F", ("&GDT", NORMAL)),
        oru("A2", "F", ("&GDT", "Heart \\T\\ lungs:\nthe heart is enlarged."), ("&IMP", "Effusion.")),
        oru("A3", "P", ("&GDT", HEART)),
        oru("A4", "F", ("1", "{\\E\\rtf1 No pneumothorax\\E\\par Heart is enlarged}")),
        oru("A4", "A", ("&ADT", FLUID), time="202612021000"),
        oru("A5", "F", ("&GDT", HEART), kind="ORM^O01"),
    ]
    text = "FHS|^~\\&\r" + "".join(f"\x0b{message}\x1c\r" for message in messages) + "FTS|1"
    (tmp_path / "feed.txt").write_bytes(text.replace("\r", line_end).encode())
    assert findings(tmp_path / "feed.txt") == {"A1": {"cardiomegaly"}, "A2": BOTH, "A4": BOTH}


@pytest.mark.parametrize("form", ["bundle", "lines", "folder"])
def test_diagnostic_reports_give_each_signed_report(tmp_path, form):
    reports = [
        diagnostic_report("A1", "amended", HEART, "2026-12-01T10:00:00-05:00"),
        diagnostic_report("A1", "final", NORMAL),
        diagnostic_report("A2", "final", HEART, conclusion="Small effusion."),
        diagnostic_report("A3", "entered-in-error", HEART, None, subject=None),
    ]
    bundle = {"resourceType": "Bundle", "entry": [{"resource": report} for report in reports]}
    texts = {"bundle": [json.dumps(bundle, indent=1)], "lines": ["\n".join(map(json.dumps, reports))]}
    for number, text in enumerate(texts.get(form) or map(json.dumps, reports)):
        (tmp_path / f"{number}.json").write_text(text)
    assert findings(tmp_path if form == "folder" else tmp_path / "0.json") == {"A1": {"cardiomegaly"}, "A2": BOTH}


def test_a_dicom_export_takes_the_messages_beside_it(tmp_path, workspace):
    cases = layouts.cases(3)
    (layouts.dicom(tmp_path / "export", cases) / "reports.csv").unlink()
    patients = [f"MRN{700_000 + case.patient}" for case in cases[:2]] + ["another"]
    messages = (
        oru(f"A{case.number:05}", status, ("&GDT", "Imogen Marlowe has a large heart."), patient=patient)
        for case, status, patient in zip(cases, "FPF", patients, strict=True)
    )
    (tmp_path / "export" / "reports.hl7").write_text("".join(messages))
    manifest = ingest("dicom", tmp_path / "export", workspace)
    assert manifest.excluded == {"report not signed": 1, "report of another patient": 1}
    assert [study.report for study in read_studies(manifest)] == ["XXXX has a large heart."]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_message_is_read_or_refused_by_name(tmp_path, data):
    rtf = "{\\E\\rtf1\\E\\ansicpg1252 a\\E\\'e9\\E\\u8217?}"
    whole = data.draw(
        st.sampled_from([oru("A1", "F", ("1", rtf)), json.dumps(diagnostic_report("A1", "final", HEART))])
    )
    start, length = data.draw(st.integers(0, len(whole))), data.draw(st.integers(0, 30))
    junk = data.draw(st.text('|^~\\&\r{}[]":0X', max_size=3))
    (tmp_path / "feed.json").write_text(whole[:start] + junk + whole[start + length :])
    with suppress(InputError):
        assert all(isinstance(text, str) for text in read_reports(tmp_path / "feed.json", "both").values())
