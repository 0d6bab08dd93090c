"""Scores over training seeds: their mean and spread, beside the seed that was best on validation."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import fmean, stdev

from glve_cedt.components.evaluation.reports.evaluation import Evaluation

# Both must be exceeded. On IU X-ray, sound seeds differ by a few hundredths, and one that failed is over 1 higher.
OUTLIER_RATIO = 1.2
OUTLIER_GAP = 0.2


@dataclass(frozen=True)
class Spread:
    mean: float
    std: float | None  # the sample standard deviation; None for one seed
    best: float  # the validation-best seed's score, which need not be the highest


@dataclass(frozen=True)
class Summary:
    seeds: tuple[int, ...]
    best_seed: int
    best: Evaluation
    metrics: dict[str, Spread]
    baselines: dict[str, dict[str, float]]  # means over the seeds
    verdict: str
    outliers: tuple[int, ...] = ()  # the seeds whose validation loss is far above the lowest
    shares_reader: bool = False

    def to_json(self) -> dict[str, dict[str, float | None]]:
        return {metric: asdict(spread) for metric, spread in self.metrics.items()}


def outliers(losses: Mapping[int, float]) -> dict[int, str]:
    """A warning for each seed whose validation loss is far above the lowest. Most of the seeds may have failed."""
    lowest = min(losses.values(), default=0)
    return {
        seed: f"Seed {seed} seems not to have trained: its validation loss is {loss:.2f}, and another's {lowest:.2f}. "
        "The means include it. Try a higher train.warm_up or a lower train.learning_rate."
        for seed, loss in losses.items()
        if loss > max(OUTLIER_RATIO * lowest, lowest + OUTLIER_GAP)
    }


def summarise(
    evaluations: Mapping[int, Evaluation],
    best_seed: int,
    losses: Mapping[int, float] | None = None,
    shares_reader: bool = False,
) -> Summary:
    best = evaluations[best_seed]

    # A seed scored on a machine without Java has no METEOR, and a mean over some of the seeds would mislead.
    def shared(metric: str) -> bool:
        return all(metric in seed.metrics for seed in evaluations.values())

    metrics = {}
    for metric in filter(shared, best.metrics):
        values = [seed.metrics[metric] for seed in evaluations.values()]
        metrics[metric] = Spread(fmean(values), stdev(values) if len(values) > 1 else None, best.metrics[metric])
    baselines = {}
    for name, scores in best.baselines.items():
        of_seeds = [seed.baselines[name] for seed in evaluations.values()]
        baselines[name] = {metric: fmean(seed[metric] for seed in of_seeds) for metric in filter(shared, scores)}
    verdict = best.verdict
    if len(evaluations) > 1 and shares_reader:
        verdict += (
            f" That is seed {best_seed}. The {len(evaluations)} seeds share one reader, so they differ in their "
            "wording, and are a single trial of reading the image."
        )
    elif len(evaluations) > 1 and best.reads_image is not None:
        ahead = sum(1 for seed in evaluations.values() if seed.reads_image)
        verdict += f" That is seed {best_seed}; {ahead} of the {len(evaluations)} seeds beat their shuffled control."
    warnings = outliers(losses or {})
    verdict = " ".join([verdict, *warnings.values()])
    return Summary(
        tuple(sorted(evaluations)), best_seed, best, metrics, baselines, verdict, tuple(warnings), shares_reader
    )
