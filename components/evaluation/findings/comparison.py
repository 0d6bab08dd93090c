"""Two models' findings on the same studies, by a paired bootstrap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.findings.estimates import MIN_PATIENTS
from glve_cedt.components.evaluation.findings.scores import Findings, FindingScorer
from glve_cedt.components.evaluation.findings.tally import share_estimates
from glve_cedt.components.evaluation.seeds import differences
from glve_cedt.components.text.finding_names import by_urgency

LOWER_IS_BETTER = ("false_denial_rate", "miss_rate", "false_alarm_share", "brier_score", "false_statements")
FINDING_SCORES = ("auroc", "sensitivity", "false_denial_rate", "specificity")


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

    def draws(scorer: FindingScorer) -> dict[str, np.ndarray]:
        by_finding = scorer.by_finding(scorer.all_rows)
        return (
            overall_draws(scorer, by_finding)
            | _of_probabilities(scorer, by_finding, in_all)
            | _false_statements(scorer)
        )

    return list(map(draws, scorers))


def _false_statements(scorer: FindingScorer) -> dict[str, np.ndarray]:
    """Their mean number in a study."""
    estimate = scorer.estimator.share(scorer.outcomes["invented"].sum(axis=1), scorer.all_rows)
    return {"false_statements": estimate.filled} if estimate else {}


def _of_probabilities(scorer: FindingScorer, by_finding: Findings, findings: list[str]) -> dict[str, np.ndarray]:
    table = scorer.table
    columns = [table.findings.index(name) for name in findings]
    errors = (table.probabilities[:, columns] - table.truth[:, columns]) ** 2
    scores = {"brier_score": scorer.estimator.share(np.nansum(errors, axis=1), (~np.isnan(errors)).sum(axis=1))}
    shared = {name: by_finding[name] for name in findings if name in by_finding}
    scores["mean_auroc"] = scorer.overall(scorer.all_rows, shared).get("mean_auroc")
    return {name: estimate.filled for name, estimate in scores.items() if estimate}
