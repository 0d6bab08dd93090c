"""What is known of a study that is given for prediction, besides its pixels."""

from typing import NamedTuple

from glve_cedt.components.data.images.dicom_headers import Header
from glve_cedt.components.data.tables.attributes import projection_named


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
