"""Two models' findings on the same studies, by a paired bootstrap."""

from collections.abc import Sequence

import numpy as np

from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.findings.scores import Findings, FindingScorer
from glve_cedt.components.evaluation.seeds import differences

LOWER_IS_BETTER = ("false_denial_rate", "miss_rate", "false_alarm_share", "brier_score", "false_statements")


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
