import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from glve_cedt.components.evaluation.clinical import Terms
from glve_cedt.components.text.labeller.labels import FINDINGS, label, stated
from glve_cedt.components.text.labeller.lexicon import SECTIONS, load_lexicon
from glve_cedt.infra.errors import InputError


@pytest.fixture(scope="module")
def extend(tmp_path_factory):
    path = tmp_path_factory.mktemp("lexicon") / "ours.yaml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_lexicon(path)

    return load


def test_the_built_in_lexicon_names_every_finding():
    named = {finding for meaning in load_lexicon().meanings.values() for finding in meaning.findings}
    assert set(FINDINGS) - named == {"no_finding"}


@pytest.mark.parametrize(
    "content",
    [
        "version: 1\nfindings:\n  edema: [(wet|soggy) lung]",
        "Findings:\r\n  Edema:\r\n    - Wet-Lungs\r\n\r\ncues:\r\n",
        "findings: {edema: wet lungs}".encode("utf-8-sig"),
        "findings: {edema: wet lungs}".encode("utf-16"),
    ],
)
def test_a_file_adds_phrases_and_keeps_the_built_in_ones(extend, content):
    assert stated("Wet lungs. Cardiomegaly.", extend(content)) == {"edema", "cardiomegaly"}
    assert stated("Wet lungs. Cardiomegaly.") == {"cardiomegaly"}


def test_a_file_adds_cues_spellings_and_other_findings(extend):
    lexicon = extend(
        "cues: {negation_before: [kein, no]}\nspellings: {effusion: [efusion]}\nother_findings: {tb: [tb, tbc]}"
    )
    assert label("Kein efusion. No edema.", lexicon) == {
        "edema": "absent",
        "pleural_effusion": "absent",
        "no_finding": "present",
    }
    assert Terms("TB.", lexicon).f1(Terms("Old TBC.", lexicon)) == 1


def test_a_listed_phrase_takes_the_meaning_that_the_file_gives_it(extend):
    lexicon = extend("findings: {consolidation: [infiltrate]}\ncues: {ignore: [stent]}")
    assert stated("Infiltrate. Stent.", lexicon) == {"consolidation"}


def test_the_fingerprint_follows_the_phrases_and_not_their_layout(extend):
    first = extend("findings: {edema: [wet lung, soggy lung]}").fingerprint
    assert extend("# ours\nfindings:\n  edema:\n    - (soggy|wet) lungs").fingerprint == first
    assert len({first, extend("findings: {edema: [wet lung]}").fingerprint, load_lexicon().fingerprint}) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has sections"),
        ("- wet lung", "has sections"),
        ("version: 2", "version 1 only"),
        ("finding: {edema: [x]}", "Use findings"),
        ("edema: [wet lung]", "Use one of"),
        ("findings: {effusions: [x]}", "Use pleural_effusion"),
        ("findings: {no_finding: [x]}", "not a name in findings"),
        ("findings: [x]", "must hold names"),
        ("findings: {edema: [[x]]}", "list of phrases"),
        ("findings: {edema: [(a|b]}", "stray bracket"),
        ("findings: {edema: [(a|)]}", "1 to 12 words"),
        ("findings:\n  edema: wet lung, soggy lung", "several phrases"),
        ("findings:\n  edema: [a]\n  edema: [b]", "line 3 repeats 'edema'"),
        ("spellings: {edema: [wet lung]}", "single word"),
        ("findings: {edema: [" + "(a|b|c) " * 40 + "]}", "fewer choices"),
        ("findings:\n\tedema: [x]", "not valid YAML.*line 2"),
        ("findings: {edema: [œdème]}".encode("cp1252"), "UTF-8"),
        pytest.param("- " * 2_000, "not valid YAML", id="deep"),
        pytest.param("#" * 300_000, "at most 200,000 bytes", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(extend, content, message):
    with pytest.raises(InputError, match=f"ours.yaml: .*{message}"):
        extend(content)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"missing\.yaml: can't read"):
        load_lexicon(tmp_path / "missing.yaml")


values = st.text(max_size=12) | st.lists(st.text("ab (|).", max_size=8), max_size=3) | st.none()
names = st.dictionaries(st.sampled_from(["edema", "filler", "normal"]) | st.text(max_size=4), values, max_size=2)


@given(st.dictionaries(st.sampled_from(SECTIONS), names | values, max_size=2))
def test_any_document_is_loaded_or_refused(extend, document):
    try:
        lexicon = extend(yaml.safe_dump(document))
    except InputError as error:
        assert "ours.yaml" in str(error)
    else:
        assert label("Pneumothorax", lexicon) == {"pneumothorax": "present"}
