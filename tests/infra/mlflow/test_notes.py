from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.infra.mlflow.tracking import MAX_DESCRIPTION, with_notes

FIRST, SECOND = "# A model\n\nNot judged yet.\n\n- Seed: 0\n", "# A model\n\n- It passed.\n\n- Seed: 0\n"


@given(st.integers(0, 6), st.text("abc -#|*é", min_size=1).filter(lambda note: note.strip(" #-")))
def test_a_note_survives_wherever_it_was_put(place, note):
    text, written = with_notes("", None, FIRST)
    lines = text.split("\n")
    lines.insert(place, note)
    text, written = with_notes("\r\n".join(lines), written, SECOND)
    assert text == f"{note}\n\n{SECOND}" == with_notes(text, written, SECOND)[0]


def test_our_text_gives_way_to_a_long_note():
    note, card = "n" * 4000, "\n".join(f"line {number}" for number in range(400))
    text, written = with_notes(note, "", card, "\n\nThe rest.")
    assert len(text) <= MAX_DESCRIPTION and text.startswith(note) and text.endswith("The rest.")
    assert with_notes(text, written, "Short.")[0] == f"{note}\n\nShort."
