"""Two systems on the same studies, by a paired bootstrap."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.metrics.diversity import diversity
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
    systems = [scorer.align(a), scorer.align(b)]
    first, second = (scorer.draws([reports], resamples) for reports in systems)
    differences = {name: Difference.of(first[name], second[name]) for name in first}

    # Resampling repeats studies, which says nothing about diversity: these get no interval.
    training = {scorer.text(study.report).cleaned for study in studies if study.split == "train"}
    ours, theirs = (
        (diversity([report.cleaned for report in reports], training) if "diversity" in metrics else {})
        | {"empty_reports": sum(not report.words for report in reports)}
        for reports in systems
    )
    differences |= {name: Difference(ours[name], theirs[name], ours[name] - theirs[name], None, None) for name in ours}
    return Comparison(len(scorer.studies), split, scorer.protocol.name, differences, scorer.unavailable)
