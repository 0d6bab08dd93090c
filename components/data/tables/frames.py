"""A pandas DataFrame in the place of a table's file."""

from dataclasses import dataclass
from typing import Any

from glve_cedt.components.data.tables.headers import ID, plain
from glve_cedt.components.data.tables.table_files import cell_text
from glve_cedt.infra.errors import InputError

OF_IMAGES = ("frontal", "lateral", "image", "images")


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
        titles = [str(title).strip() for title in frame.columns]
        for title, *column in zip(titles, *cells, strict=True):
            if plain(title) in OF_IMAGES and any(map(_is_image, column)):
                raise InputError(
                    f"{name}'s column {title} holds images. A table takes their paths; `read` takes an image."
                )
        return cls(name, titles, [list(map(_text, row)) for row in cells])


def _is_image(cell: object) -> bool:
    return isinstance(cell, bytes) or getattr(cell, "ndim", 0) > 1 or hasattr(cell, "getbands")


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple):
        return ";".join(map(str, cell))
    return "" if _is_image(cell) else cell_text(cell)
