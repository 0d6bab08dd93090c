"""Accounts and tables as plain text."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from glve_cedt.components.reporting.account import Account, Block, Bullets, Cell, Folded, Table

WIDTH = 100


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
        case Folded(title, blocks, is_open=True):
            return f"{wrap(title)}\n{blocks_text(blocks)}"
    return ""


def _table_text(shown: Table) -> str:
    """The first column and words are aligned left, and figures right. What stands below them takes a second line."""
    lines = []
    for row in zip(*shown.columns(), strict=True):
        cells = [cell if isinstance(cell, Cell) else Cell(str(cell), "") for cell in row]
        lines += [line for line in zip(*cells, strict=True) if any(line)]
    padded = []
    for index, column in enumerate(zip(*lines, strict=True)):
        width, is_left = max(map(len, column)), index == 0 or shown.look == "words"
        padded.append([cell.ljust(width) if is_left else cell.rjust(width) for cell in column])
    return "\n".join("   ".join(line).rstrip() for line in zip(*padded, strict=True))
