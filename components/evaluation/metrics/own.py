"""A user's own metric: a function from the reports and their references to a score for each study."""

from collections.abc import Sequence

import numpy as np

from glve_cedt.components.evaluation.metrics.overlap import ReportText
from glve_cedt.components.evaluation.metrics.titles import TITLES
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.own_code import call_own, own_function

LOGGED_BESIDE = ("loss", "loss_shuffled", "auroc_mean")  # in MLflow, after the same prefixes


def score_name(metric: str) -> str:
    """It is known by its function's name."""
    return metric.partition(":")[2]


def check_own_metrics(metrics: Sequence[str]) -> None:
    names = list(map(score_name, metrics))
    for metric, name in zip(metrics, names, strict=True):
        own_function(metric)
        if name in (*TITLES, *LOGGED_BESIDE) or names.count(name) > 1:
            raise InputError(f"{metric}: there is another score called {name}. Rename the function.")


def try_own_metrics(metrics: Sequence[str]) -> None:
    """Before hours of training, on two made-up studies."""
    check_own_metrics(metrics)
    reports = [ReportText(text, text.lower()) for text in ("The heart is enlarged.", "The lungs are clear.")]
    for metric in metrics:
        OwnMetric(metric, reports).statistics([reports[1], ReportText("", "")])


class OwnMetric:
    """The score is the mean over the studies, so it has intervals and baselines like any other."""

    def __init__(self, metric: str, references: Sequence[ReportText]) -> None:
        self.metric, self.references = metric, references

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        given = call_own(self.metric, *([text.raw for text in side] for side in (predictions, self.references)))
        try:
            scores = np.array([float(score) for score in given])
        except (TypeError, ValueError):
            scores = np.zeros(0)
        if len(scores) != len(predictions) or not np.isfinite(scores).all():
            raise InputError(
                f"{self.metric} must take a list of reports and a list of references, and return a finite number for "
                "each report, also for an empty one."
            )
        return np.column_stack([scores, np.ones(len(scores))])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {score_name(self.metric): totals[:, 0] / totals[:, 1]}
