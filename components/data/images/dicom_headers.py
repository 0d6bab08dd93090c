"""What a DICOM file's header says of its study, and which of a study's files are chest radiographs to be read.

`glve listen`, `glve predict` and `glve ingest dicom` all choose their films here.
"""

import hashlib
import os
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from glve_cedt.components.data.cells import age_in_years, id_key, iso_date, sex_named
from glve_cedt.components.data.images.views import (
    NO_USABLE_VIEW,
    is_other_view,
    names_chest,
    names_other_part,
    preference,
    projection_named,
    view_named,
)
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest

if TYPE_CHECKING:
    from pydicom import Dataset

RADIOGRAPHS = ("CR", "DX", "DR", "RG", "XR", "")  # modalities
CONVERTED = ("OT", "SC")  # modalities of any picture that was wrapped as DICOM
REPORTS = ("SR", "DOC")
FOR_PROCESSING_CLASS, SECONDARY_CAPTURE_CLASS = "1.2.840.10008.5.1.4.1.1.1.1.1", "1.2.840.10008.5.1.4.1.1.7"
NAMES = ("PatientName", "OtherPatientNames", "PatientBirthName")
OTHER_BODY_PART, OTHER_MODALITY, NO_ID = "other body part", "other modality", "no id"
SECONDARY_CAPTURE, REJECTION_NOTE = "secondary capture", "rejection note"
# The titles of a note that withdraws images: for their quality, for the patient's safety, or as another patient's.
REJECTIONS = ("113001", "113037", "113038")
SAMPLED_BYTES = 16_384


class Header(NamedTuple):
    """A header identifies the patient, so it is never stored whole."""

    skipped: str = ""  # the reason, for a file that is no chest radiograph
    detail: str = ""
    study: str = ""
    accession: str = ""
    patient: str = ""
    names: tuple[str, ...] = ()  # as they are written
    birth_date: str = ""
    order: str = ""  # the sort key among the study's images
    view: str = ""
    sex: str = ""
    age: float | None = None
    date: str = ""
    site: str = ""
    station: str = ""  # the scanner: its name or, without one, its make and model
    sop_class: str = ""
    series: str = ""
    instance: str = ""
    is_derived: bool = False  # a processed copy of an original
    corrected_at: str = ""  # when an archive last changed its attributes
    pixels: str = ""  # a hash of a part of the pixel data, which tells two films with one instance UID apart
    withdraws: tuple[str, ...] = ()  # the instance UIDs that a rejection note lists

    @property
    def skipped_if_named(self) -> str:
        """Like `skipped`, but a file that the user names needs no Study UID, and may be a converted picture."""
        is_converted = self.skipped == OTHER_MODALITY and self.detail in CONVERTED
        if self.skipped not in ("", NO_ID, SECONDARY_CAPTURE) and not is_converted:
            return self.skipped
        return NO_USABLE_VIEW if is_other_view(self.view) else ""


DAMAGED = Header("unreadable image", "Its header is damaged.")


def is_dicom(head: bytes) -> bool:
    """A file without the preamble starts with the prefix, or with an element of group 2 or 8."""
    return b"DICM" in (head[128:132], head[:4]) or head[:2] in (b"\x02\x00", b"\x08\x00")


def read_header(path: Path) -> Header | None:
    """Return None for a file that is not DICOM."""
    try:
        with path.open("rb") as file:
            if is_dicom(file.read(132)):
                return parse_header(file)
    except OSError:
        return DAMAGED
    return Header("unreadable image", "It is not DICOM.") if path.suffix.lower() == ".dcm" else None


def parse_header(file: BinaryIO) -> Header:
    import pydicom  # slow to import, and most data has no DICOM files

    file.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote header values
            header = header_of(pydicom.dcmread(file, stop_before_pixels=True, force=True))
    except Exception:  # pydicom fails in many ways
        return DAMAGED
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek((start + end) // 2)  # a film's first rows may be blank
    return header._replace(pixels=hashlib.sha256(file.read(SAMPLED_BYTES)).hexdigest()[:16] if end > start else "")


def header_of(dicom: "Dataset") -> Header:
    numbers = [_text(dicom, keyword).zfill(12) for keyword in ("SeriesNumber", "InstanceNumber")]
    taken = iso_date(_text(dicom, "StudyDate"))
    born = iso_date(_text(dicom, "PatientBirthDate"))
    withdraws = _withdrawn_by(dicom)
    skipped, detail = (REJECTION_NOTE, "") if withdraws else _skipped(dicom)
    changes = [_text(item, "AttributeModificationDateTime") for item in dicom.get("OriginalAttributesSequence") or ()]
    return Header(
        skipped,
        detail,
        study=_text(dicom, "StudyInstanceUID"),
        accession=_text(dicom, "AccessionNumber"),
        patient=_text(dicom, "PatientID"),
        names=tuple(filter(None, (_text(dicom, keyword) for keyword in NAMES))),
        birth_date=born,
        order=" ".join([*numbers, _text(dicom, "SOPInstanceUID")]),
        view=_text(dicom, "ViewPosition") or _meanings(dicom, "ViewCodeSequence"),
        sex=sex_named(_text(dicom, "PatientSex")),
        age=age_in_years(_text(dicom, "PatientAge")) or _years_between(born, taken),  # `000Y` often stands for no age
        date=taken,
        site=_text(dicom, "InstitutionName"),
        station=_text(dicom, "StationName")
        or f"{_text(dicom, 'Manufacturer')} {_text(dicom, 'ManufacturerModelName')}".strip(),
        sop_class=_text(dicom, "SOPClassUID"),
        series=_text(dicom, "SeriesInstanceUID"),
        instance=_text(dicom, "SOPInstanceUID"),
        is_derived=_is_derived(dicom),
        corrected_at=max([_text(dicom, "InstanceCoercionDateTime"), *changes]),
        withdraws=withdraws,
    )


def of_different_patients(headers: Iterable[Header | None]) -> bool:
    """Whether the files have different patient ids or, if any lacks an id, different names."""
    known = [header for header in headers if header]
    if len({id_key(header.patient) for header in known if header.patient}) > 1:
        return True
    names = {frozenset(re.findall(r"\w+", header.names[0].casefold())) for header in known if header.names}
    return not all(header.patient for header in known) and len(names - {frozenset()}) > 1


def _text(dicom: "Dataset", keyword: str) -> str:
    return str(dicom.get(keyword) or "").strip()


def _meanings(dicom: "Dataset", sequence: str) -> str:
    return " ".join(str(code.get("CodeMeaning") or "") for code in dicom.get(sequence) or ())


def _is_derived(dicom: "Dataset") -> bool:
    return "DERIVED" in _text(dicom, "ImageType").upper()


def _withdrawn_by(dicom: "Dataset") -> tuple[str, ...]:
    if not any(_text(title, "CodeValue") in REJECTIONS for title in dicom.get("ConceptNameCodeSequence") or ()):
        return ()
    listed = {str(element.value) for element in dicom.iterall() if element.keyword == "ReferencedSOPInstanceUID"}
    return tuple(sorted(listed))


def _skipped(dicom: "Dataset") -> tuple[str, str]:
    """The reason to skip the file, and its detail. Both are empty for a chest radiograph."""
    modality = _text(dicom, "Modality").upper()
    image_type = _text(dicom, "ImageType").upper()
    is_raw = _text(dicom, "PresentationIntentType").upper() == "FOR PROCESSING"
    if modality in REPORTS or "EncapsulatedDocument" in dicom or "DOSE" in image_type:
        return "DICOM report", modality
    if re.search("LOCALIZER|SCOUT|TOPOGRAM", image_type + _text(dicom, "SeriesDescription").upper()):
        return "scout", modality
    if modality not in (*RADIOGRAPHS, *CONVERTED):
        return OTHER_MODALITY, modality
    is_overlay = _is_derived(dicom) and _text(dicom, "PhotometricInterpretation").startswith(("RGB", "YBR", "PALETTE"))
    if "Rows" not in dicom or "SCREEN" in image_type or is_overlay:
        return "not a radiograph", modality
    if is_raw or dicom.get("SOPClassUID") == FOR_PROCESSING_CLASS:
        return "raw image", "It is for processing, and has no tone curve."
    if _is_of_another_part(dicom):
        return OTHER_BODY_PART, _text(dicom, "BodyPartExamined").upper()
    if modality in CONVERTED:
        return OTHER_MODALITY, modality
    if f"{_text(dicom, 'SOPClassUID')}.".startswith(f"{SECONDARY_CAPTURE_CLASS}."):  # or a subclass
        return SECONDARY_CAPTURE, modality
    return ("", "") if _text(dicom, "StudyInstanceUID") else (NO_ID, "It has no Study Instance UID.")


def _is_of_another_part(dicom: "Dataset") -> bool:
    """Judge by BodyPartExamined or, if that names no part, by the first description that does."""
    part = _text(dicom, "BodyPartExamined").upper()
    if part and part not in ("PORT", "PORTABLE"):
        return not names_chest(part)
    descriptions = (
        _meanings(dicom, "AnatomicRegionSequence"),
        _text(dicom, "SeriesDescription"),
        _text(dicom, "StudyDescription"),
    )
    return names_other_part(next((text for text in descriptions if names_chest(text) or names_other_part(text)), ""))


def _years_between(birth: str, taken: str) -> float | None:
    """The age in whole years, or whole months for an infant. A more exact age would give the date of birth away."""
    if len(birth) < len("YYYY-MM-DD") or len(taken) < len("YYYY-MM-DD"):
        return None
    born, day = date.fromisoformat(birth), date.fromisoformat(taken)
    months = (day.year - born.year) * 12 + day.month - born.month
    if day.day < born.day:
        months -= 1
    return age_in_years(f"{months // 12}Y" if months >= 12 else f"{months}M")


MAX_FILMS = 12  # of a study. More are not opened.
WITHDRAWN = "withdrawn"


class Withdrawn(InputError):
    """No film of a study is left, after its rejection notes."""


class DifferentPatients(InputError):
    pass


class Film(NamedTuple):
    path: str
    header: Header
    arrived: float = 0.0  # where the order of arrival is known


class Selection(NamedTuple):
    films: list[Film]  # the preferred first
    left_out: list[tuple[Film, str]]  # each with its reason. Copies of the films are not among them.

    @property
    def error(self) -> InputError | None:
        """What keeps the study from being read."""
        if of_different_patients(film.header for film in self.films):
            return DifferentPatients("Its files name different patients. Export it again.")
        if self.films:
            return None
        reasons = {reason for _, reason in self.left_out}
        if WITHDRAWN in reasons:
            return Withdrawn("A rejection note has withdrawn its films.")
        if NO_USABLE_VIEW in reasons:
            return InputError("It has neither a frontal nor a lateral view.")
        causes = {f"{reason}: {film.header.detail}".rstrip(":. ") for film, reason in self.left_out}
        return InputError(f"None of its files is a readable chest radiograph ({'; '.join(sorted(causes))}).")


def select_films(files: Sequence[Film], input_check: bool = True, withdrawn: Collection[str] = ()) -> Selection:
    """`withdrawn` has the instance UIDs of rejection notes that are not among the files."""
    withdrawn = {*withdrawn, *(instance for file in files for instance in file.header.withdraws)}
    allowed = ("", NO_ID) if input_check else ("", NO_ID, OTHER_BODY_PART)
    left_out = [(file, file.header.skipped) for file in files if file.header.skipped not in allowed]
    films = []
    for film in _latest_copies([file for file in files if file.header.skipped in allowed]):
        if film.header.instance in withdrawn:
            left_out.append((film, WITHDRAWN))
        elif is_other_view(film.header.view):
            left_out.append((film, NO_USABLE_VIEW))
        else:
            films.append(film)
    films.sort(key=lambda film: (film.header.is_derived, preference(film.header.view), film.header.order))
    return Selection(films[:MAX_FILMS], left_out)


def are_laterals(films: Iterable[Film]) -> bool:
    return all(view_named(film.header.view) == "lateral" for film in films)


def revision_of(films: Iterable[Film]) -> str:
    """A hash that changes when a film is added, withdrawn or corrected. Hash it with the key before storing it."""
    fields = ("instance", "pixels", "view", "patient", "accession", "date", "sex", "age")
    return digest([tuple(getattr(film.header, name) for name in fields) for film in films])


def _latest_copies(films: Sequence[Film]) -> list[Film]:
    """One copy of each film. If a later copy has another patient, the earlier patient's other films go too."""
    kept: list[Film] = []
    corrected_from = set()
    for film in sorted(films, key=lambda film: (_recency(film), film.path), reverse=True):
        patient = id_key(film.header.patient)
        later = next((other for other in kept if _are_copies(film.header, other.header)), None)
        if later and id_key(later.header.patient) == patient:
            continue
        if later and _recency(later) > _recency(film):
            corrected_from.add(patient)
        kept.append(film)
    latest_patient = id_key(kept[0].header.patient) if kept else ""
    return [film for film in kept if id_key(film.header.patient) not in corrected_from - {latest_patient}]


def _recency(film: Film) -> tuple[str, float]:
    return film.header.corrected_at, film.arrived


def _are_copies(one: Header, other: Header) -> bool:
    """Some machines give both views of a study one instance UID, so the UID alone doesn't tell."""
    if one.instance != other.instance:
        return False
    if one.pixels and one.pixels == other.pixels:
        return True
    view = view_named(one.view)
    return bool(one.instance and view and view == view_named(other.view))


class StudyFacts(NamedTuple):
    """From a DICOM header or a table. The first three identify a patient."""

    uid: str = ""
    accession: str = ""
    patient: str = ""
    date: str = ""
    station: str = ""
    sex: str = ""
    projection: str = ""
    age: float | None = None  # in years

    @classmethod
    def of(cls, header: Header | None) -> "StudyFacts":
        if not header:
            return cls()
        identity = header.study, header.accession, header.patient
        return cls(*identity, header.date, header.station, header.sex, projection_named(header.view), header.age)

    def or_else(self, other: "StudyFacts") -> "StudyFacts":
        """With the other's values where these are unknown."""
        return StudyFacts._make(theirs if own in ("", None) else own for own, theirs in zip(self, other, strict=True))
