"""What the listener remembers of recent studies, so that a late view, a correction or a rejection note can amend them.

It has each film at the size that the model reads, and no name, birth date, patient id or accession number.
"""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from PIL import Image

from glve_cedt.components.data.images.dicom_headers import Header
from glve_cedt.components.data.images.films import Film
from glve_cedt.components.data.study_facts import StudyFacts
from glve_cedt.components.serving.dicom.structured_report import ReportId
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic, remove, write_json

FORMAT_VERSION = 1
STUDY_FILE = "study.json"
DAY, HOUR = 86_400, 3_600  # seconds


@dataclass
class RecentStudy:
    patient: str = ""  # a keyed hash, as are the next two
    accession: str = ""
    revision: str = ""  # of the films that its last reading used. It is empty if no reading stands.
    used: list[str] = field(default_factory=list)  # those films' instance UIDs
    readings: int = 0
    films: list[Film] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)  # instance UIDs
    reports: list[ReportId] = field(default_factory=list)  # that were sent and still stand, the oldest first


class RecentStudies:
    def __init__(self, folder: Path, hashed: Callable[[str], str], days: float) -> None:
        self.folder, self.hashed, self.days = folder, hashed, days
        self._last_pruned = 0.0

    def load(self, study: str, newest: StudyFacts) -> RecentStudy | None:
        """Its films get the patient's id and the accession number back, if the `newest` object has the same."""
        path = self.folder / study / STUDY_FILE
        if not path.exists():
            return None
        stored = json.loads(path.read_bytes())
        if stored.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later release of glve-cedt. Upgrade it.")
        recent = RecentStudy(**stored)
        patient = newest.patient if self.hashed(newest.patient) == recent.patient else recent.patient
        accession = newest.accession if self.hashed(newest.accession) == recent.accession else ""
        recent.reports = [ReportId(*report) for report in stored["reports"]]
        recent.films = [
            Film(str(path.with_name(name)), Header(**header)._replace(patient=patient, accession=accession), arrived)
            for name, header, arrived in stored["films"]
        ]
        return recent

    def save(self, study: str, recent: RecentStudy, pictures: Mapping[str, Image.Image]) -> None:
        """`pictures` has each new film's reduced picture, by the path that it was read from."""
        folder, films = self.folder / study, []
        for film in recent.films:
            path = folder / Path(film.path).with_suffix(".png").name
            if not path.exists():
                with atomic(path) as partial:
                    pictures[film.path].save(partial, "PNG")
            header = film.header._replace(patient="", accession="", names=(), birth_date="")
            films.append((path.name, header._asdict(), film.arrived))
        write_json(folder / STUDY_FILE, {"format_version": FORMAT_VERSION, **asdict(recent), "films": films})
        for path in set(folder.glob("*.png")) - {folder / name for name, *_ in films}:
            path.unlink()

    def prune(self) -> None:
        now = time.time()
        if now - self._last_pruned > HOUR:
            self._last_pruned = now
            for study in list(self.folder.glob("*")):
                if now - study.stat().st_mtime > self.days * DAY:
                    remove(study)
