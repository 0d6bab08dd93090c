"""Models against each other on the same studies: their findings, and the paper's claims about its variants.

The paper is Lee et al. (Sensors 22(4):1429, 2022).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from glve_cedt.components.evaluation.bootstrap import MIN_PATIENTS, Difference, differences
from glve_cedt.components.evaluation.finding_scores import Findings, FindingScorer, share_estimates
from glve_cedt.components.evaluation.scorer import Scorer
from glve_cedt.components.text.finding_names import by_urgency

LOWER_IS_BETTER = ("false_denial_rate", "miss_rate", "false_alarm_share", "brier_score", "false_statements")
FINDING_SCORES = ("auroc", "sensitivity", "false_denial_rate", "specificity")  # of one finding, in comparisons


class Change(NamedTuple):
    finding: str  # empty for a share of the tally
    score: str
    gap: Difference  # `a` is after, and `b` before
    is_better: bool


def clear_changes(before: FindingScorer, after: FindingScorer) -> list[Change]:
    """The changes whose interval excludes 0: first each assessed finding's, by urgency, and then the tally's."""
    old, new = (scorer.by_finding(scorer.all_rows) for scorer in (before, after))
    pairs = {
        (finding, score): (old[finding].estimates.get(score), new[finding].estimates.get(score))
        for finding in by_urgency(name for name in old.keys() & new.keys() if new[name].assessed)
        for score in FINDING_SCORES
    }
    old_shares, new_shares = share_estimates(before), share_estimates(after)
    repeated = ("found", "denied") if len(new) == 1 else ()  # they are that one finding's own scores
    pairs |= {("", name): (old_shares[name], new_shares[name]) for name in new_shares if name not in repeated}
    changes = []
    for (finding, score), (then, now) in pairs.items():
        if then and now and min(then.patients, now.patients) >= MIN_PATIENTS:
            gap = Difference.of(now.filled, then.filled)
            higher_is_better = score not in LOWER_IS_BETTER if finding else score == "found"
            if gap.side:
                changes.append(Change(finding, score, gap, is_better=(gap.side > 0) == higher_is_better))
    return changes


def better_side(score: str, gap: Difference) -> str | None:
    """`a` or `b`, or None where the interval includes 0."""
    side = -gap.side if score in LOWER_IS_BETTER else gap.side
    return {1: "a", -1: "b", 0: None}[side]


def overall_draws(scorer: FindingScorer, by_finding: Findings) -> dict[str, np.ndarray]:
    return {name: estimate.filled for name, estimate in scorer.overall(scorer.all_rows, by_finding).items()}


def compare_findings(a: FindingScorer, b: FindingScorer) -> dict[str, Difference]:
    of_a, of_b = comparable_draws([a, b])
    return differences([of_a], [of_b])


def comparable_draws(scorers: Sequence[FindingScorer]) -> list[dict[str, np.ndarray]]:
    """Each one's scores over all findings. Their tables have the same studies in the same order.

    The probabilities' scores cover only the findings for which all give one.
    """
    in_all = sorted(set.intersection(*(set(scorer.table.with_probabilities) for scorer in scorers)))
    return [_comparable_draws(scorer, in_all) for scorer in scorers]


def _comparable_draws(scorer: FindingScorer, with_probabilities: list[str]) -> dict[str, np.ndarray]:
    table, share = scorer.table, scorer.estimator.share
    by_finding = scorer.by_finding(scorer.all_rows)
    shared = {name: by_finding[name] for name in with_probabilities if name in by_finding}
    columns = [table.findings.index(name) for name in with_probabilities]
    errors = (table.probabilities[:, columns] - table.truth[:, columns]) ** 2
    scores = {
        "brier_score": share(np.nansum(errors, axis=1), (~np.isnan(errors)).sum(axis=1)),
        "mean_auroc": scorer.overall(scorer.all_rows, shared).get("mean_auroc"),
        "false_statements": share(scorer.outcomes["invented"].sum(axis=1), scorer.all_rows),  # their mean in a study
    }
    return overall_draws(scorer, by_finding) | {name: estimate.filled for name, estimate in scores.items() if estimate}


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
