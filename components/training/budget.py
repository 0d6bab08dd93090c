"""Which examples an epoch takes, where the data are larger than the amount of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    seed: int
    random: np.random.Generator
    most: int | None = None  # examples

    def drawn(self, examples: Sequence[T], count: int | None) -> list[T]:
        """The next `count` of the examples, or all. Like cards, none repeats until all have been drawn."""
        if count is None or count >= len(examples):
            return list(examples)
        deal, start = divmod((self.number - 1) * count, len(examples))
        decks = [np.random.default_rng([self.seed, 0, deal + more]).permutation(len(examples)) for more in (0, 1)]
        return [examples[index] for index in np.concatenate(decks)[start : start + count]]

    def shuffled(self, examples: Sequence[T]) -> list[T]:
        return [examples[index] for index in self.random.permutation(len(examples))]
