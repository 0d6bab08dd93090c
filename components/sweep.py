"""A sweep's settings to try, as a grid or as samples from ranges, and the ranking of its trials on validation.

The same results always lead to the same trials.
"""

import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import Any

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import Interval, over_seeds
from glve_cedt.components.evaluation.comparison import LOWER_IS_BETTER, overall_draws
from glve_cedt.components.evaluation.finding_scores import PRECISIONS, FindingScorer
from glve_cedt.components.evaluation.scorer import Method, Scorer
from glve_cedt.components.evaluation.titles import number
from glve_cedt.components.inference.prediction import Prediction, reports_by_id
from glve_cedt.infra.errors import InputError, one_of
from glve_cedt.infra.settings import Settings
from glve_cedt.infra.settings_loading import KEYS, LISTS, flatten

MAX_TRIALS, DEFAULT_SAMPLES = 200, 12
ROUND = 4  # sampled trials that are chosen together, and so can run side by side
RANDOM_TRIALS = 8  # before Optuna's TPE sampler follows the results
MAX_DRAWS = 3000  # in a row that are invalid or repeats, after which the ranges count as exhausted
LOG_SCALE_FROM = 10  # the ratio of a range's ends
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
RANGE = re.compile(rf"({NUMBER})\s*:\s*({NUMBER})", re.IGNORECASE)
USAGE = "Write it as KEY=A,B,C or KEY=LOW:HIGH"

OF_THE_FINDINGS = (
    *("mean_auroc", "macro_f1", "miss_rate", "stated_recall", "decided_share", "false_alarm_share"),
    *PRECISIONS,
)
# Each score of the reports, with the metric that gives it.
OF_THE_CLAIMS = dict.fromkeys(("clinical_micro_f1", "clinical_macro_f1", "false_denial_rate"), "clinical")
OF_THE_WORDING = {f"bleu_{order}": "bleu" for order in range(1, 5)}
OF_THE_WORDING |= {"meteor": "meteor", "rouge_l": "rouge", "cider": "cider", "term_f1": "clinical"}
METRICS = (*OF_THE_FINDINGS, *OF_THE_CLAIMS, *OF_THE_WORDING)  # a reader alone decides all but the last kind

Trial = dict[str, str]  # by setting, its value as `--set` takes it

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Try:
    key: str
    values: tuple[str, ...]  # or, of a range, its two ends
    is_range: bool

    @classmethod
    def parse(cls, text: str) -> "Try":
        typed, _, values = text.partition("=")
        if not values.strip():
            raise InputError(f"--try {text}: it has no values. {USAGE}.")
        key = one_of(typed, KEYS, "setting")
        if key in LISTS:
            raise InputError(f"--try {text}: {key} is a list itself, so it can't be swept.")
        if not (ends := RANGE.fullmatch(values.strip())):
            listed = dict.fromkeys(filter(None, map(str.strip, values.replace(";", ",").split(","))))
            return cls(key, tuple(listed), is_range=False)
        if not float(ends[1]) < float(ends[2]) < math.inf:
            raise InputError(f"--try {text}: the range's lower end must come first. {USAGE}.")
        return cls(key, (ends[1], ends[2]), is_range=True)

    def distribution(self, base: Settings) -> Any:
        from optuna import distributions

        if not self.is_range:
            return distributions.CategoricalDistribution(self.values)
        low, high = map(float, self.values)
        is_log = 0 < low <= high / LOG_SCALE_FROM
        if isinstance(flatten(base.model_dump())[self.key], float):
            return distributions.FloatDistribution(low, high, log=is_log)
        return distributions.IntDistribution(int(low), int(high), log=is_log)


def parse_tries(texts: Sequence[str]) -> list[Try]:
    tries = list(map(Try.parse, texts))
    if not tries or not all(tried.values for tried in tries):
        raise InputError(f"There is nothing to sweep. Name a setting with --try. {USAGE}.")
    keys = [tried.key for tried in tries]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"--try names {repeated[0]} twice. Give all its values at once: KEY=A,B,C.")
    return tries


def grid_size(tries: Sequence[Try]) -> float:
    return math.inf if any(tried.is_range for tried in tries) else math.prod(len(tried.values) for tried in tries)


def trial_count(tries: Sequence[Try], asked: int | None) -> int:
    size = grid_size(tries)
    count = int(min(size, asked if asked is not None else DEFAULT_SAMPLES if size == math.inf else size))
    if not 0 < count <= MAX_TRIALS:
        raise InputError(f"That is {count:,} trials, and a sweep has 1 to {MAX_TRIALS}. Sample some with --trials N.")
    return count


class Search:
    """Take each of `rounds`, and `tell` its trials' values before the next. No sampled trial is invalid or a repeat."""

    def __init__(
        self, tries: Sequence[Try], count: int, base: Settings, maximise: bool, is_valid: Callable[[Trial], bool]
    ) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=RANDOM_TRIALS)
        self._study = optuna.create_study(direction="maximize" if maximise else "minimize", sampler=sampler)
        self._at_random = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=1))
        self._space = {tried.key: tried.distribution(base) for tried in tries}
        self._count, self._round, self._is_valid = count, ROUND, is_valid
        self._asked: dict[str, optuna.Trial] = {}
        if count == grid_size(tries):  # each combination was named, so an invalid one is reported as a failed trial
            self._round, self._is_valid = count, lambda trial: True
            for values in product(*(tried.values for tried in tries)):
                self._study.enqueue_trial(dict(zip(self._space, values, strict=True)))

    def rounds(self) -> Iterator[list[Trial]]:
        trials = islice(iter(self._ask, None), self._count)
        while of_the_round := list(islice(trials, self._round)):
            yield of_the_round
        if not self._asked:
            raise InputError("None of the values that --try gives go together. Widen the ranges.")
        if len(self._asked) < self._count:
            log.warning("Of %d trials, the ranges hold only %d that are valid.", self._count, len(self._asked))

    def _ask(self) -> Trial | None:
        """TPE keeps proposing its best values, so a proposal that won't do gives way to a random draw."""
        asked = self._study.ask(self._space)
        if not self._will_do(asked.params):
            self._fail(asked)
            draws = (self._at_random.ask(self._space).params for _ in range(MAX_DRAWS))
            values = next(filter(self._will_do, draws), None)
            if values is None:
                return None
            self._study.enqueue_trial(values)
            asked = self._study.ask(self._space)
        trial = _as_typed(asked.params)
        self._asked[trial_name(trial)] = asked
        return trial

    def _will_do(self, values: Mapping[str, object]) -> bool:
        trial = _as_typed(values)
        return trial_name(trial) not in self._asked and self._is_valid(trial)

    def tell(self, trial: Trial, value: float | None) -> None:
        if value is None:
            self._fail(self._asked[trial_name(trial)])
        else:
            self._study.tell(self._asked[trial_name(trial)], value)

    def _fail(self, asked: Any) -> None:
        from optuna.trial import TrialState

        self._study.tell(asked, state=TrialState.FAIL)


def trial_name(trial: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in trial.items())


def _as_typed(values: Mapping[str, object]) -> Trial:
    return {key: f"{value:.3g}" if isinstance(value, float) else str(value) for key, value in values.items()}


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
