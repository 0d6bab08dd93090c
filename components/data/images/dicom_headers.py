"""What a DICOM file's header says of its study, and whether the file is a chest radiograph at all."""

import re
import warnings
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom import Dataset

from glve_cedt.components.data.attributes import age_in_years, iso_date, sex_named
from glve_cedt.components.data.images.loading import is_dicom

RADIOGRAPHS = ("CR", "DX", "DR", "RG", "XR", "")  # modalities
REPORTS = ("SR", "DOC")
OTHER_BODY_PART, NO_ID = "other body part", "no id"
CHEST = re.compile("CHEST|THORA(?!CIC ?SPINE)|TORAX|LUNG|HEART|PULM|CXR|PORT")


class Header(NamedTuple):
    """It identifies the patient, so it is never stored."""

    skipped: str = ""  # the reason, for a file that is no chest radiograph
    detail: str = ""
    study: str = ""
    accession: str = ""
    patient: str = ""
    name: tuple[str, ...] = ()  # family name, then given name
    order: str = ""  # among the study's images
    view: str = ""
    sex: str = ""
    age: float | None = None
    date: str = ""
    site: str = ""


def read_header(path: Path) -> Header | None:
    """None for a file that is not DICOM."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # they quote the header's values
            if not is_dicom(file.read(132)):
                return Header("unreadable image", "It is not DICOM.") if path.suffix.lower() == ".dcm" else None
            file.seek(0)
            return _header(pydicom.dcmread(file, stop_before_pixels=True, force=True))
    except Exception:  # pydicom fails in many ways
        return Header("unreadable image", "Its header is damaged.")


def _header(dicom: Dataset) -> Header:
    def text(keyword: str) -> str:
        return str(dicom.get(keyword) or "").strip()

    if skipped := _skipped(dicom, text):
        return Header(*skipped, study=text("StudyInstanceUID"))
    codes = [str(code.get("CodeMeaning") or "") for code in dicom.get("ViewCodeSequence") or ()]
    unprocessed = text("PresentationIntentType") == "FOR PROCESSING"
    numbers = (text(keyword).zfill(12) for keyword in ("SeriesNumber", "InstanceNumber"))
    taken, age = iso_date(text("StudyDate")), age_in_years(text("PatientAge"))
    return Header(
        study=text("StudyInstanceUID"),
        accession=text("AccessionNumber"),
        patient=text("PatientID"),
        name=tuple(filter(None, text("PatientName").split("^")[:2])),
        order=" ".join([str(unprocessed), *numbers, text("SOPInstanceUID")]),
        view=text("ViewPosition") or " ".join(codes),
        sex=sex_named(text("PatientSex")),
        age=age or _years_between(iso_date(text("PatientBirthDate")), taken),  # `000Y` often stands for no age
        date=taken,
        site=text("InstitutionName"),
    )


def _skipped(dicom: Dataset, text: Callable[[str], str]) -> tuple[str, str] | None:
    modality, kind, part = (text(keyword).upper() for keyword in ("Modality", "ImageType", "BodyPartExamined"))
    if modality in REPORTS or "EncapsulatedDocument" in dicom or "DOSE" in kind:
        return "DICOM report", modality
    if re.search("LOCALIZER|SCOUT|TOPOGRAM", kind + text("SeriesDescription").upper()):
        return "scout", modality
    if modality not in RADIOGRAPHS:
        return "other modality", modality
    if "Rows" not in dicom or "SCREEN" in kind:
        return "not a radiograph", modality
    if part and not CHEST.search(part):
        return OTHER_BODY_PART, part
    return None if text("StudyInstanceUID") else (NO_ID, "It has no Study Instance UID.")


def _years_between(birth: str, taken: str) -> float | None:
    """Whole years but for an infant, since a more exact age would give the date of birth away."""
    if len(birth) < len("YYYY-MM-DD") or len(taken) < len("YYYY-MM-DD"):
        return None
    born, day = date.fromisoformat(birth), date.fromisoformat(taken)
    months = (day.year - born.year) * 12 + day.month - born.month - (day.day < born.day)
    return age_in_years(f"{months // 12}Y" if months >= 12 else f"{months}M")
