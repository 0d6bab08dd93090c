"""The account of a result: all that is said of it, built once. The terminal, Markdown and the page only lay it out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

GREEN, AMBER, RED = "green", "amber", "red"


class Cell(NamedTuple):
    text: str
    below: str  # such as its interval


class Bar(NamedTuple):
    """A cell that only a page draws. All are fractions of its width."""

    low: float
    high: float
    ticks: Mapping[str, float]  # by baseline


Row = Sequence[str | Cell | Bar]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Row]
    look: str = "figures"  # or `tiles` or `words`
    brief: int | None = None  # the terminal and Markdown show only this many columns

    def columns(self, on_a_page: bool = False) -> list[tuple[str | Cell | Bar, ...]]:
        """Each with its heading first. A column without any value is left out."""
        columns = list(zip(self.header, *self.rows, strict=True))[: None if on_a_page else self.brief]
        return [column for column in columns if any(column[1:])]


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]
    title: str = ""


@dataclass(frozen=True)
class Note:
    """How to read what is beside it. Only a page has room for it."""

    text: str


@dataclass(frozen=True)
class Plots:
    by_caption: Mapping[str, str]  # data URIs


@dataclass(frozen=True)
class Folded:
    """Unless it is open, a page folds it away and the terminal leaves it out. Markdown always leaves it out."""

    title: str
    blocks: Sequence["Block"]
    is_open: bool = False


Block = str | Table | Bullets | Note | Plots | Folded  # an empty text is passed over


class Section(NamedTuple):
    id: str
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Account:
    """All but its `sections` is the opening, which a page has on its first screen, and which a card quotes."""

    scope: str  # what was looked at
    colour: str
    headline: str
    points: Sequence[str]  # what decides, the gravest first
    blocks: Sequence[Block] = ()
    sections: Sequence[Section] = ()

    @property
    def summary(self) -> str:
        return " ".join([self.scope, f"{self.headline}.", *self.points])
