import csv

import pytest

from glve_cedt.components.evaluation.summary import summarise
from glve_cedt.components.reporting.paper import write_tables
from glve_cedt.components.reporting.score_tables import mean_and_deviation


@pytest.fixture(scope="module")
def results(scored, perfect, flawed):
    two_seeds = summarise({0: scored(perfect), 1: scored(flawed)}, best_seed=1)
    return {"glve": two_seeds, "love": summarise({4: scored(flawed)}, best_seed=4), "guided": two_seeds}


def test_tables_hold_published_and_measured_values(results, tmp_path):
    paths = write_tables(results, tmp_path, "tiny preset")
    assert sorted(paths) == sorted(tmp_path.iterdir())
    assert len(paths) == 9

    tables = []
    for path in sorted(tmp_path.glob("*.csv")):
        with path.open(encoding="utf-8") as file:
            tables.append({row["model"]: row for row in csv.DictReader(file)})
    assert [list(table)[:-1] for table in tables] == [
        ["glve-unpretrained", "glve"],
        ["CoATT", "CMAS-RL", "r2gen", "glve", "cedt", "glve-cedt", "guided"],
        ["gove", "love", "glve"],
    ]
    glve, ablation = results["glve"], tables[2]
    assert ablation["glve"]["bleu_4_published"] == "0.1484"
    assert ablation["glve"]["clinical_macro_f1_best"] == f"{glve.metrics['clinical_macro_f1'].best:.4f}"
    assert ablation["constant baseline"]["bleu_4_mean"] == f"{glve.baselines['constant']['bleu_4']:.4f}"
    assert ablation["love"]["bleu_4_std"] == ablation["gove"]["bleu_4_mean"] == ablation["glve"]["meteor_mean"] == ""

    markdown = (tmp_path / "table3.md").read_text(encoding="utf-8")
    for expected in (
        mean_and_deviation("bleu_4", glve.metrics["bleu_4"]),
        "0.1484",
        "not run",
        "no standard deviation",
        "tiny preset",
    ):
        assert expected in markdown
        assert expected.replace("±", r"$\pm$") in (tmp_path / "table3.tex").read_text(encoding="utf-8")
    assert {line.count("|") for line in markdown.splitlines() if line.startswith("|")} == {11}


def test_the_note_stays_text(results, tmp_path):
    write_tables(results, tmp_path, r"=50% <b> a_b \input{x}")
    assert r"=50\% $<$b$>$ a\_b \textbackslash{}input\{x\}" in (tmp_path / "table1.tex").read_text(encoding="utf-8")
    assert "<b>" not in (tmp_path / "table1.md").read_text(encoding="utf-8")
    assert '"=' not in (tmp_path / "table1.csv").read_text(encoding="utf-8")
