"""A trial's score on validation, and whether the best trial can be told from the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.findings.comparison import LOWER_IS_BETTER, overall_draws
from glve_cedt.components.evaluation.findings.scores import PRECISIONS, FindingScorer
from glve_cedt.components.evaluation.metrics.titles import number
from glve_cedt.components.evaluation.reports.scorer import Method, Scorer
from glve_cedt.components.evaluation.seeds import over_seeds
from glve_cedt.components.inference.prediction import Prediction, reports_by_id
from glve_cedt.components.sweep.search import trial_name
from glve_cedt.infra.errors import InputError

OF_THE_FINDINGS = (
    *("mean_auroc", "macro_f1", "miss_rate", "stated_recall", "decided_share", "false_alarm_share"),
    *PRECISIONS,
)
# Each score of the reports, with the metric that gives it.
OF_THE_CLAIMS = dict.fromkeys(("clinical_micro_f1", "clinical_macro_f1", "false_denial_rate"), "clinical")
OF_THE_WORDING = {f"bleu_{order}": "bleu" for order in range(1, 5)}
OF_THE_WORDING |= {"meteor": "meteor", "rouge_l": "rouge", "cider": "cider", "term_f1": "clinical"}
METRICS = (*OF_THE_FINDINGS, *OF_THE_CLAIMS, *OF_THE_WORDING)  # a reader alone decides all but the last kind


@dataclass(frozen=True)
class TrialResult:
    run_id: str
    settings: dict[str, str]
    draws: np.ndarray | None = field(default=None, repr=False)  # [seeds, 1 + resamples]
    error: str | None = None

    @property
    def value(self) -> float | None:
        return None if self.draws is None else float(self.draws[:, 0].mean())

    @property
    def interval(self) -> Interval | None:
        return None if self.draws is None or self.draws.shape[1] < 2 else Interval.of(self.draws.mean(axis=0))

    def to_json(self, typed: dict[str, Any]) -> dict[str, Any]:
        """`typed` has its settings as numbers and booleans."""
        bounds = vars(self.interval) if self.interval else {"low": None, "high": None}
        return {"run_id": self.run_id, "settings": typed, "value": self.value, **bounds, "error": self.error}


def metric_draws(
    metric: str, studies: Sequence[Study], training: Sequence[Study], predictions: list[Prediction], method: Method
) -> np.ndarray:
    """All trials get the same resamples of the validation `studies`."""
    if metric in OF_THE_FINDINGS:
        finding_scorer = FindingScorer.of(studies, predictions, method.lexicon, method.resamples)
        draws = overall_draws(finding_scorer, finding_scorer.by_finding(finding_scorer.all_rows))
    else:
        scorer = Scorer(
            [*training, *studies], "val", replace(method, metrics=[(OF_THE_CLAIMS | OF_THE_WORDING)[metric]])
        )
        draws = scorer.draws(scorer.align(reports_by_id(predictions)))
    if metric not in draws:
        raise InputError(
            f"{metric} can't be measured for this model on {len(studies)} studies. Choose another --metric."
        )
    return draws[metric]


def ranked(results: Sequence[TrialResult], metric: str) -> list[TrialResult]:
    """The best first, and the failed ones last. Of equal trials, the earlier wins."""
    sign = 1 if metric in LOWER_IS_BETTER else -1
    return sorted(results, key=lambda result: np.inf if result.value is None else sign * result.value)


def is_clearly_best(best: TrialResult, following: TrialResult) -> bool:
    assert best.draws is not None and following.draws is not None
    return bool(over_seeds(best.draws, following.draws).side)


def verdict(results: Sequence[TrialResult], metric: str) -> tuple[str, bool]:
    """From the `ranked` trials: a sentence or two, and whether the best is clearly better than the next."""
    best, *others = (result for result in results if result.draws is not None)
    opening = f"The best {metric} is {number(metric, best.value)}, with {trial_name(best.settings)}."
    if not others:
        return f"{opening} No other trial finished.", False
    if is_clearly_best(best, others[0]):
        return f"{opening} It is clearly better than the next.", True
    ties = sum(not is_clearly_best(best, other) for other in others)
    return f"{opening} It can't be told from the next: {ties} of the {len(others)} others may be as good.", False
