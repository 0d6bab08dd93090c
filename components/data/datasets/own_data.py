"""Any column of a user's table, by study. No manifest stores these, since a column may hold anything."""

from collections.abc import Collection, Sequence
from pathlib import Path

from glve_cedt.components.data import table_io as headers
from glve_cedt.components.data.cells import id_key
from glve_cedt.components.data.datasets import dicom, studies
from glve_cedt.components.data.datasets.listing import open_source
from glve_cedt.components.data.datasets.own_table import IDENTITY, own_columns
from glve_cedt.components.data.records import WITH_OWN_TABLE, DataSource
from glve_cedt.components.data.splits import STUDY_HEADERS
from glve_cedt.components.data.table_io import read_table
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

Cells = dict[str, dict[str, str]]  # by column and study


def other_columns(table: str, workspace: Workspace) -> list[str]:
    """A table's headers, except any that identify a study or a patient, since the groups' names are logged."""
    identifying = {"patient": headers.PATIENT_HEADERS, **IDENTITY}
    columns = read_table(local_copy(table, workspace), {"id": STUDY_HEADERS, **identifying}, identifying).ignored
    return [title for title in columns if headers.plain(title) not in map(headers.plain, STUDY_HEADERS)]


def read_columns(
    source: DataSource, names: Sequence[str], table: str | None, ids: Collection[str], workspace: Workspace
) -> Cells:
    """Read any of the columns `names` for the studies `ids`, from `table` or else from the source's own table."""
    if table:
        columns = _cells(local_copy(table, workspace), STUDY_HEADERS, names)
        return {name: _respelt(cells, ids) for name, cells in columns.items()}
    if source.kind not in WITH_OWN_TABLE:
        return {}
    if source.kind == "studies":
        return _cells(studies.table_and_folder(source, workspace)[0], own_columns(source, studies.KEYS)["id"], names)
    files = open_source(source.address, workspace)
    columns = _cells(dicom.report_table(source, files, workspace), own_columns(source, dicom.KEYS)["accession"], names)
    by_accession = dicom.studies_by_accession(files) if columns else {}
    return {
        name: {id: cell for number, cell in cells.items() for id in by_accession.get(id_key(number), ())}
        for name, cells in columns.items()
    }


def _respelt(cells: dict[str, str], ids: Collection[str]) -> dict[str, str]:
    """Key the cells by the studies' ids. The table's `007` is study `7`, unless some study is called `007`."""
    loose = {id_key(id): cell for id, cell in cells.items() if id not in ids}
    by_study = {id: cells.get(id) or loose.get(id_key(id)) for id in ids}
    return {id: cell for id, cell in by_study.items() if cell}


def _cells(path: Path, id_headers: Sequence[str], names: Sequence[str]) -> Cells:
    wanted = {f"by {name}": [name] for name in names}
    table = read_table(path, {"id": id_headers, **wanted}, wanted)
    columns: Cells = {name: {} for name in names if f"by {name}" in table.used}
    for row in table:
        for name, cells in columns.items():
            cell = row[f"by {name}"]
            if cell and cells.setdefault(row["id"], cell).casefold() != cell.casefold():
                raise InputError(f"{path}, line {row.line} gives its study more than one {name}. Keep one.")
    return columns
