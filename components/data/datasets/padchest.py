"""PadChest, for its labels. Its reports are stemmed Spanish with words removed, so they are not read."""

from collections.abc import Callable

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets.padchest_labels import padchest_labels
from glve_cedt.components.data.ingestion.listing import open_source
from glve_cedt.components.data.ingestion.parsed import ImageRow, ParsedSource
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.splits import hash_split
from glve_cedt.components.data.tables.attributes import age_in_years, iso_date, sex_named
from glve_cedt.components.data.tables.published_tables import read_published
from glve_cedt.components.data.tables.table import Row
from glve_cedt.infra.storage.workspace import Workspace

HOME = "https://bimcv.cipf.es/bimcv-projects/padchest/"
TABLE = "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv.gz"
COLUMNS = {
    "image": ("ImageID",),
    "id": ("StudyID",),
    "patient": ("PatientID",),
    "view": ("Projection",),
    "labels": ("Labels",),
}
ATTRIBUTES = {"date": ("StudyDate_DICOM",), "birth": ("PatientBirth",), "sex": ("PatientSex_DICOM",)}


def read(given: DataSource, workspace: Workspace) -> ParsedSource:
    source = open_source(given.address, workspace)
    table = source.required(r"padchest_chest_x_ray_images_labels[\w.]*?", f"{TABLE}. Fetch it from {HOME}.")
    find = source.image_finder(1, f"Fetch any of the numbered zip files from {HOME}.")
    parsed = ParsedSource(synthetic=source.synthetic)
    parsed.add_image_rows(
        _image_row(row, find) for row in read_published(table, COLUMNS | ATTRIBUTES, ATTRIBUTES, HOME)
    )
    for entry in parsed.entries:
        if not entry.study.labels:
            parsed.exclude(entry.study.id, "no labels")
    parsed.entries = [entry for entry in parsed.entries if entry.study.labels]
    return parsed


def _image_row(row: Row, find: Callable[[str], str]) -> ImageRow:
    date, birth = iso_date(row["date"]), row["birth"][:4]
    study = Study(
        row["id"],
        row["patient"],
        hash_split(row["patient"]),
        labels=padchest_labels(row["labels"]),
        sex=sex_named(row["sex"]),
        age=age_in_years(str(int(date[:4]) - int(birth))) if date and birth.isdecimal() else None,
        date=date,
    )
    return ImageRow(study, row["image"], row["view"], find(row["image"]))
