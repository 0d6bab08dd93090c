"""A run's scores with their spread: the reports' over training seeds, and the reader's over its members."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, stdev
from typing import Any

from glve_cedt.components.evaluation.bootstrap import Estimate, Interval
from glve_cedt.components.evaluation.finding_scores import PRECISIONS, SCORES, FindingScorer, FindingTable
from glve_cedt.components.evaluation.report_scores import Evaluation
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.localisation import MapScore

# Both must be exceeded. On IU X-ray, sound seeds differ by a few hundredths, and one that failed is over 1 higher.
OUTLIER_RATIO = 1.2
OUTLIER_GAP = 0.2

OF_THE_STATES = ("miss_rate", "decided_share", "false_alarm_share", *PRECISIONS, "stated_recall")


@dataclass(frozen=True)
class Spread:
    mean: float
    std: float | None  # the sample standard deviation; None for one seed
    best: float  # the validation-best seed's score, which need not be the highest


@dataclass(frozen=True)
class Summary:
    seeds: tuple[int, ...]
    best_seed: int
    best: Evaluation
    metrics: dict[str, Spread]
    baselines: dict[str, dict[str, float]]  # means over the seeds
    verdict: str
    outliers: tuple[int, ...] = ()  # the seeds whose validation loss is far above the lowest
    shares_reader: bool = False

    def to_json(self) -> dict[str, dict[str, float | None]]:
        return {metric: asdict(spread) for metric, spread in self.metrics.items()}


def outliers(losses: Mapping[int, float]) -> dict[int, str]:
    """A warning for each seed whose validation loss is far above the lowest. Most of the seeds may have failed."""
    lowest = min(losses.values(), default=0)
    return {
        seed: f"Seed {seed} seems not to have trained: its validation loss is {loss:.2f}, and another's {lowest:.2f}. "
        "The means include it. Try a higher train.warm_up or a lower train.learning_rate."
        for seed, loss in losses.items()
        if loss > max(OUTLIER_RATIO * lowest, lowest + OUTLIER_GAP)
    }


def summarise(
    evaluations: Mapping[int, Evaluation],
    best_seed: int,
    losses: Mapping[int, float] | None = None,
    shares_reader: bool = False,
) -> Summary:
    best = evaluations[best_seed]

    # A seed scored on a machine without Java has no METEOR, and a mean over some of the seeds would mislead.
    def shared(metric: str) -> bool:
        return all(metric in seed.metrics for seed in evaluations.values())

    metrics = {}
    for metric in filter(shared, best.metrics):
        values = [seed.metrics[metric] for seed in evaluations.values()]
        metrics[metric] = Spread(fmean(values), stdev(values) if len(values) > 1 else None, best.metrics[metric])
    baselines = {}
    for name, scores in best.baselines.items():
        of_seeds = [seed.baselines[name] for seed in evaluations.values()]
        baselines[name] = {metric: fmean(seed[metric] for seed in of_seeds) for metric in filter(shared, scores)}
    verdict = best.verdict
    if len(evaluations) > 1 and shares_reader:
        verdict += (
            f" That is seed {best_seed}. The {len(evaluations)} seeds share one reader, so they differ in their "
            "wording, and are a single trial of reading the image."
        )
    elif len(evaluations) > 1 and best.reads_image is not None:
        ahead = sum(1 for seed in evaluations.values() if seed.reads_image)
        verdict += f" That is seed {best_seed}; {ahead} of the {len(evaluations)} seeds beat their shuffled control."
    warnings = outliers(losses or {})
    verdict = " ".join([verdict, *warnings.values()])
    return Summary(
        tuple(sorted(evaluations)), best_seed, best, metrics, baselines, verdict, tuple(warnings), shares_reader
    )


@dataclass(frozen=True)
class MemberSpread:
    """A score of the members together, and the mean and deviation of their scores alone."""

    together: float
    mean: float
    std: float | None


@dataclass(frozen=True)
class DatasetScores:
    """A reader on one data set, with each of its members alone beside it."""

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

    def value(self, name: str) -> float | None:
        """A score over all findings, of the members together."""
        score = getattr(self, name)
        return score.together if isinstance(score, MemberSpread) else score

    def metrics(self) -> dict[str, float]:
        """For MLflow."""
        named: dict[str, float | None] = {name: self.value(name) for name in OF_THE_STATES}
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
        assessed_positives=int((scorer.true & scorer.deniable).sum()),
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
