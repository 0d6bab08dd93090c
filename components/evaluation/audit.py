"""A model's predictions on some studies, scored as a whole, finding by finding, and by subgroup.

Each finding has a blind baseline, which predicts it from age, sex and projection alone. Sick patients get portable
films, so a reader that only recognises those would have a good AUROC.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import (
    DIGITS,
    MIN_PATIENTS,
    MIN_RESAMPLED,
    Estimate,
    Interval,
    calibration_bins,
    values_and_intervals,
)
from glve_cedt.components.evaluation.finding_scores import Findings, FindingScorer, FindingTable, Tally, report_shares
from glve_cedt.components.evaluation.report_scores import Evaluation, evaluate
from glve_cedt.components.evaluation.scorer import Method, Scorer
from glve_cedt.components.evaluation.subgroups import ATTRIBUTES, BASIC_ATTRIBUTES, Gap, find_gaps, not_compared
from glve_cedt.components.inference.prediction import Prediction, reports_by_id
from glve_cedt.components.reader.logits import auroc
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.infra.settings import EvaluateSettings

IN_SUBGROUPS = ("bleu", "rouge", "clinical")
WITHOUT_REFERENCES = ("clinical", "diversity")  # for these, a study's labels can stand in for its report
MIN_IN_A_BIN = 5
FOLDS = 5  # of the blind baseline's regression

Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Blind:
    scores: np.ndarray  # of each study, and NaN where it doesn't count
    auroc: Estimate
    lead: Interval  # the reader's AUROC minus this one


def attributes(studies: Sequence[Study]) -> dict[str, np.ndarray]:
    """The attributes that vary among the studies, standardised. An unknown value is replaced by the mean."""
    by_name: dict[str, list[float | None]] = {
        "age": [study.age for study in studies],
        "sex": [{"F": 0, "M": 1}.get(study.sex) for study in studies],
        "projection": [{"PA": 0, "AP": 1}.get(study.projection) for study in studies],
    }
    varying = {name: np.array(values, float) for name, values in by_name.items() if len(set(values) - {None}) > 1}
    return {name: np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)) for name, values in varying.items()}


def blind_baselines(scorer: FindingScorer, known: dict[str, np.ndarray]) -> dict[str, Blind]:
    """`known` are the studies' `attributes`. A finding's baseline is their regression, or any one that is better."""
    if not known:
        return {}
    table, baselines = scorer.table, {}
    for name, column in table.scored.items():
        probabilities = table.probabilities[:, column]
        truth = np.where(np.isnan(probabilities), np.nan, table.truth[:, column])
        reader = scorer.estimator.ranking(probabilities, truth == 1, truth == 0)
        if not reader or reader[0].patients < MIN_PATIENTS or not scorer.assessed[:, column].any():
            continue
        single_attributes = [sign * values for values in known.values() for sign in (1, -1)]
        rivals = [_regression(known, truth, table.patients), *single_attributes]
        best = rivals[np.argmax([auroc(truth, rival) or 0 for rival in rivals])]
        blind = scorer.estimator.ranking(best, truth == 1, truth == 0)
        assert blind
        lead = np.nanpercentile(np.round(reader[0].draws - blind[0].draws, DIGITS), [2.5, 97.5])
        baselines[name] = Blind(np.where(np.isnan(truth), np.nan, best), blind[0], Interval(*lead.tolist()))
    return baselines


def _regression(known: dict[str, np.ndarray], truth: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Each study's score, by a logistic regression on the other folds' patients. Age may matter at both its ends."""
    from sklearn.linear_model import LogisticRegression

    columns = list(known.values())
    if "age" in known:
        columns.append(known["age"] ** 2 - 1)
    features = np.column_stack(columns)
    scores = np.zeros(len(truth))
    for fold in range(FOLDS):
        in_fold = patients % FOLDS == fold
        others = ~in_fold & ~np.isnan(truth)
        if len(np.unique(truth[others])) > 1:
            # Without the intercept, which is lowest for the fold that has the most positives.
            scores[in_fold] = features[in_fold] @ LogisticRegression().fit(features[others], truth[others]).coef_[0]
    return scores


class Curves(NamedTuple):
    roc: Points  # 1 − specificity, and sensitivity
    blind_roc: Points
    reliability: Points  # a bin's mean probability, and its share of positives
    in_bins: list[int]


@dataclass(frozen=True)
class Slice:
    n: int
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    findings: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Audit(Evaluation):
    """The clinical scores are of all the studies, and those of the wording are of the ones with a reference."""

    patients: int
    with_reports: int
    findings: dict[str, dict[str, Any]]
    blind_attributes: list[str]
    slices: dict[str, dict[str, Slice]]  # by attribute and value
    gaps: list[Gap]
    not_compared: dict[str, list[str]]  # by attribute, the groups that are in no comparison
    unchecked: list[str]  # of age, sex and projection, those that are unknown, or that vary and were not grouped by
    tally: Tally
    curves: dict[str, Curves] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "curves"}


@dataclass(frozen=True)
class Auditor:
    settings: EvaluateSettings
    lexicon: Lexicon | None = None
    context: Sequence[Study] = ()  # of other splits, for the protocol's vocabulary and the constant baseline

    def audit(
        self, studies: Sequence[Study], predictions: list[Prediction], groups: Mapping[str, Mapping[str, np.ndarray]]
    ) -> Audit:
        """The studies are of one split. `groups` has, by attribute and value, the mask of its studies."""
        scorer = FindingScorer.of(studies, predictions, self.lexicon, self.settings.resamples)
        reports = reports_by_id(predictions)
        with_reports = sum(bool(study.report) for study in studies)

        def slice_of(rows: np.ndarray) -> Slice:
            findings = scorer.by_finding(rows)
            values, intervals = values_and_intervals(scorer.overall(rows, findings))
            report_values, report_intervals = self._report_scores(list(compress(studies, rows)), reports)
            documents = {name: scores.to_json() for name, scores in findings.items()}
            return Slice(int(rows.sum()), values | report_values, intervals | report_intervals, documents)

        findings = scorer.by_finding(scorer.all_rows)
        values, intervals = values_and_intervals(scorer.overall(scorer.all_rows, findings))
        known = attributes(studies)
        blind = blind_baselines(scorer, known)
        values |= report_shares(predictions)
        method = self._method(self.settings.metrics if with_reports else WITHOUT_REFERENCES)
        evaluation = evaluate(reports, [*self.context, *studies], studies[0].split, method)
        evaluation = replace(
            evaluation, metrics=values | evaluation.metrics, intervals=intervals | evaluation.intervals
        )
        gaps = find_gaps(groups, findings, scorer.by_finding)
        return Audit(
            **vars(evaluation),
            patients=len(scorer.estimator.counts),
            with_reports=with_reports,
            findings={name: scores.to_json() | _against(blind.get(name)) for name, scores in findings.items()},
            blind_attributes=list(known),
            slices={name: {value: slice_of(rows) for value, rows in masks.items()} for name, masks in groups.items()},
            gaps=gaps,
            not_compared=not_compared(groups, gaps),
            unchecked=_unchecked(studies, groups),
            tally=Tally.of(scorer),
            curves=_curves(scorer.table, findings, blind),
        )

    def _method(self, metrics: Sequence[str]) -> Method:
        return replace(Method.of(self.settings, self.lexicon), metrics=metrics)

    def _report_scores(
        self, studies: Sequence[Study], reports: Mapping[str, str]
    ) -> tuple[dict[str, float], dict[str, Interval]]:
        has_references = any(study.report for study in studies)
        wanted = [name for name in self.settings.metrics if name in IN_SUBGROUPS] if has_references else ["clinical"]
        if not (studies and wanted):
            return {}, {}
        scorer = Scorer([*self.context, *studies], studies[0].split, self._method(wanted))
        draws = scorer.draws(scorer.align({study.id: reports[study.id] for study in studies}))
        can_resample = scorer.patients.max() + 1 >= MIN_RESAMPLED
        intervals = scorer.intervals(draws) if can_resample else {}
        return {name: float(values[0]) for name, values in draws.items()}, intervals


def _unchecked(studies: Sequence[Study], grouped_by: Collection[str]) -> list[str]:
    values = {name: set(map(ATTRIBUTES[name], studies)) - {""} for name in BASIC_ATTRIBUTES}
    return [name for name, known in values.items() if not known or (len(known) > 1 and name not in grouped_by)]


def _against(blind: Blind | None) -> dict[str, Any]:
    names = ("blind_auroc", "lead_over_blind_low", "lead_over_blind_high", "beats_blind")
    if not blind:
        return dict.fromkeys(names)
    return dict(zip(names, (blind.auroc.value, blind.lead.low, blind.lead.high, blind.lead.low > 0), strict=True))


def _curves(table: FindingTable, findings: Findings, blind: Mapping[str, Blind]) -> dict[str, Curves]:
    curves = {}
    for name, column in table.scored.items():
        area = findings[name].estimates.get("auroc")
        if area and area.patients >= MIN_RESAMPLED:
            blind_scores = blind[name].scores if name in blind else None
            curves[name] = _curves_of(table.truth[:, column], table.probabilities[:, column], blind_scores)
    return curves


def _curves_of(truth: np.ndarray, probabilities: np.ndarray, blind: np.ndarray | None) -> Curves:
    known = ~np.isnan(truth + probabilities)
    truth, probabilities = truth[known], probabilities[known]
    bins = calibration_bins(probabilities)
    filled = [bins == number for number, count in enumerate(np.bincount(bins)) if count >= MIN_IN_A_BIN]
    return Curves(
        _roc(truth, probabilities),
        [] if blind is None else _roc(truth, blind[known]),
        [(float(probabilities[rows].mean()), float(truth[rows].mean())) for rows in filled],
        [int(rows.sum()) for rows in filled],
    )


def _roc(truth: np.ndarray, scores: np.ndarray) -> Points:
    from sklearn.metrics import roc_curve

    false_positive_rates, sensitivities, _ = roc_curve(truth, scores)
    return list(zip(false_positive_rates.tolist(), sensitivities.tolist(), strict=True))
