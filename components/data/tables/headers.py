"""The headers of the columns that several kinds of table have. Every command takes them all."""

import re

ID = ("id", "study id", "study", "uid", "accession", "accession number", "accession no", "dicom id", "image id")
PATIENT = (
    *("patient", "patient id", "subject id", "subject"),
    *("mrn", "patient mrn", "pat mrn", "pat mrn id", "medical record number", "patient number"),
)
REPORT = ("report", "findings", "report text", "text", "caption", "reports", "narrative")
IMPRESSION = ("impression", "impressions", "conclusion")
ACCESSION = ("accession", "accession number", "accession no", "accession id", "acc", "acc no", "acc num")
SEX = ("sex", "gender", "patient sex", "patient gender")
AGE = ("age", "patient age", "age years")
DATE = ("date", "study date", "exam date", "date of exam")
STATION = ("station", "station name", "scanner")
SPLIT = ("split", "set", "subset")
VIEW = ("view", "view position", "projection", "frontal/lateral")
# One file may hold both predictions and references, each in a column that is named for it.
PREDICTION = ("prediction", "predicted", "generated", "predicted report", "generated report", "hypothesis", "pred")
REFERENCE = ("reference", "reference report", "ground truth", "gt", "target")


def plain(title: str) -> str:
    """Letter case, spaces and punctuation in a header don't count."""
    return re.sub(r"[\W_]+", "", title).casefold()
