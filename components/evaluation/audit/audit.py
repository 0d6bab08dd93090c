"""A model's answers on some studies, scored as a whole, finding by finding, and by subgroup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.audit.blind import Blind, attributes, blind_baselines
from glve_cedt.components.evaluation.audit.gaps import Gap, find_gaps
from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.findings.curves import Curves, curves_of
from glve_cedt.components.evaluation.findings.estimates import MIN_RESAMPLED, Estimate, Estimator
from glve_cedt.components.evaluation.findings.scores import Findings, overall, score_findings
from glve_cedt.components.evaluation.findings.table import Readings
from glve_cedt.components.evaluation.reports.evaluation import Evaluation, evaluate
from glve_cedt.components.evaluation.reports.scorer import WITHOUT_REFERENCES, Scorer
from glve_cedt.components.reader.assessment import Assessment
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.infra.config.settings import EvaluateSettings

IN_SUBGROUPS = ("bleu", "rouge", "clinical")


@dataclass(frozen=True)
class Slice:
    n: int
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    findings: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Audit(Evaluation):
    """The reports are scored on the studies that have a reference or, if none has, against the labels."""

    patients: int
    with_reports: int
    findings: dict[str, dict[str, Any]]
    blind_attributes: list[str]
    slices: dict[str, dict[str, Slice]]  # by attribute and value
    gaps: list[Gap]
    curves: dict[str, Curves] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "curves"}


@dataclass(frozen=True)
class Auditor:
    settings: EvaluateSettings
    lexicon: Lexicon | None = None
    context: Sequence[Study] = ()  # of other splits, for the protocol's vocabulary and the constant baseline

    def audit(
        self,
        studies: Sequence[Study],
        reports: Mapping[str, str],
        assessments: Mapping[str, Assessment],
        grounded: bool,
        groups: Mapping[str, Mapping[str, np.ndarray]],
    ) -> Audit:
        """The studies are of one split. `groups` has, by attribute and value, the mask of its studies."""
        readings = Readings.of(studies, assessments, None if grounded else reports, self.lexicon)
        estimator, everyone = Estimator(readings.patients, self.settings.resamples), np.ones(len(studies), bool)
        score = partial(score_findings, readings, estimator)
        given = {name for study in studies for name, _ in study.labels}
        averaged = [name for name in readings.findings if name in given] or list(readings.findings)
        referenced = [study for study in studies if study.report]

        def summed_up(rows: np.ndarray, findings: Findings) -> tuple[dict[str, float], dict[str, Interval]]:
            estimates = overall(readings, estimator, rows, findings, averaged)
            return _values({name: one for name, one in estimates.items() if grounded or name != "decided_share"})

        def slice_of(rows: np.ndarray) -> Slice:
            findings, own = score(rows), [one for one in compress(studies, rows) if one.report or not referenced]
            (values, intervals), (of_reports, theirs) = summed_up(rows, findings), self._report_scores(own, reports)
            documents = {name: one.to_json() for name, one in findings.items()}
            return Slice(int(rows.sum()), values | of_reports, intervals | theirs, documents)

        whole, known = score(everyone), attributes(studies)
        values, intervals = summed_up(everyone, whole)
        blind, evaluation = blind_baselines(readings, estimator, known), self._evaluate(referenced or studies, reports)
        evaluation = replace(
            evaluation, n=len(studies), metrics=values | evaluation.metrics, intervals=intervals | evaluation.intervals
        )
        return Audit(
            **vars(evaluation),
            patients=len(estimator.counts),
            with_reports=len(referenced),
            findings={name: one.to_json() | _against(blind.get(name)) for name, one in whole.items()},
            blind_attributes=list(known),
            slices={name: {value: slice_of(rows) for value, rows in masks.items()} for name, masks in groups.items()},
            gaps=find_gaps(groups, whole, score),
            curves=_curves(readings, whole, blind),
        )

    def _evaluate(self, studies: Sequence[Study], reports: Mapping[str, str]) -> Evaluation:
        return evaluate(
            {study.id: reports[study.id] for study in studies},
            [*self.context, *studies],
            studies[0].split,
            metrics=self.settings.metrics if studies[0].report else WITHOUT_REFERENCES,
            lexicon=self.lexicon,
            **self.settings.model_dump(include={"protocol", "resamples", "chexbert"}),
        )

    def _report_scores(
        self, studies: Sequence[Study], reports: Mapping[str, str]
    ) -> tuple[dict[str, float], dict[str, Interval]]:
        has_references = bool(studies and studies[0].report)
        wanted = [name for name in self.settings.metrics if name in IN_SUBGROUPS] if has_references else ["clinical"]
        if not (studies and wanted):
            return {}, {}
        scorer = Scorer([*self.context, *studies], studies[0].split, self.settings.protocol, wanted, self.lexicon)
        draws = scorer.draws([scorer.align({one.id: reports[one.id] for one in studies})], self.settings.resamples)
        can_resample = scorer.patients.max() + 1 >= MIN_RESAMPLED
        intervals = {name: Interval.of(one) for name, one in draws.items() if can_resample}
        return {name: float(one[0]) for name, one in draws.items()}, intervals


def _values(estimates: Mapping[str, Estimate]) -> tuple[dict[str, float], dict[str, Interval]]:
    return {name: one.value for name, one in estimates.items()}, {name: one.interval for name, one in estimates.items()}


def _against(blind: Blind | None) -> dict[str, Any]:
    names = ("blind_auroc", "lead_over_blind_low", "lead_over_blind_high", "beats_blind")
    if not blind:
        return dict.fromkeys(names)
    return dict(zip(names, (blind.auroc.value, blind.lead.low, blind.lead.high, blind.is_beaten), strict=True))


def _curves(readings: Readings, findings: Findings, blind: Mapping[str, Blind]) -> dict[str, Curves]:
    return {
        name: curves_of(truth, probabilities, blind[name].scores if name in blind else None)
        for name, truth, probabilities in zip(
            readings.findings, readings.truth.T, readings.probabilities.T, strict=True
        )
        if (area := findings[name].estimates.get("auroc")) and area.patients >= MIN_RESAMPLED
    }
