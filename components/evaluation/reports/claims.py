"""The scores and the claims of Lee et al. (Sensors 22(4):1429, 2022), and whether a reproduction bears each out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from glve_cedt.components.evaluation.reports.scorer import Scorer
from glve_cedt.components.evaluation.seeds import differences

METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "clinical_macro_f1", "clinical_micro_f1")
# The IU X-ray test split, in the order of METRICS. The paper quotes the first two from earlier work.
PUBLISHED: dict[str, tuple[float | None, ...]] = {
    "CoATT": (0.455, 0.288, 0.205, 0.154, None, 0.369),
    "CMAS-RL": (0.464, 0.301, 0.210, 0.154, None, 0.362),
    "r2gen": (0.4502, 0.2900, 0.2124, 0.1662, 0.1868, 0.3611),
    "glve-unpretrained": (0.4579, 0.2941, 0.2044, 0.1476),
    "glve": (0.4867, 0.3002, 0.2049, 0.1484, 0.1888, 0.3710),
    "cedt": (0.4600, 0.3020, 0.2188, 0.1678, 0.1841, 0.3544),
    "glve-cedt": (0.5064, 0.3195, 0.2201, 0.1603, 0.1924, 0.3802),
    "gove": (0.4566, 0.2910, 0.1967, 0.1365),
    "love": (0.4266, 0.2515, 0.1767, 0.1335),
}
QUOTED = ("CoATT", "CMAS-RL")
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
CLAIM_METRICS = ("bleu_1", "bleu_4", "clinical_micro_f1")


@dataclass(frozen=True)
class ClaimVerdict:
    claim: str
    better: str
    worse: str
    metric: str
    published: float | None  # the difference in the paper
    difference: float
    low: float
    high: float
    verdict: str  # holds, fails or undecided


def published(model: str) -> dict[str, float | None]:
    return dict(zip(METRICS, PUBLISHED.get(model, ()), strict=False))


def judge_claims(reports: Mapping[str, Sequence[Mapping[str, str]]], scorer: Scorer) -> list[ClaimVerdict]:
    """`reports` has, for each variant, each seed's reports by study. A claim needs both of its variants."""
    draws = {variant: [scorer.draws(scorer.align(seed)) for seed in seeds] for variant, seeds in reports.items()}
    claims = [(claim, better, worse) for claim, better, worse in CLAIMS if better in draws and worse in draws]
    gaps = {claim: differences(draws[better], draws[worse]) for claim, better, worse in claims}

    verdicts = []
    for (claim, better, worse), metric in product(claims, CLAIM_METRICS):
        gap = gaps[claim].get(metric)
        if not (gap and gap.interval):
            continue
        paper_better = published(better).get(metric)
        paper_worse = published(worse).get(metric)
        paper_gap = paper_better - paper_worse if paper_better and paper_worse else None
        verdict = {1: "holds", -1: "fails", 0: "undecided"}[gap.side]
        low, high = gap.interval.low, gap.interval.high
        verdicts.append(ClaimVerdict(claim, better, worse, metric, paper_gap, gap.difference, low, high, verdict))
    return verdicts
