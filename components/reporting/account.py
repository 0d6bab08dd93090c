"""The account of a result: all that is said of it, built once, and laid out as plain text or as Markdown.

Markdown is for model cards and the summaries in MLflow and Prefect. `page.py` lays an account out as HTML.
"""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

GREEN, AMBER, RED = "green", "amber", "red"
WIDTH = 100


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
    look: str = "figures"  # on a page; or `tiles` or `words`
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
    """Only a page has it, and folds it away unless it is open."""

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


def account_text(account: Account) -> str:
    """The opening comes last, since that is what stays on the screen."""
    sections = [f"{title}\n{text}" for _, title, blocks in account.sections if (text := blocks_text(blocks))]
    verdict = [wrap(account.scope), blocks_text([Bullets(account.points, f"{account.headline}.")])]
    return paragraphs(*sections, "\n".join(verdict), blocks_text(account.blocks))


def blocks_text(blocks: Iterable[Block]) -> str:
    return paragraphs(*map(_block_text, blocks))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return _table_text(Table(header, rows))


def paragraphs(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def wrap(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(text, WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False)


def settings_text(differing: Mapping[str, Mapping[str, str]]) -> str:
    """A table of the settings in which systems differ. Systems with the same settings share a column."""
    names: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, settings in differing.items():
        names.setdefault(tuple(settings.items()), []).append(name)
    keys = sorted({key for settings in differing.values() for key in settings})
    if not keys:
        return "No setting differs."
    rows = [[key, *(dict(settings).get(key, "") for settings in names)] for key in keys]
    return table(["Settings that differ", *map(", ".join, names.values())], rows)


def _block_text(block: Block) -> str:
    match block:
        case str():
            return wrap(block)
        case Table():
            return _table_text(block)
        case Bullets(items, title):
            return "\n".join(filter(None, [wrap(title), *(wrap(item, "- ") for item in items)]))
    return ""


def _table_text(shown: Table) -> str:
    """The first column is aligned left, and the others right. What stands below them takes a second line."""
    lines = []
    for row in zip(*shown.columns(), strict=True):
        cells = [cell if isinstance(cell, Cell) else Cell(str(cell), "") for cell in row]
        lines += [line for line in zip(*cells, strict=True) if any(line)]
    padded = []
    for index, column in enumerate(zip(*lines, strict=True)):
        width = max(map(len, column))
        padded.append([cell.rjust(width) if index else cell.ljust(width) for cell in column])
    return "\n".join("   ".join(line).rstrip() for line in zip(*padded, strict=True))


def opening_markdown(account: Account) -> str:
    verdict = f"**{as_plain_text(account.headline)}.**"
    rest = blocks_markdown([Bullets(account.points), *account.blocks])
    return "\n\n".join([as_plain_text(account.scope), verdict, rest])


def blocks_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block_markdown, blocks)))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """MLflow leaves no room between cells, so each ends in a wide space, which the joiner keeps from being trimmed."""
    lines = ["|".join(f" {as_plain_text(cell)}\N{EM SPACE}\N{WORD JOINER} " for cell in row) for row in (header, *rows)]
    lines.insert(1, "|".join([":--"] * len(header)))
    return "\n".join(f"|{line}|" for line in lines)


def as_plain_text(text: str, limit: int = 2000) -> str:
    """Escape Markdown, for a text that may quote a user's."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split())[:limit])


def _block_markdown(block: Block) -> str:
    match block:
        case str():
            return as_plain_text(block)
        case Bullets(items, title):
            return "\n\n".join([as_plain_text(title), "\n".join(f"- {as_plain_text(item)}" for item in items)]).strip()
        case Table() if block.rows:
            header, *rows = ([_cell_text(cell) for cell in row] for row in zip(*block.columns(), strict=True))
            return markdown_table(header, rows)
    return ""


def _cell_text(cell: object) -> str:
    if not isinstance(cell, Cell):
        return str(cell)
    return f"{cell.text} ({cell.below})" if cell.below else cell.text
