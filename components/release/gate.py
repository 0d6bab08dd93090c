"""The promotion gate's checks, given each model's predictions for the same studies, in the style that it serves."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.special import bdtr

from glve_cedt.components.data.labels import not_absent
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import BROADER_FINDING, NO_FINDING, relabelled, truth_of
from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.findings.comparison import compare_findings
from glve_cedt.components.evaluation.findings.report_shares import report_shares
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.evaluation.metrics.clinical import FALSE_DENIAL_RATE, MAX_FINDINGS
from glve_cedt.components.evaluation.reports.evaluation import compare, evaluate
from glve_cedt.components.evaluation.reports.scorer import Method, Scorer
from glve_cedt.components.inference.prediction import GROUNDED, Prediction, reports_by_id
from glve_cedt.components.release.card import WAIVED
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.infra.config.settings import EvaluateSettings, GateSettings

SPLIT = "val"
CLINICAL = "clinical_micro_f1"
SHUFFLES, SEED = 1999, 2
FEW_STATEMENTS, CLEARLY = 20, 0.05  # a precision of fewer statements fails only at this p-value
TOO_FEW, SIZE_CHECKS = "too few to judge", ("enough_studies", "enough_positives")
KEEPS_ITS_WRITER = "adapting keeps the writer"
TRUER = {"brier_score": "its probabilities are clearly better", "false_statements": "it clearly invents less"}
WITHOUT_ITS_WRITER = "its reader can be promoted alone, as glve-reader/N"
# What each check measures, and on which side of its threshold the figure must lie.
RULES = {
    "varied": ("the share of the commonest report", "at most"),
    "reads_image": ("the 95 % lower bound of clinical micro F1 minus the shuffled control's", "above"),
    "beats_chance": ("the chance that its reports, dealt at random, fit as well", "at most"),
    "clinical_f1": ("clinical micro F1", "at least"),
    "false_denials": ("the share of findings that it denies", "at most"),
    "present_precision": ("the share of `present` that is right", "at least"),
    "possible_precision": ("the share of `possible` that is right", "at least"),
    "writer_share": ("the share of the sentences that are its writer's", "at least"),
    "clinical_gain": ("clinical micro F1 minus the champion's", "above"),
    "bleu_4_loss": ("the 95 % lower bound of BLEU-4 minus the champion's", "at least"),
    "clinical_loss": ("the 95 % lower bound of clinical micro F1 minus the champion's", "at least"),
}


@dataclass(frozen=True)
class GateCheck:
    name: str
    passed: bool
    figure: float | None  # None where there is nothing to measure, or it couldn't be measured
    threshold: float | None
    text: str


def checks(
    candidate: list[Prediction],
    champion: list[Prediction] | None,
    studies: Sequence[Study],
    settings: GateSettings,
    scoring: EvaluateSettings,
    is_adapted: bool = False,
    parent: list[Prediction] | None = None,
) -> list[GateCheck]:
    """Judges on the studies of SPLIT. Those of the training split give the protocol its vocabulary."""
    method = Method.of(scoring, load_lexicon(Path(scoring.lexicon) if scoring.lexicon else None))
    judged = [study for study in studies if study.split == SPLIT]
    method = replace(method, findings=judged_findings(judged))
    reports = reports_by_id(candidate)
    scorer = Scorer(studies, SPLIT, replace(method, metrics=["clinical"]))
    evaluation = evaluate(reports, studies, SPLIT, replace(method, metrics=["clinical", "diversity"]))
    scores, margin = evaluation.metrics, evaluation.margins.get("shuffled", {}).get(CLINICAL)
    evidence = [
        _check("reads_image", margin.lower_bound if margin else None, settings.min_margin_over_shuffled),
        _check("beats_chance", _chance(scorer, reports), settings.max_chance),
    ]
    sizes = size_checks([relabelled(study, method.lexicon) for study in judged], settings)
    if not all(check.passed for check in sizes):
        evidence = [replace(check, passed=False, text=f"{check.name} is not tested on so few") for check in evidence]
    found = [
        *sizes,
        _check("varied", scores["commonest_report_share"], settings.max_commonest_share),
        *evidence,
        _check("clinical_f1", scores.get(CLINICAL), settings.min_clinical_f1),
        _check("false_denials", scores.get(FALSE_DENIAL_RATE), settings.max_false_denials),
    ]
    if candidate[0].style == GROUNDED:
        found += _of_grounded_reports(candidate, judged, settings, method, is_adapted)
    for role, rival in {"champion": champion, "parent": parent}.items():
        if rival:
            gaps = compare(
                reports, reports_by_id(rival), studies, SPLIT, replace(method, metrics=["bleu", "clinical"])
            ).metrics
            gaps = compare_findings(*(_finding_scorer(side, judged, method) for side in (candidate, rival))) | gaps
            against = _against_champion(gaps, candidate[0].style, rival[0].style, studies, settings, is_adapted)
            found += against if role == "champion" else map(_against_the_parent, against)
    return found


def _of_grounded_reports(
    predictions: list[Prediction], studies: Sequence[Study], settings: GateSettings, method: Method, is_adapted: bool
) -> list[GateCheck]:
    scorer = _finding_scorer(predictions, studies, replace(method, resamples=0))
    scores = scorer.of_the_states(scorer.all_rows)
    floors = {
        "present_precision": settings.min_present_precision,
        "possible_precision": settings.min_possible_precision,
    }
    found = []
    for name, floor in floors.items():
        precision = scores.get(name)
        check = _check(name, precision.value if precision else None, floor)
        count = round(precision.size) if precision else 0
        right = round(precision.value * count) if precision else 0
        if not check.passed and count < FEW_STATEMENTS and bdtr(right, count, floor) >= CLEARLY:
            check = _waived(check, f"{count} such statements, {right} of them right, are too few to tell")
        found.append(check)
    if (share := report_shares(predictions).get("writer_share")) is not None:
        check = _check("writer_share", share, settings.min_writer_share)
        if not check.passed:
            check = (
                _waived(check, KEEPS_ITS_WRITER)
                if is_adapted
                else replace(check, text=f"{check.text} ({WITHOUT_ITS_WRITER})")
            )
        found.append(check)
    return found


def _finding_scorer(predictions: list[Prediction], studies: Sequence[Study], method: Method) -> FindingScorer:
    by_id = {prediction.id: prediction for prediction in predictions}
    return FindingScorer.of(studies, [by_id[study.id] for study in studies], method.lexicon, method.resamples)


def judged_findings(studies: Sequence[Study]) -> tuple[str, ...]:
    """The labeller's 14 findings, and the commonest others that the studies have label columns for."""
    labelled = Counter(name for study in studies for name in sorted(not_absent(study.labels)))
    others = [name for name, _ in labelled.most_common() if name not in (*FINDINGS, *BROADER_FINDING)]
    return (*FINDINGS, *others)[:MAX_FINDINGS]


def size_checks(studies: Sequence[Study], settings: GateSettings) -> list[GateCheck]:
    truth = truth_of(studies, judged_findings(studies))
    has_finding = (np.delete(truth, FINDINGS.index(NO_FINDING), axis=1) == 1).any(axis=1)
    counts = (
        ("studies", int((~np.isnan(truth)).any(axis=1).sum()), settings.min_studies),
        (
            "patients with a finding",
            len({study.person for study in compress(studies, has_finding)}),
            settings.min_positives,
        ),
    )
    return [
        GateCheck(name, count >= least, count, least, f"{count} {what}, of at least {least}")
        for name, (what, count, least) in zip(SIZE_CHECKS, counts, strict=True)
    ]


def _chance(scorer: Scorer, reports: Mapping[str, str]) -> float:
    """A permutation test on one study of each patient. Unlike a bootstrap, it keeps its level at every size."""
    rows, random = np.unique(scorer.patients, return_index=True)[1], np.random.default_rng(SEED)
    shuffles = np.array([rows, *(random.permutation(rows) for _ in range(SHUFFLES))])
    scores = scorer.findings["clinical"].micro_f1_if_shuffled(scorer.align(reports), rows, shuffles)
    return float((scores >= scores[0]).mean())


def _against_champion(
    gaps: Mapping[str, Difference],
    style: str,
    champion_style: str,
    studies: Sequence[Study],
    settings: GateSettings,
    is_adapted: bool,
) -> list[GateCheck]:
    clinical, denials = gaps.get(CLINICAL), gaps.get(FALSE_DENIAL_RATE)
    gain = _check("clinical_gain", clinical.difference if clinical else None, settings.min_clinical_gain)
    bleu = _check("bleu_4_loss", gaps["bleu_4"].lower_bound, -settings.max_bleu_4_loss)
    loss = _check("clinical_loss", clinical.lower_bound if clinical else None, -settings.max_clinical_loss)
    if style != champion_style:
        bleu = _waived(replace(bleu, figure=None), "the two write in different styles")
    elif not all(study.report for study in studies):
        bleu = _waived(replace(bleu, figure=None), "some studies have no report")
    elif is_adapted:
        bleu = _waived(replace(bleu, figure=None), KEEPS_ITS_WRITER)
    ceiling = settings.max_false_denials
    if denials and denials.a <= ceiling and denials.b > ceiling:
        reason = f"the champion denies {denials.b:.0%} of the findings"
        gain, loss = _waived(gain, reason), _waived(loss, reason)
    elif style == GROUNDED and champion_style != GROUNDED:
        gain = _waived(gain, "the candidate is grounded, and the champion is not")
    elif not gain.passed and gain.figure == 0 and bleu.figure is not None and bleu.figure > 0:
        gain = _waived(gain, "the candidate finds as much as the champion, and words it clearly better")
    elif not (gain.passed and loss.passed) and (merit := _merit_at_the_same_f1(gaps, settings)):
        gain, loss = (
            check if check.passed else _waived(check, f"{merit}, at about the same F1") for check in (gain, loss)
        )
    return [gain, bleu, loss]


def _merit_at_the_same_f1(gaps: Mapping[str, Difference], settings: GateSettings) -> str | None:
    clinical = gaps.get(CLINICAL)
    if not (
        clinical
        and clinical.interval
        and clinical.interval.high >= 0
        and clinical.difference >= -settings.max_clinical_loss
    ):
        return None
    intervals = {merit: gaps[name].interval for name, merit in TRUER.items() if name in gaps}
    return next((merit for merit, interval in intervals.items() if interval and interval.high < 0), None)


def _against_the_parent(check: GateCheck) -> GateCheck:
    text = check.text.replace("champion", "parent").replace(check.name, f"parent_{check.name}")
    return replace(check, name=f"parent_{check.name}", text=text)


def _waived(check: GateCheck, reason: str) -> GateCheck:
    return replace(check, passed=True, text=f"{check.name} {WAIVED} {reason}")


def _check(name: str, figure: float | None, threshold: float) -> GateCheck:
    subject, rule = RULES[name]
    if figure is None:
        return GateCheck(name, False, None, threshold, f"{subject} can't be measured: too few studies, or no findings")
    passed = {"above": figure > threshold, "at least": figure >= threshold, "at most": figure <= threshold}[rule]
    return GateCheck(name, passed, figure, threshold, f"{subject} is {figure:.3f}, and must be {rule} {threshold:g}")
