"""Any column of a user's table, by study. No manifest stores these, since a column may hold anything."""

from collections.abc import Sequence
from pathlib import Path

from glve_cedt.components.data.data_source import WITH_OWN_TABLE, DataSource
from glve_cedt.components.data.datasets import dicom, studies
from glve_cedt.components.data.sources.listing import open_source
from glve_cedt.components.data.sources.own_table import own_columns
from glve_cedt.components.data.sources.tables import read_table
from glve_cedt.components.data.splits import ID_HEADERS
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

Cells = dict[str, dict[str, str]]  # by column and study


def read_columns(source: DataSource, names: Sequence[str], table: str | None, workspace: Workspace) -> Cells:
    """Those of `names` that `table` has or, without one, the source's own table."""
    if table:
        return _cells(local_copy(table, workspace), ID_HEADERS, names)
    if source.kind not in WITH_OWN_TABLE:
        return {}
    if source.kind == "studies":
        return _cells(studies.table_and_folder(source, workspace)[0], own_columns(source, studies.KEYS)["id"], names)
    files = open_source(source.address, workspace)
    columns = _cells(dicom.report_table(source, files, workspace), own_columns(source, dicom.KEYS)["accession"], names)
    ids = dicom.studies_by_accession(files) if columns else {}
    return {
        name: {id: cell for number, cell in cells.items() for id in ids.get(dicom.accession_key(number), ())}
        for name, cells in columns.items()
    }


def _cells(path: Path, id_headers: Sequence[str], names: Sequence[str]) -> Cells:
    wanted = {f"by {name}": [name] for name in names}
    table = read_table(path, {"id": id_headers, **wanted}, wanted)
    columns: Cells = {name: {} for name in names if f"by {name}" in table.used}
    for row in table:
        for name, cells in columns.items():
            if (cell := row[f"by {name}"]) and cells.setdefault(row["id"], cell).casefold() != cell.casefold():
                raise InputError(f"{path} gives {row['id']} more than one {name}. Keep one.")
    return columns
