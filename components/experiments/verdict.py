"""Whether a comparison has a winner. One score decides, since of twenty scores one is likely to differ by luck."""

from collections.abc import Mapping
from dataclasses import dataclass

from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.findings.comparison import better_side
from glve_cedt.components.evaluation.metrics.titles import bounds, number, title
from glve_cedt.components.experiments.systems import System
from glve_cedt.infra.config.names import one_of

OF_THE_FINDINGS, OF_THE_WORDING = "clinical_micro_f1", "bleu_4"
MORE_SEEDS = "one training can't tell an idea from luck. Train each with --seeds 0,1,2"
MORE_READERS = (
    "the interval leaves out the luck of training a reader, which a run does once. Repeat each run with "
    "--set finetune.seed=1 and 2, and compare A0,A1,A2 with B0,B1,B2"
)


@dataclass(frozen=True)
class Verdict:
    metric: str | None  # None where no score has an interval
    winner: str | None  # a or b
    text: str

    @classmethod
    def of(cls, a: System, b: System, gaps: Mapping[str, Difference], by: str | None) -> "Verdict":
        deciding = [name for name, gap in gaps.items() if gap.interval]
        if not deciding:
            return cls(None, None, "No winner: no score has an interval.")
        usual = [OF_THE_WORDING] if _state_the_same(a, b) else [OF_THE_FINDINGS, OF_THE_WORDING]
        default = next((name for name in usual if name in deciding), deciding[0])
        metric = one_of(by, deciding, "score") if by else default
        gap = gaps[metric]
        figures = f"A - B is {number(metric, gap.difference, '+')} ({bounds(metric, gap.interval, '+')})"
        opening = f"By {title(metric)}, {figures}."
        if lacking := _lacking(a, b) or _lacking(b, a):
            return cls(metric, None, f"{opening} No winner: {lacking}.")
        winner = better_side(metric, gap)
        if not winner:
            return cls(metric, None, f"{opening} No winner: the interval includes 0.")
        return cls(metric, winner, f"{opening} {winner.upper()} is better.")


def _state_the_same(a: System, b: System) -> bool:
    """Then only their wording can differ."""
    first, second = a.trainings[0].predictions, b.trainings[0].predictions
    shared = first.keys() & second.keys()
    return bool(shared) and all(first[id].states and first[id].states == second[id].states for id in shared)


def _lacking(system: System, other: System) -> str | None:
    """Why a recipe's trainings say too little about its luck. A reader that both sides share brings none."""
    if not system.is_recipe or len(system.by_reader) > 1:
        return None
    first = system.trainings[0]
    if first.has_reader and not all(map(first.shares_a_reader_with, other.trainings)):
        return MORE_READERS
    is_reader_alone = first.has_reader and first.seed is None  # it has no writer, and so no seeds
    return MORE_SEEDS if len(system.trainings) == 1 and not is_reader_alone else None
