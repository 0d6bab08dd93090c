"""One system's scores on one split, beside the blind baselines, and two systems' by a paired bootstrap."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from glve_cedt.components.data.parallel import meanwhile
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import Difference, Interval
from glve_cedt.components.evaluation.metrics.clinical import FindingScore
from glve_cedt.components.evaluation.metrics.overlap import coco_scores
from glve_cedt.components.evaluation.reports.baselines import constant_study, shuffles
from glve_cedt.components.evaluation.reports.scorer import ALL_METRICS, Scorer
from glve_cedt.components.evaluation.reports.verdict import reads_image, verdict
from glve_cedt.components.text.labeller.lexicon import Lexicon

FORMAT_VERSION = 1
RESAMPLES = 1000


@dataclass(frozen=True)
class Evaluation:
    """It holds no report text, so it may leave the machine. What can't be computed is in `unavailable`, never 0."""

    n: int
    split: str
    protocol: str  # the protocol that was used, which is `full` if there is no training split
    metrics: dict[str, float]
    unavailable: dict[str, str]  # the reason, by metric or baseline
    intervals: dict[str, Interval]
    per_finding: dict[str, FindingScore]
    mesh_per_finding: dict[str, FindingScore]
    baselines: dict[str, dict[str, float]]  # the scores, by baseline and metric
    margins: dict[str, dict[str, Difference]]  # the system's lead, by baseline and metric
    constant_study: str | None  # the training study whose report is the constant baseline
    reads_image: bool | None  # None where it can't be told
    verdict: str

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def evaluate(
    predictions: Mapping[str, str],
    studies: Sequence[Study],
    split: str,
    *,
    protocol: str = "r2gen",
    metrics: Collection[str] = ALL_METRICS,
    lexicon: Lexicon | None = None,
    resamples: int = RESAMPLES,
    chexbert: str | None = None,
) -> Evaluation:
    """Score a report for each study of `split`. The other splits give the vocabulary and the constant baseline."""
    scorer = Scorer(studies, split, protocol, metrics, lexicon, chexbert)
    reports = scorer.align(predictions)
    unavailable = dict(scorer.unavailable)

    predicted = [text.cleaned for text in reports]
    expected = [text.cleaned for text in scorer.references]
    await_coco = meanwhile(partial(coco_scores, predicted, expected, set(metrics) - set(unavailable)), len(reports))
    draws = scorer.draws([reports], resamples)
    scores = {name: float(values[0]) for name, values in draws.items()} | scorer.scores_without_intervals(reports)
    if "diversity" in metrics and not scorer.training_reports:
        unavailable["copied_from_training_share"] = "The references have no training split."

    blind = {}
    constant = constant_study(studies, scorer.protocol)
    if constant:
        blind["constant"] = scorer.draws([[scorer.text(constant.report)] * len(reports)], resamples)
    else:
        unavailable["constant_baseline"] = "The references have no training split to take a report from."
    if len(reports) > 1:
        blind["shuffled"] = scorer.draws(shuffles(reports), resamples)
    else:
        unavailable["shuffled_baseline"] = "One report can't be dealt to another study."
    if scorer.patients.max() == 0:
        unavailable["intervals"] = "One patient can't be resampled."
    margins = {
        baseline: {name: Difference.of(draws[name], blind_draws[name]) for name in draws}
        for baseline, blind_draws in blind.items()
    }

    scores |= await_coco()
    per_finding = {truth: metric.per_finding(reports) for truth, metric in scorer.findings.items()}
    return Evaluation(
        n=len(reports),
        split=split,
        protocol=scorer.protocol.name,
        metrics=scores,
        unavailable=unavailable,
        intervals={name: Interval.of(values) for name, values in draws.items() if len(values) > 1},
        per_finding=per_finding.get("clinical", {}),
        mesh_per_finding=per_finding.get("mesh", {}),
        baselines={baseline: {name: gap.b for name, gap in gaps.items()} for baseline, gaps in margins.items()},
        margins=margins,
        constant_study=constant.id if constant else None,
        reads_image=reads_image(margins),
        verdict=verdict(len(reports), scores, margins),
    )


@dataclass(frozen=True)
class Comparison:
    n: int
    split: str
    protocol: str
    metrics: dict[str, Difference]
    unavailable: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def compare(
    a: Mapping[str, str],
    b: Mapping[str, str],
    studies: Sequence[Study],
    split: str,
    *,
    protocol: str = "r2gen",
    metrics: Collection[str] = ALL_METRICS,
    lexicon: Lexicon | None = None,
    resamples: int = RESAMPLES,
    chexbert: str | None = None,
) -> Comparison:
    scorer = Scorer(studies, split, protocol, metrics, lexicon, chexbert)
    reports_a, reports_b = scorer.align(a), scorer.align(b)
    draws_a, draws_b = scorer.draws([reports_a], resamples), scorer.draws([reports_b], resamples)
    differences = {name: Difference.of(draws_a[name], draws_b[name]) for name in draws_a}
    plain_b = scorer.scores_without_intervals(reports_b)
    for name, value in scorer.scores_without_intervals(reports_a).items():
        differences[name] = Difference(value, plain_b[name], value - plain_b[name], interval=None, lower_bound=None)
    return Comparison(len(scorer.studies), split, scorer.protocol.name, differences, scorer.unavailable)
