"""Accounts and tables as Markdown, for model cards and the summaries in MLflow and Prefect."""

import re
from collections.abc import Iterable, Sequence

from glve_cedt.components.reporting.account import Account, Block, Bullets, Cell, Table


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
