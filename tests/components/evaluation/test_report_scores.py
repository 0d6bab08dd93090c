import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from pydantic import TypeAdapter

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.report_scores import Evaluation, compare, constant_study, evaluate, shuffles
from glve_cedt.components.evaluation.scorer import Method
from glve_cedt.components.evaluation.summary import summarise
from glve_cedt.components.reporting.account import blocks_text
from glve_cedt.components.reporting.score_tables import scores_blocks
from glve_cedt.components.text.overlap import corpus_bleu
from glve_cedt.components.text.protocols import ScoringProtocol
from glve_cedt.infra.errors import InputError

NORMAL = "The heart size is normal. The lungs are clear."


def as_test_split(reports):
    return [Study(str(index), str(index), "test", (), report) for index, report in enumerate(reports)]


def keyed(reports):
    return {str(index): report for index, report in enumerate(reports)}


def test_a_perfect_system_reads_the_image(scored, perfect):
    result = scored(perfect, protocol="full")
    for metric in ("bleu_4", "rouge_l", "clinical_macro_f1", "clinical_micro_f1", "mesh_macro_f1", "term_f1"):
        assert result.metrics[metric] == pytest.approx(1)
        assert result.margins["shuffled"][metric].lower_bound > 0
    assert result.reads_image
    assert result.verdict.startswith("The model reads the image")
    assert result.unavailable == {}


@pytest.mark.parametrize("report", [NORMAL, "Cardiomegaly. Pleural effusion. A nodule."])
def test_one_fixed_report_gains_nothing_over_its_shuffle(scored, perfect, report):
    result = scored(dict.fromkeys(perfect, report))
    assert {(gap.difference, gap.lower_bound) for gap in result.margins["shuffled"].values()} == {(0, 0)}
    assert result.reads_image is False
    assert "does not beat" in result.verdict
    assert (result.metrics["distinct_reports"], result.metrics["commonest_report_share"]) == (1, 1)
    assert (result.metrics["clinical_micro_f1"] == 0) == (report == NORMAL)


def test_blind_systems_seldom_pass_for_readers(scored, perfect):
    random = np.random.default_rng(0)
    guesses = (dict(zip(perfect, random.choice(list(perfect.values()), len(perfect)), strict=True)) for _ in range(40))
    assert sum(scored(guess, metrics=["clinical"]).reads_image for guess in guesses) <= 4


def test_clinical_f1_by_hand(scored):
    references = ["Cardiomegaly."] * 10 + ["Pneumothorax."] * 2 + [NORMAL] * 8
    predictions = ["Possible cardiomegaly."] * 6 + [NORMAL] * 11 + ["Cardiomegaly."] * 2 + ["Pleural effusion."]
    result = scored(keyed(predictions), as_test_split(references))
    assert result.metrics["clinical_macro_f1"] == pytest.approx(2 * 6 / (10 + 8))
    assert result.metrics["clinical_micro_f1"] == pytest.approx(2 * 6 / (12 + 9))
    assert [finding for finding, score in result.per_finding.items() if score.in_macro] == ["cardiomegaly"]
    assert (result.per_finding["pneumothorax"].support, result.per_finding["pneumothorax"].f1) == (2, 0)
    assert result.per_finding["pleural_effusion"].f1 is None


def test_findings_past_the_protocols_cut_count(scored, studies):
    long = "The bones are intact. " * 20 + "Pneumothorax."
    result = scored({"0": "Pneumothorax."}, [*studies[:60], *as_test_split([long])])
    assert (result.protocol, result.metrics["clinical_micro_f1"]) == ("r2gen", 1)


def test_mesh_f1_follows_the_codes_and_skips_uncoded_studies(scored):
    coded = [("Cardiomegaly",), ("Pleural Effusion",), ()]
    studies = [
        replace(study, mesh=mesh) for study, mesh in zip(as_test_split(["Cardiomegaly."] * 3), coded, strict=True)
    ]
    result = scored(keyed(["Cardiomegaly."] * 3), studies)
    assert result.metrics["clinical_micro_f1"] == 1
    assert result.metrics["mesh_micro_f1"] == pytest.approx(0.5)


def test_diversity(scored, studies):
    reports = [studies[0].report.upper(), "No edema. Clear. No edema.", "Clear.", "clear"]
    metrics = scored(keyed(reports), [*studies[:60], *as_test_split([NORMAL] * 4)], metrics=["diversity"]).metrics
    assert metrics == {
        "distinct_reports": 3,
        "commonest_report_share": 0.5,
        "repeated_sentence_share": 0.25,
        "copied_from_training_share": 0.25,
        "empty_reports": 0,
    }


def test_empty_reports_score_nothing_and_are_counted(scored, perfect):
    result = scored(dict.fromkeys(perfect, " "))
    assert {result.metrics[metric] for metric in result.intervals} == {0}
    assert result.per_finding["no_finding"].predicted == 0
    assert result.metrics["empty_reports"] == 80
    assert "80 of 80" in result.verdict


def test_what_one_study_cannot_give_is_unavailable(scored):
    result = scored({"0": NORMAL}, as_test_split([NORMAL]))
    absent = {"cider", "clinical_macro_f1", "clinical_micro_f1", "constant_baseline", "shuffled_baseline", "intervals"}
    assert absent <= set(result.unavailable)
    assert not set(result.unavailable) & set(result.metrics)
    assert (result.protocol, result.reads_image, result.intervals) == ("full", None, {})


def test_wrong_ids_are_named(scored, perfect):
    predictions = {"stranger": NORMAL, **perfect}
    del predictions["s100"]
    with pytest.raises(InputError, match=r"1 missing .*: s100; 1 extra .*: stranger"):
        scored(predictions)


def test_order_does_not_matter(scored, studies, flawed):
    assert scored(dict(reversed(flawed.items())), studies[::-1]) == scored(flawed)


def test_intervals_have_the_width_of_the_standard_error(scored):
    result = scored(keyed(["a", "b"] * 200), as_test_split(["a"] * 400), metrics=["rouge"], resamples=2000)
    interval = result.intervals["rouge_l"]  # half the studies score 1, the others 0.5
    assert (interval.low, interval.high) == pytest.approx((0.75 - 1.96 * 0.0125, 0.75 + 1.96 * 0.0125), abs=0.003)


def test_json_reads_back_and_holds_no_report_text(scored, flawed):
    result = scored(flawed)
    text = json.dumps(result.to_json(), allow_nan=False)
    assert TypeAdapter(Evaluation).validate_json(text) == result
    assert "heart" not in text.lower()


def test_the_constant_is_the_best_training_report_on_validation(studies):
    protocol = ScoringProtocol.full()
    validation = [protocol.reference(study.report) for study in studies if study.split == "val"]

    def bleu_4(study):
        return corpus_bleu([protocol.prediction(study.report)] * len(validation), validation)[3]

    chosen = constant_study(studies, protocol)
    assert chosen.split == "train"
    assert bleu_4(chosen) == max(bleu_4(study) for study in studies if study.split == "train")
    assert constant_study([study for study in studies if study.split != "test"], protocol) == chosen


@pytest.mark.parametrize("size", [2, 3, 50])
def test_no_study_keeps_its_report_in_a_shuffle(size):
    for deal in shuffles(range(size)):
        assert sorted(deal) == list(range(size))
        assert all(report != study for study, report in enumerate(deal))


def test_comparison_is_paired(studies, perfect, flawed, scored, without_java):
    same = compare(flawed, flawed, studies, "test", Method(metrics=without_java, resamples=200)).metrics
    assert (same["bleu_4"].interval.low, same["bleu_4"].interval.high, same["bleu_4"].ahead) == (0, 0, False)

    comparison = compare(perfect, flawed, studies, "test", Method(metrics=without_java, resamples=200))
    for metric in ("bleu_4", "clinical_micro_f1"):
        gap = comparison.metrics[metric]
        assert gap.b == pytest.approx(scored(flawed).metrics[metric])
        assert 0 < gap.interval.low <= gap.lower_bound < gap.difference < gap.interval.high
    assert json.loads(json.dumps(asdict(comparison)))["metrics"]["distinct_reports"]["interval"] is None


def test_summary_keeps_the_validation_best_seed(scored, perfect, flawed):
    high, low = scored(perfect), scored(flawed)
    summary = summarise({0: high, 1: low}, best_seed=1)
    values = [high.metrics["bleu_4"], low.metrics["bleu_4"]]
    expected = {"mean": np.mean(values), "std": np.std(values, ddof=1), "best": values[1]}
    assert summary.to_json()["bleu_4"] == pytest.approx(expected)
    assert summary.baselines["constant"] == pytest.approx(high.baselines["constant"])
    assert "2 of the 2 seeds" in summary.verdict and "Seed 1 was best" in blocks_text(
        scores_blocks(summary.best, summary)
    )


def test_one_seed_has_no_standard_deviation(scored, flawed):
    summary = summarise({3: scored(flawed)}, best_seed=3)
    assert summary.to_json()["bleu_4"]["std"] is None
    assert "no standard deviation" in blocks_text(scores_blocks(summary.best, summary))
    assert "±" not in blocks_text(scores_blocks(summary.best, summary))


@pytest.mark.parametrize(
    ("dataset", "long_ones", "cut"), [("iu-xray", 9, 1), ("", 1, 1), ("", 3, 0), ("studies", 1, 0), ("dicom", 1, 0)]
)
def test_references_that_are_cut_are_counted_and_a_users_own_stay_whole(dataset, long_ones, cut):
    long = "The lungs are clear. " * 20
    reports = [long] * long_ones + ["Clear lungs."] * (10 - long_ones)
    studies = [Study(str(at), str(at), "train", report=report, dataset=dataset) for at, report in enumerate(reports)]
    studies.append(Study("x", "x", "test", report=long, dataset=dataset))
    evaluation = evaluate({"x": long}, studies, "test", Method(metrics=["bleu"]))
    assert evaluation.cut_references == cut == (evaluation.metrics["bleu_1"] < 0.99)
