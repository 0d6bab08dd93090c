"""Whether each of the paper's claims holds in a reproduction, fails, or is undecided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from glve_cedt.components.evaluation.bootstrap import DIGITS
from glve_cedt.components.evaluation.reports.published import published
from glve_cedt.components.evaluation.reports.scorer import Scorer

# What the paper says, and the two variants that it compares to show it.
CLAIMS = (
    ("Pretraining on ChestX-ray14 helps", "glve", "glve-unpretrained"),
    ("GLVE beats a plain CNN", "glve", "r2gen"),
    ("CEDT beats a last-level decoder", "cedt", "r2gen"),
    ("Together they beat R2Gen", "glve-cedt", "r2gen"),
    ("CEDT adds to GLVE", "glve-cedt", "glve"),
    ("GLVE adds to CEDT", "glve-cedt", "cedt"),
    ("Both branches beat the global one", "glve", "gove"),
    ("Both branches beat the local one", "glve", "love"),
)
METRICS = ("bleu_1", "bleu_4", "clinical_micro_f1")


@dataclass(frozen=True)
class ClaimVerdict:
    claim: str
    better: str
    worse: str
    metric: str
    published: float | None
    difference: float
    low: float
    high: float
    verdict: str  # holds, fails or undecided


def judge_claims(
    reports: Mapping[str, Sequence[Mapping[str, str]]], scorer: Scorer, resamples: int
) -> list[ClaimVerdict]:
    """`reports` has, for each variant, each seed's reports by study."""
    draws = {name: [scorer.draws([scorer.align(one)], resamples) for one in seeds] for name, seeds in reports.items()}
    judgements = []
    for claim, better, worse in CLAIMS:
        for metric in (metric for metric in METRICS if metric in draws[better][0]):
            gap, margin = gap_and_margin(*(np.array([one[metric] for one in draws[name]]) for name in (better, worse)))
            theirs = [published(name).get(metric) for name in (better, worse)]
            claimed = theirs[0] - theirs[1] if theirs[0] and theirs[1] else None
            verdict = "holds" if gap > margin else "fails" if gap < -margin else "undecided"
            judgements.append(
                ClaimVerdict(claim, better, worse, metric, claimed, gap, gap - margin, gap + margin, verdict)
            )
    return judgements


def gap_and_margin(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """From [seed, 1 + resamples] scores: the difference of the means, and half the width of its 95 % interval."""
    gaps = np.round(a.mean(axis=0) - b.mean(axis=0), DIGITS) + 0.0
    by_seeds = [(side[:, 0].var(ddof=1) / len(side), len(side) - 1) for side in (a, b) if len(side) > 1]
    variance = gaps.var() + sum(part for part, _ in by_seeds)
    doubt = sum(part**2 / freedom for part, freedom in by_seeds)
    return float(gaps[0]), float(stats.t.ppf(0.975, variance**2 / doubt if doubt else np.inf) * variance**0.5)
