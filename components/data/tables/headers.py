"""The names under which users' tables hold each kind of column. Every command takes them all."""

import re

ID = ("id", "study id", "study", "uid", "accession", "accession number", "accession no", "dicom id", "image id")
PATIENT = ("patient", "patient id", "subject id", "subject", "mrn")
REPORT = ("report", "findings", "report text", "text", "caption", "reports")
IMPRESSION = ("impression", "impressions", "conclusion")
INDICATION = ("indication", "clinical history", "history", "reason for exam")
ACCESSION = ("accession", "accession number", "accession no", "accession id", "acc", "acc no", "acc num")
SEX = ("sex", "gender", "patient sex", "patient gender")
AGE = ("age", "patient age", "age years")
DATE = ("date", "study date", "exam date", "date of exam")
SITE = ("site", "hospital", "institution", "institution name")
NAME = ("patient name", "name", "full name")
GIVEN_NAME = ("first name", "given name", "forename", "patient first name")
FAMILY_NAME = ("last name", "family name", "surname", "patient last name")
BIRTH_DATE = ("birth date", "date of birth", "dob", "patient birth date")
BODY_PART = ("body part", "body part examined")
SPLIT = ("split", "set", "subset")
VIEW = ("view", "view position", "projection", "frontal/lateral")
IMAGES = ("images", "image paths", "image path", "image", "paths", "path", "image 1", "image file")
ENDINGS = ("", " path", " image", " file")
FRONTAL = tuple(view + ending for view in ("frontal", "front", "pa", "ap") for ending in ENDINGS)
LATERAL = tuple(view + ending for view in ("lateral", "lat") for ending in ENDINGS)
# One file may hold both predictions and references, each in a column that is named for it.
PREDICTION = ("prediction", "predicted", "generated", "predicted report", "generated report", "hypothesis", "pred")
REFERENCE = ("reference", "reference report", "ground truth", "gt", "target")


def plain(title: str) -> str:
    """Letter case, spaces and punctuation in a header don't count."""
    return re.sub(r"[\W_]+", "", title).casefold()
