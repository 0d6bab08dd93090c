"""Cutting a sequence into batches, with no library: serving and scoring both do it."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
