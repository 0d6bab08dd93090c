"""The tables of public data sets. A fault in one is mended by fetching it again, not by editing it."""

from collections.abc import Collection, Mapping
from pathlib import Path

from glve_cedt.components.data.labels import UNMENTIONED, as_labels
from glve_cedt.components.data.records import Labels
from glve_cedt.components.data.tables.label_cells import label_columns, state_named
from glve_cedt.components.data.tables.table import Columns, MissingColumn, Table, read_table
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.infra.errors import InputError


def chexpert_columns() -> Columns:
    return {name: label_columns()[name] for name in FINDINGS}


def read_published(path: Path, columns: Columns, optional: Collection[str], home: str) -> Table:
    try:
        return read_table(path, columns, optional)
    except MissingColumn as error:
        title = (columns[error.name] or [error.name])[0]
        raise InputError(f"{path} has no column {title}. Fetch the table again from {home}.") from None


def chexpert_labels(cells: Mapping[str, str], path: Path, columns: Collection[str] = FINDINGS) -> Labels:
    """Parse a row with CheXpert's 14 columns. A blank is a finding that the labelled text doesn't mention."""
    try:
        return as_labels({name: state_named(cells.get(name, "")) or UNMENTIONED for name in columns})
    except KeyError:
        raise InputError(f"{path} has a label that is not 1, 0, -1 or empty. Fetch it again.") from None
