"""The tables of public data sets. A fault in one is mended by fetching it again, not by editing it."""

from collections.abc import Collection, Mapping
from pathlib import Path

from glve_cedt.components.data.labels import as_labels
from glve_cedt.components.data.records import Labels
from glve_cedt.components.data.sources.label_cells import label_columns, state_named
from glve_cedt.components.data.sources.tables import Columns, MissingColumn, Table, read_table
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


def chexpert_labels(cells: Mapping[str, str], path: Path) -> Labels:
    """From a row with CheXpert's 14 columns, where an empty one is a finding that the report doesn't mention."""
    try:
        return as_labels({name: state_named(cells.get(name, "")) for name in FINDINGS})
    except KeyError as error:
        raise InputError(f"{path} has the label {error}, where 1, 0, -1 or nothing belongs. Fetch it again.") from None
