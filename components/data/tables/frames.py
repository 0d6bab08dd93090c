"""A pandas DataFrame in the place of a table's file."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from glve_cedt.components.data.tables.headers import ID, plain
from glve_cedt.components.data.tables.table_files import cell_text


def is_frame(value: object) -> bool:
    """It is told without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


@dataclass(frozen=True)
class FrameTable:
    """Its cells as text, as a file would have them. Messages call it by its name, and count its rows from 1."""

    name: str
    titles: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def of(cls, frame: Any, name: str) -> "FrameTable":
        """Where no column has ids, the index has them."""
        if not set(map(plain, map(str, frame.columns))) & set(map(plain, ID)):
            frame = frame.assign(id=frame.index.to_flat_index())
        cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
        return cls(name, [str(title).strip() for title in frame.columns], [list(map(_text, row)) for row in cells])


def _text(cell: object) -> str:
    """An image's bytes or pixels are named, so that a message can say what stood in a path's place."""
    if isinstance(cell, list | tuple) and all(isinstance(item, str | PathLike) for item in cell):
        return ";".join(map(str, cell))
    is_image = isinstance(cell, bytes) or getattr(cell, "ndim", 0) > 0 or hasattr(cell, "getbands")
    return f"<{type(cell).__name__}, where a table takes a path>" if is_image else cell_text(cell)
