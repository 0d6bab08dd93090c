"""Two models' findings on the same studies, by a paired bootstrap."""

import numpy as np

from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.findings.estimates import Estimate
from glve_cedt.components.evaluation.findings.scores import FindingScorer

LOWER_IS_BETTER = ("false_denial_rate", "miss_rate", "false_alarm_share", "brier_score", "false_statements")


def overall_draws(scorer: FindingScorer) -> dict[str, np.ndarray]:
    scores = scorer.overall(scorer.all_rows, scorer.by_finding(scorer.all_rows))
    return {name: _filled(estimate) for name, estimate in scores.items()}


def compare_findings(a: FindingScorer, b: FindingScorer) -> dict[str, Difference]:
    """The scores over all findings that both have. Their tables have the same studies in the same order.

    The probabilities' scores cover only the findings for which both give one.
    """
    in_both = sorted(set(a.table.with_probabilities) & set(b.table.with_probabilities))
    draws = [
        overall_draws(scorer) | _of_probabilities(scorer, in_both) | _false_statements(scorer) for scorer in (a, b)
    ]
    return {name: Difference.of(draws[0][name], draws[1][name]) for name in draws[0] if name in draws[1]}


def _false_statements(scorer: FindingScorer) -> dict[str, np.ndarray]:
    """For each study."""
    estimate = scorer.estimator.share((scorer.stated & (scorer.table.truth == 0)).sum(axis=1), scorer.all_rows)
    return {"false_statements": _filled(estimate)} if estimate else {}


def _of_probabilities(scorer: FindingScorer, findings: list[str]) -> dict[str, np.ndarray]:
    table = scorer.table
    columns = [table.findings.index(name) for name in findings]
    errors = (table.probabilities[:, columns] - table.truth[:, columns]) ** 2
    scores = {"brier_score": scorer.estimator.share(np.nansum(errors, axis=1), (~np.isnan(errors)).sum(axis=1))}
    by_finding = scorer.by_finding(scorer.all_rows)
    shared = {name: by_finding[name] for name in findings if name in by_finding}
    scores["mean_auroc"] = scorer.overall(scorer.all_rows, shared).get("mean_auroc")
    return {name: _filled(estimate) for name, estimate in scores.items() if estimate}


def _filled(estimate: Estimate) -> np.ndarray:
    """A resample in which the score doesn't exist takes the observed one."""
    return np.nan_to_num(estimate.draws, nan=estimate.value)
