import json
from functools import partial

import pytest

from glve_cedt.components.evaluation import scorer
from glve_cedt.flows.cli import scoring

REFERENCES = "id,report\n" + "".join(f"s{n},{'Mild cardiomegaly.' if n % 2 else 'No edema.'}\n" for n in range(24))
NORMAL = "id,report\n" + "".join(f"s{n},No edema.\n" for n in range(24))
QUICK = ("--references", "references.csv", "--metrics", "bleu,clinical,diversity")


@pytest.fixture
def glve(glve_here, tmp_path, workspace):
    (tmp_path / "references.csv").write_text(REFERENCES)
    (tmp_path / "normal.csv").write_text(NORMAL)
    return partial(glve_here, home=workspace.root, cwd=tmp_path)


def test_the_default_is_every_metric():
    assert tuple(scoring.ALL_METRICS.split(",")) == scorer.ALL_METRICS


def test_score(glve):
    document = json.loads(glve("score", "normal.csv", *QUICK, "--json").stdout)
    assert (document["n"], document["metrics"]["distinct_reports"], document["metrics"]["clinical_macro_f1"]) == (
        24,
        1,
        0,
    )
    assert "constant_baseline" in document["unavailable"]
    text = " ".join(glve("score", "normal.csv", *QUICK).stdout.split())
    for said in ("protocol full", "no evidence that the model reads", "same report for all 24", "not from CheXbert"):
        assert said in text


def test_label_with_a_users_lexicon(glve, tmp_path):
    (tmp_path / "reports.jsonl").write_text('{"id": 1, "report": "Soggy bases. No pneumothorax. Possible pneumonia."}')
    (tmp_path / "ours.yaml").write_text("findings:\n  edema: [soggy bases]\n")
    findings = {"edema": "present", "pneumonia": "uncertain", "pneumothorax": "absent"}
    command = ("label", "reports.jsonl", "--lexicon", "ours.yaml")
    assert json.loads(glve(*command, "--json").stdout) == [{"id": "1", "findings": findings}]
    assert glve(*command).stdout == "1\tpresent: edema; uncertain: pneumonia; absent: pneumothorax\n"


def test_label_numbers_rows_that_have_no_id(glve_here, tmp_path):
    (tmp_path / "texts.csv").write_text("Report\nNo edema, no effusion.\nCardiomegaly.\n")
    labelled = json.loads(glve_here("label", tmp_path / "texts.csv", "--json", home=tmp_path).stdout)
    assert [(row["id"], row["findings"].get("cardiomegaly")) for row in labelled] == [("1", None), ("2", "present")]


def test_compare_files(glve):
    document = json.loads(glve("compare", "normal.csv", "references.csv", *QUICK, "--json").stdout)
    gap = document["metrics"]["clinical_micro_f1"]
    assert (document["a"], gap["a"], gap["b"], gap["interval"]["high"]) == ("normal.csv", 0, 1, -1)
    lines = glve("compare", "normal.csv", "references.csv", *QUICK).stdout.splitlines()
    assert next(line for line in lines if line.startswith("Clinical micro")).endswith(" B")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("score", "absent.csv", *QUICK), "absent.csv can't be read"),
        (("score", "short.csv", *QUICK), "1 missing (a reference but no prediction): s3"),
        (("label", "."), "can't be read"),
        (("compare", "normal.csv", "absent.csv", *QUICK), "absent.csv can't be read"),
        (("compare", "normal.csv", "short.csv", *QUICK), "B (short.csv)"),
        (("compare", "normal.csv", "normal.csv"), "--references"),
    ],
)
def test_bad_input_is_one_message(glve, tmp_path, arguments, message):
    (tmp_path / "short.csv").write_text(NORMAL.replace("s3,No edema.\n", ""))
    result = glve(*arguments, status=2)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert message in result.stderr


def test_sections_are_read_and_an_impression_is_not_passed_over_in_silence(glve_here, tmp_path):
    (tmp_path / "ours.csv").write_text("id,report\na,FINDINGS: No mass. IMPRESSION: Cardiomegaly. Signed by A. Okonkwo")
    (tmp_path / "theirs.csv").write_text("id,findings,impression\na,No mass.,Heart enlarged.")

    def run(*arguments):
        return glve_here(*arguments, "--json", home=tmp_path, cwd=tmp_path)

    for name in ("ours.csv", "theirs.csv"):
        assert json.loads(run("label", name).stdout)[0]["findings"]["cardiomegaly"] == "present"
    score = ("score", "ours.csv", "--references=theirs.csv", "--metrics=rouge")
    findings, both = run(*score), run(*score, "--section=both")
    assert "over the impression" in findings.stderr and "over the impression" not in both.stderr
    assert json.loads(both.stdout)["metrics"]["rouge_l"] < json.loads(findings.stdout)["metrics"]["rouge_l"] == 1
