"""Two systems on the same studies, by a paired bootstrap."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.reports.evaluation import RESAMPLES
from glve_cedt.components.evaluation.reports.scorer import ALL_METRICS, Scorer
from glve_cedt.components.text.labeller.lexicon import Lexicon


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
