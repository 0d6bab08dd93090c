import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.text.labeller.labels import FINDINGS, label, mentions, stated
from glve_cedt.components.text.labeller.lexicon import load_lexicon

STATES = {"+": "present", "-": "absent", "?": "uncertain"}
SHORT_NAMES = {
    "mediastinum": "enlarged_cardiomediastinum",
    "opacity": "lung_opacity",
    "lesion": "lung_lesion",
    "effusion": "pleural_effusion",
    "devices": "support_devices",
}
LINES = Path(__file__).with_name("sentences.tsv").read_text(encoding="utf-8").splitlines()
SENTENCES = [line.partition("\t")[::2] for line in LINES if not line.startswith("#")]
PHRASES = sorted(" ".join(phrase) for phrase in load_lexicon().meanings)
jumbles = st.lists(st.sampled_from(PHRASES) | st.sampled_from(["no", ",", "heart", "or", "\n", "is"])).map(" ".join)


def findings(text):
    return {finding: state for finding, state in label(text).items() if finding != "no_finding"}


@pytest.mark.parametrize(("sentence", "marks"), SENTENCES, ids=[sentence for sentence, _ in SENTENCES])
def test_sentence(sentence, marks):
    expected = {SHORT_NAMES.get(mark[1:], mark[1:]): STATES[mark[0]] for mark in marks.split()}
    assert findings(sentence) == expected
    assert findings(sentence.upper()) == expected
    assert findings(sentence.lower().removesuffix(".")) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("There is no consolidation,\n effusion or\n pneumothorax.", {"no_finding"}),
        ("There is no focal\r\nconsolidation or effusion.", {"no_finding"}),
        ("no effusion or\npneumothorax", {"no_finding"}),
        ("No pneumothorax\nCardiomegaly.", {"cardiomegaly"}),
        ("no pneumothorax\r\ncardiomegaly", {"cardiomegaly"}),
        ("- no pneumothorax\n- cardiomegaly.", {"cardiomegaly"}),
        ("no pneumothorax\n\ncardiomegaly.", {"cardiomegaly"}),
        ("Pneumothorax:\nNone.\nEffusion:\nSmall.", {"pleural_effusion"}),
        ("Pneumothorax:\nNo\nEffusion:\nSmall", {"pleural_effusion"}),
        ("HISTORY:\nPneumonia\n\nFINDINGS:\nCardiomegaly", {"cardiomegaly"}),
    ],
)
def test_a_line_end_is_a_hard_wrap_or_a_sentence_end(text, expected):
    assert stated(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The lungs are clear. No effusion.", {"no_finding"}),
        ("No acute cardiopulmonary abnormality.", {"no_finding"}),
        ("Clear lungs. Right PICC in place.", {"no_finding", "support_devices"}),
        ("Possible pneumonia.", {"pneumonia"}),
        ("Severe emphysema.", set()),
        ("Normal.", {"no_finding"}),
        ("Unremarkable study.", {"no_finding"}),
        ("Thin-walled cavity at the left apex. No effusion.", set()),
        ("Lung abscess.", set()),
        ("A mass in the left breast.", set()),
        ("Dextrocardia.", set()),
        ("No change.", set()),
        ("", set()),
        (" . \n", set()),
    ],
)
def test_no_finding_needs_a_normal_statement_and_no_abnormality(text, expected):
    assert stated(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Kein Pneumothorax.",
        "Herz normal groß. Pleuraerguss rechts, kein Pneumothorax.",
        "Pas de pneumothorax. Cardiomégalie.",
        "Derrame pleural derecho. Silueta cardiaca normal. No hay neumotórax.",
        "Geen pneumothorax, normale longen.",
        "Keuhkot siistit, pleura normal, sydan suurentunut, oikealla nestetta.",
        "右侧胸腔积液。",
    ],
)
def test_another_language_gets_no_label(text):
    assert label(text) == {}


def test_a_foreign_name_or_phrase_leaves_english_readable():
    assert stated("De novo pneumothorax, seen en face.") == {"pneumothorax"}
    assert stated("As Dr. de la Cruz suspected, there is a large left effusion and the heart is normal.") == {
        "pleural_effusion"
    }


def test_the_shared_sentences_are_read_rightly(shared_data):
    with (shared_data / "cases/labeller.tsv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    read = [label(row["sentence"].replace("\\n", "\n")).get(row["finding"], "unmentioned") for row in rows]
    assert [
        row["sentence"] for row, state in zip(rows, read, strict=True) if state not in row["right"].split(" or ")
    ] == []


def test_mentions_point_into_the_raw_text():
    text = "İ: the Heart is  ENLARGED.\r\nNo pleural\neffusions; ?oedema"
    assert [(finding, state, text[start:end]) for finding, state, start, end in mentions(text)] == [
        ("cardiomegaly", "present", "Heart is  ENLARGED"),
        ("pleural_effusion", "absent", "pleural\neffusions"),
        ("edema", "uncertain", "oedema"),
    ]


@given(st.text() | jumbles)
def test_any_text_gets_labels_that_agree_with_its_mentions(text):
    found = mentions(text)
    assert all(0 <= mention.start < mention.end <= len(text) for mention in found)
    assert {mention.finding for mention in found} == set(findings(text)) <= set(FINDINGS)
    assert stated(text) - {"no_finding"} == {mention.finding for mention in found if mention.state != "absent"}


@given(jumbles.filter(lambda text: ":" not in text))
def test_no_cue_reaches_across_a_full_stop(text):
    assert label(f"{text} x. Cardiomegaly. {text}")["cardiomegaly"] == "present"


@pytest.mark.parametrize("unit", ["no effusion, ", "heart and ", "effusion or edema resolved ", "\n ", "1.", "x"])
def test_a_very_long_sentence_is_read_to_its_end(unit):
    assert "fracture" in stated(unit * 10_000 + " but there is a fracture")
