import json
from dataclasses import replace

import numpy as np
import pytest
from fixtures.ward import FINDINGS, assess, audit_of, conventional, grounded, seeded, ward

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.audit import Auditor
from glve_cedt.components.evaluation.finding_scores import FindingScorer, FindingTable
from glve_cedt.components.evaluation.subgroups import find_gaps, groups_of
from glve_cedt.infra.settings import EvaluateSettings


def test_copies_of_a_patients_study_narrow_no_interval():
    random = seeded(1)
    studies = ward(random, 100, most_studies=1)
    predictions = assess(random, studies)
    copies = [replace(study, id=f"{study.id}-{copy}") for study in studies for copy in range(5)]
    copied = [replace(predictions[at // 5], id=study.id) for at, study in enumerate(copies)]
    once, often = audit_of(studies, predictions), audit_of(copies, copied)
    assert (often.n, often.patients) == (500, 100)
    for name in ("auroc_low", "auroc_high"):
        assert often.findings["edema"][name] == pytest.approx(once.findings["edema"][name])
    assert often.intervals["clinical_micro_f1"].low == pytest.approx(once.intervals["clinical_micro_f1"].low)


def test_few_positives_get_wide_intervals_and_no_positive_no_score():
    studies = [Study(str(n), str(n), "test", labels=(("edema", "present" if n < 2 else "absent"),)) for n in range(30)]
    said = [grounded(study.id, {"edema": 1 / (1 + int(study.id))}, {"edema": "indeterminate"}) for study in studies]
    edema = audit_of(studies, said).findings["edema"]
    assert (edema["auroc"], edema["auroc_low"], edema["sensitivity"]) == (1, 0, 0) and edema["sensitivity_high"] > 0.5
    healthy = audit_of(studies[2:], said[2:])
    assert healthy.findings["edema"]["auroc"] is healthy.findings["edema"]["sensitivity"] is None
    assert healthy.findings["edema"]["specificity"] == 1 and json.dumps(healthy.to_json(), allow_nan=False)


def test_a_model_without_a_reader_is_judged_by_what_its_reports_say():
    references = ["Cardiomegaly.", "Cardiomegaly. A nodule.", "Normal chest.", "Normal chest."]
    written = ["The heart is enlarged.", "The heart size is normal. The lungs are clear.", "Cardiomegaly.", "Normal."]
    studies = [Study(str(n), str(n), "all", report=text) for n, text in enumerate(references)]
    studies.append(Study("4", "4", "all", labels=(("mass", "present"),)))
    reports = dict(zip("01234", [*written, "There is a mass."], strict=True))
    audit = Auditor(EvaluateSettings(metrics=("bleu", "clinical"))).audit(studies, conventional(reports), {})
    heart = audit.findings["cardiomegaly"]
    assert [heart[name] for name in ("auroc", "sensitivity", "specificity", "false_denial_rate")] == [None, *[0.5] * 3]
    assert audit.findings["mass"]["sensitivity"] == 1 and audit.findings["lung_lesion"]["false_denial_rate"] == 1
    assert (audit.n, audit.with_reports, audit.metrics["false_alarm_share"]) == (5, 4, 0.5)


def test_a_reader_that_works_for_one_sex_only_is_flagged():
    random = seeded(2)
    studies = ward(random, 400)
    assessments = assess(random, studies, lambda study, has: 3 * has * (study.sex == "M"))
    audit = audit_of(studies, assessments, by=("sex", "age"))
    flagged = {(gap.attribute, gap.value, gap.finding) for gap in audit.gaps if gap.flagged and gap.score == "auroc"}
    assert flagged == {("sex", "F", finding) for finding in (*FINDINGS, "mean")}
    assert all(gap.high < 0 for gap in audit.gaps if gap.flagged and gap.score == "auroc")
    women, men = (audit.slices["sex"][sex] for sex in "FM")
    assert women.n + men.n == audit.n and women.intervals["mean_auroc"].high < men.intervals["mean_auroc"].low


@pytest.mark.parametrize("patients", [80, 200])
def test_random_groups_are_flagged_at_most_one_time_in_twenty(patients):
    flagged, compared = [], 0
    for trial in range(60):
        random = seeded([patients, trial])
        studies = ward(random, patients)
        scorer = FindingScorer(FindingTable.of(studies, assess(random, studies)), resamples=100)
        cells = {count: random.integers(count, size=patients)[scorer.table.patients].astype(str) for count in (2, 3)}
        groups = {str(count): groups_of("lot", own.tolist()) for count, own in cells.items()}
        gaps = find_gaps(groups, scorer.by_finding(scorer.all_rows), scorer.by_finding)
        flagged.append(any(gap.flagged for gap in gaps))
        compared += len(gaps)
    assert np.mean(flagged) <= 0.05 and compared > 10 * len(flagged)


def test_a_reader_that_only_tells_the_projection_loses_to_the_blind_baseline():
    random = seeded(3)
    studies = ward(random, 500)
    shortcut = audit_of(studies, assess(random, studies, lambda study, has: 9 * (study.projection == "AP") - 4))
    assert shortcut.blind_attributes == ["age", "sex", "projection"] and shortcut.reads_image
    for one in shortcut.findings.values():
        assert one["auroc_low"] > 0.6 and one["blind_auroc"] > 0.65 and one["beats_blind"] is False
    assert all(one["beats_blind"] for one in audit_of(studies, assess(random, studies)).findings.values())


def test_without_attributes_there_is_no_blind_baseline():
    random = seeded(4)
    studies = [replace(study, sex="", age=None, projection="PA") for study in ward(random, 100)]
    audit = audit_of(studies, assess(random, studies))
    assert not audit.blind_attributes and audit.findings["edema"]["beats_blind"] is None


def test_a_report_with_only_an_impression_counts_in_the_clinical_scores_and_not_in_the_wording():
    studies = [Study("0", "0", "all", report="The heart is enlarged.")]
    studies += [Study(id, id, "all", impression="Cardiomegaly.") for id in "123"]
    reports = {"0": "The heart is enlarged.", **dict.fromkeys("123", "The heart is normal.")}
    auditor = Auditor(EvaluateSettings(metrics=("bleu", "rouge", "clinical")))
    audit = auditor.audit(studies, conventional(reports), {"all": {"all": np.ones(4, bool)}})
    for metrics in (audit.metrics, audit.slices["all"]["all"].metrics):
        assert (metrics["clinical_micro_f1"], metrics["rouge_l"]) == pytest.approx((0.4, 1))
    assert audit.with_reports == 1 and json.dumps(audit.to_json(), allow_nan=False)
