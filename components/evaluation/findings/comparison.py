"""Two models' findings on the same studies, by a paired bootstrap."""

import numpy as np

from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.findings.scores import Findings, FindingScorer

LOWER_IS_BETTER = ("false_denial_rate", "miss_rate", "false_alarm_share", "brier_score", "false_statements")


def overall_draws(scorer: FindingScorer, by_finding: Findings) -> dict[str, np.ndarray]:
    return {name: estimate.filled for name, estimate in scorer.overall(scorer.all_rows, by_finding).items()}


def compare_findings(a: FindingScorer, b: FindingScorer) -> dict[str, Difference]:
    """The scores over all findings that both have. Their tables have the same studies in the same order.

    The probabilities' scores cover only the findings for which both give one.
    """
    in_both = sorted(set(a.table.with_probabilities) & set(b.table.with_probabilities))

    def draws(scorer: FindingScorer) -> dict[str, np.ndarray]:
        by_finding = scorer.by_finding(scorer.all_rows)
        return (
            overall_draws(scorer, by_finding)
            | _of_probabilities(scorer, by_finding, in_both)
            | _false_statements(scorer)
        )

    of_a, of_b = draws(a), draws(b)
    return {name: Difference.of(of_a[name], of_b[name]) for name in of_a if name in of_b}


def _false_statements(scorer: FindingScorer) -> dict[str, np.ndarray]:
    """Their mean number in a study."""
    estimate = scorer.estimator.share((scorer.stated & (scorer.table.truth == 0)).sum(axis=1), scorer.all_rows)
    return {"false_statements": estimate.filled} if estimate else {}


def _of_probabilities(scorer: FindingScorer, by_finding: Findings, findings: list[str]) -> dict[str, np.ndarray]:
    table = scorer.table
    columns = [table.findings.index(name) for name in findings]
    errors = (table.probabilities[:, columns] - table.truth[:, columns]) ** 2
    scores = {"brier_score": scorer.estimator.share(np.nansum(errors, axis=1), (~np.isnan(errors)).sum(axis=1))}
    shared = {name: by_finding[name] for name in findings if name in by_finding}
    scores["mean_auroc"] = scorer.overall(scorer.all_rows, shared).get("mean_auroc")
    return {name: estimate.filled for name, estimate in scores.items() if estimate}
