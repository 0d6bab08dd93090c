import pytest

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.comparison import judge_claims
from glve_cedt.components.evaluation.scorer import Method, Scorer
from glve_cedt.components.reporting.paper import claims_markdown
from glve_cedt.infra.settings import PAPER_VARIANTS

TEXTS = ("The heart is enlarged and the lungs are clear.", "There is a small left pleural effusion at the base.")


def test_a_claim_holds_fails_or_is_undecided():
    studies = [Study(str(id), str(id), "test", (), TEXTS[id % 2]) for id in range(40)]
    right = {study.id: study.report for study in studies}
    blind = dict.fromkeys(right, TEXTS[0])
    reports = {variant: [blind, blind] for variant in PAPER_VARIANTS} | {"glve": [right, right], "gove": [right, blind]}
    results = judge_claims(reports, Scorer(studies, "test", Method("full", ("bleu", "clinical"), resamples=200)))
    verdicts = {(result.better, result.worse): result.verdict for result in results if result.metric == "bleu_1"}
    assert verdicts["glve", "r2gen"] == "holds" and verdicts["glve-cedt", "glve"] == "fails"
    assert verdicts["cedt", "r2gen"] == "undecided", "equal systems"
    assert verdicts["glve", "gove"] == "undecided", "ahead on average, but by the luck of one seed"
    assert results[0].published == pytest.approx(0.4867 - 0.4579)
    assert claims_markdown(results, 2, "A note.").count("**") == 2 * 8 * 3
