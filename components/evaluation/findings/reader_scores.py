"""A run's view of the findings scorer: a reader on one data set, with each of its members alone beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.findings.estimates import Estimate
from glve_cedt.components.evaluation.findings.scores import PRECISIONS, SCORES, FindingScorer
from glve_cedt.components.evaluation.findings.table import FindingTable
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.maps import MapScore

OF_THE_STATES = ("miss_rate", "decided_share", "false_alarm_share", *PRECISIONS, "stated_recall")


@dataclass(frozen=True)
class MemberSpread:
    """A score of the members together, and the mean and deviation of their scores alone."""

    together: float
    mean: float
    std: float | None


@dataclass(frozen=True)
class DatasetScores:
    n: int
    mean_auroc: MemberSpread | None
    macro_f1: MemberSpread | None
    assessed_positives: int  # over the findings that it denies in some study
    miss_rate: float | None  # the share of those that are called absent
    decided_share: float | None
    false_alarm_share: float | None
    present_precision: float | None
    possible_precision: float | None
    stated_recall: float | None
    intervals: dict[str, Interval]
    findings: dict[str, dict[str, Any]]  # as in an audit, except that `auroc` is a MemberSpread
    maps: dict[str, MapScore]

    def metrics(self) -> dict[str, float]:
        """For MLflow."""
        named: dict[str, float | None] = {name: getattr(self, name) for name in OF_THE_STATES}
        for name, spread in {"auroc_mean": self.mean_auroc, "macro_f1": self.macro_f1}.items():
            if spread:
                named |= {name: spread.together, f"{name}_members": spread.mean, f"{name}_members_std": spread.std}
        for finding, scores in self.findings.items():
            named |= {f"{name}_{finding}": scores[name] for name in SCORES}
            named[f"auroc_{finding}"] = scores["auroc"].together if scores["auroc"] else None
        return {name: value for name, value in named.items() if value is not None}


def score_reader(
    table: FindingTable, members: Sequence[Assessments], maps: dict[str, MapScore], resamples: int
) -> DatasetScores:
    scorer = FindingScorer(table, resamples)
    findings = scorer.by_finding(scorer.all_rows)
    overall = scorer.overall(scorer.all_rows, findings)
    members_findings, members_overall = [], []
    for assessments in members:
        alone = FindingScorer(table.with_assessments(assessments), resamples=0)
        members_findings.append(alone.by_finding(alone.all_rows))
        members_overall.append(alone.overall(alone.all_rows, members_findings[-1]))
    documents = {}
    for name, scores in findings.items():
        area = _spread("auroc", scores.estimates, [member[name].estimates for member in members_findings])
        documents[name] = scores.to_json() | {"auroc": area}
    values = {name: estimate.value for name, estimate in overall.items()}
    return DatasetScores(
        n=len(table.patients),
        mean_auroc=_spread("mean_auroc", overall, members_overall),
        macro_f1=_spread("macro_f1", overall, members_overall),
        assessed_positives=int(((table.truth == 1) & scorer.deniable).sum()),
        **{name: values.get(name) for name in OF_THE_STATES},
        intervals={name: estimate.interval for name, estimate in overall.items()},
        findings=documents,
        maps=maps,
    )


def _spread(score: str, together: dict[str, Estimate], members: Sequence[dict[str, Estimate]]) -> MemberSpread | None:
    if score not in together:
        return None
    alone = [member[score].value for member in members]
    return MemberSpread(together[score].value, fmean(alone), stdev(alone) if len(alone) > 1 else None)
