import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.data.sources.tables import read_table
from glve_cedt.infra.errors import InputError

COLUMNS = {"id": ("study id",), "report": ("text", "findings"), "split": ()}
CLEAN = [{"id": "007", "report": "Clear; no effusion, no mass.", "split": ""}]


def read(folder, content):
    path = folder / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, COLUMNS, optional=["split"])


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
        ("id,report\n1,é".encode("utf-16"), "not UTF-8"),
        ("x\0y\n" + "z" * 200_000, "no column"),
    ],
    ids=range(7),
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
