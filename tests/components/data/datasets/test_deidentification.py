import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.data.datasets.deidentification import Identity, KnownPatients
from glve_cedt.components.text.tokeniser import REMOVED

REPORT = "No mass. A small effusion is seen, and the lungs are long. No pneumothorax."


@pytest.mark.parametrize(
    ("stored", "written"),
    [
        ("VANTERPOOL^JOHN A", "John A. Vanterpool"),
        ("VANTERPOOL^JOHN A", "VANTERPOOL, JOHN"),
        ("John Vanterpool", "Mr. Vanterpool"),
        ("Yamada^Tarou=山田^太郎=やまだ^たろう", "Tarou Yamada"),
        ("Yamada^Tarou=山田^太郎=やまだ^たろう", "山田太郎"),
        ("MUELLER^JUERGEN", "Jürgen Müller"),
        ("Müller^Jürgen", "JURGEN MULLER"),
        ("O'BRIEN-DIAZ^ANNE", "Anne O’Brien-Diaz"),
        ("SMALL^MARK", "Mark Small"),
        ("SMALL^MARK", "Mr Small"),
    ],
)
def test_a_name_goes_in_each_of_its_forms_and_nothing_else_does(stored, written):
    cleaned = Identity(names=[stored]).removed_from(f"Film of {written} today. {REPORT}")
    assert " ".join(cleaned.split()) == f"Film of {REMOVED} today. {REPORT}"


@pytest.mark.parametrize("name", ["N^O", "MASS^A", "SMALL^LONG", "NO^", "^^", "A"])
def test_a_name_that_is_a_word_of_the_report_leaves_that_word(name):
    assert Identity(names=[name]).removed_from(REPORT) == REPORT


@pytest.mark.parametrize("written", ["1961-03-04", "03/04/1961", "4.3.61", "19610304", "4 March 1961", "Mar 4, 1961"])
def test_the_birth_date_goes_and_the_date_of_an_earlier_film_stays(written):
    cleaned = Identity(birth_dates=["19610304"]).removed_from(f"Born {written}. As on 2020-05-06.")
    assert cleaned == f"Born {REMOVED}. As on 2020-05-06."


def test_an_id_goes_unless_it_could_be_a_size():
    cleaned = Identity(ids=["0048213", "12"]).removed_from("Record 48213 or 00048213: a 12 mm nodule.")
    assert cleaned == f"Record {REMOVED} or {REMOVED}: a 12 mm nodule."


@given(st.text("ab éZ^=.'(*\\山", max_size=12), st.text("ab éZ^,.'山\n", max_size=40))
def test_any_name_leaves_the_findings_of_any_text(name, text):
    assert Identity([name], [name], [name]).removed_from(f"{text}\nNo pneumothorax.").endswith("No pneumothorax.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Marlowe has Kerley lines.", "XXXX has Kerley lines."),
        ("Not the film of John Q. Kerley, or of Mr. Kerley.", "Not the film of XXXX Q. XXXX, or of XXXX. XXXX."),
        ("KERLEY, JOHN. SMALL MASS.", "XXXX, XXXX. SMALL MASS."),
    ],
)
def test_a_name_is_known_from_any_of_the_patients_rows_and_anothers_only_in_full(text, expected):
    names = [("07", "Marlowe^Imogen"), ("7", ""), ("8", "KERLEY^JOHN"), ("9", "SMALL^MASS")]
    known = KnownPatients((patient, Identity([name])) for patient, name in names)
    assert known.removed_from(text, "7") == expected
