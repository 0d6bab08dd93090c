import csv
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.data.table_io import read_table
from glve_cedt.infra.errors import InputError

COLUMNS = {"id": ("id", "study id"), "report": ("report", "text", "findings"), "split": ()}
CLEAN = [{"id": "007", "report": "Clear; no effusion, no mass.", "split": ""}]


def read(folder, content):
    path = folder / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [{name: row[name] for name in (*COLUMNS, "split")} for row in read_table(path, COLUMNS, ["split"])]


@pytest.mark.parametrize(
    "content",
    [
        'id,report\n007,"Clear; no effusion, no mass."\n',
        '\ufeffID,Report\r\n007,"Clear; no effusion, no mass."\r\n\r\n,\r\n',
        'sep=;\nStudy_ID;TEXT\n007;"Clear; no effusion, no mass."',
        "Export of March, ward 3\n\nreport\tid\t\nClear; no effusion, no mass.\t007\t\n",
        'id , findings, text\r007 , other, "Clear; no effusion, no mass."\rid,findings,text\r',
    ],
)
def test_saved_forms_read_like_the_clean_file(tmp_path, content):
    assert read(tmp_path, content) == CLEAN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("id,note\n1,x", "no column for report"),
        ("id,report,Report\n1,a,b", "2 columns named report"),
        ("title\nid,report\n1,fine\n2,Clear, no mass", "line 4: 3 cells"),
        ('id,report\n1,"Clear\n2,Mass', "line 2.*double quote"),
        (b"id,report\n1,\x81\x8d", "not text"),
        ("id,report\n1.45E+11,a", "line 2: a spreadsheet has rounded an id"),
        ("x\0y\n" + "z" * 200_000, "no column"),
    ],
    ids=range(8),
)
def test_ambiguous_files_name_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        read(tmp_path, content)


cells = st.text(st.sampled_from('ab ,;|\t"\né='), min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cells, cells), max_size=5), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_comes_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "report"), *rows])
    found = read(tmp_path_factory.getbasetemp(), text.getvalue())
    assert [(row["id"], row["report"]) for row in found] == rows


@given(
    st.text("ab ’°é±µ–\0", min_size=1).map(lambda text: f"x{text}y"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_excels_encodings_keep_every_character(tmp_path_factory, report, encoding):
    [row] = read(tmp_path_factory.getbasetemp(), f"id\treport\r\n1\t{report}\r\n".encode(encoding))
    assert row["report"] == report


@pytest.mark.parametrize("cell", ["1451", '"1,451"', "1.451", "1451.0", "1451,00", "1.451E+03", "1,45100E+03", "1’451"])
def test_an_id_loses_its_number_format(tmp_path, cell):
    assert read(tmp_path, f"id;report\n{cell};#N/A") == [{"id": "1451", "report": "", "split": ""}]


@pytest.mark.parametrize("id", ["1.451", "12e34", "1.2.840.10008", "0451"])
def test_other_ids_stay_as_they_are(tmp_path, id):
    assert read(tmp_path, f"id,report\n{id},a")[0]["id"] == id


def test_a_workbook_is_read_from_the_one_sheet_that_has_the_table(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    book.active.append(["Notes on the export"])
    for row in (["March"], [], [None, "Study ID", "Text", "Ward"], [None, 1451, "45° tilt", 3], [None, "007", "#N/A"]):
        (book["Studies"] if "Studies" in book else book.create_sheet("Studies")).append(row)
    book.save(path)
    table = read_table(path, COLUMNS, optional=["split"])
    assert [(row["id"], row["report"]) for row in table] == [("1451", "45° tilt"), ("007", "")]
    assert table.columns_note() == "Columns used: Study ID (as id), Text (as report). Ignored: Ward."

    book.copy_worksheet(book["Studies"])
    book.save(path)
    with pytest.raises(InputError, match="on the sheets Studies and Studies Copy"):
        read_table(path, COLUMNS, optional=["split"])
    path.write_text("id,report")
    with pytest.raises(InputError, match="can't be opened as a workbook"):
        read_table(path, COLUMNS)
