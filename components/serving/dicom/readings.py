"""Reading the studies that are complete in the inbox: for the first time, or again because their films have changed."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from PIL import Image
from pydicom import Dataset

from glve_cedt.components.data.images.films import DifferentPatients, Film, Withdrawn, revision_of, select_films
from glve_cedt.components.data.images.loading import load_radiograph, to_square
from glve_cedt.components.data.images.views import view_named
from glve_cedt.components.data.parallel import map_in_threads
from glve_cedt.components.data.study_facts import StudyFacts
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.study_images import GivenImage, PreparedStudy
from glve_cedt.components.monitoring.log import LogEntry, PredictionLog, messages_of, version_of
from glve_cedt.components.monitoring.notes import Drops
from glve_cedt.components.serving.dicom.outbox import Outbox
from glve_cedt.components.serving.dicom.recent import RecentStudies, RecentStudy
from glve_cedt.components.serving.dicom.structured_report import (
    ReportId,
    patient_and_study,
    rejection_note,
    structured_report,
)
from glve_cedt.infra.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class Reading:
    name: str  # the keyed hash of the study's UID
    arrivals: list[Film]  # its new films and rejection notes
    earlier: RecentStudy
    films: list[Film] = field(default_factory=list)  # the earlier and the new ones that may be read
    pictures: dict[str, Image.Image] = field(default_factory=dict)  # of those, reduced, by path
    result: Prediction | InputError = field(default_factory=InputError)

    @property
    def withdrawn(self) -> list[str]:
        return sorted({*self.earlier.withdrawn, *(uid for film in self.arrivals for uid in film.header.withdraws)})

    @property
    def used(self) -> list[Film]:
        return [self.films[view.position] for view in self.result.views] if isinstance(self.result, Prediction) else []

    @property
    def facts(self) -> StudyFacts:
        facts = reduce(StudyFacts.or_else, (StudyFacts.of(film.header) for film in (*self.used, *self.arrivals[::-1])))
        if isinstance(self.result, DifferentPatients):
            return StudyFacts(facts.uid, date=facts.date, station=facts.station)
        return facts._replace(patient="") if facts.patient == self.earlier.patient else facts  # that is only a hash


@dataclass(frozen=True)
class Readings:
    into: PredictionLog
    recent: RecentStudies
    outbox: Outbox
    drops: Drops
    sends: bool

    def finish(self, predictor: Predictor, studies: Mapping[str, list[Film]]) -> Counter[str]:
        """Returns the number of studies by their outcome. Doing it again after a kill logs and sends nothing twice."""
        is_logged = self.into.lookup(None)
        readings = list(filter(None, (self._begin(name, arrivals, is_logged) for name, arrivals in studies.items())))
        _read(predictor, readings)
        spoilt = [reading for reading in readings if _is_spoilt(reading)]
        for reading in spoilt:
            self._keep_earlier_films(reading)
        _read(predictor, spoilt)
        changed = [reading for reading in readings if self._is_changed(reading)]
        updated = {reading.name: self._updated(predictor, reading) for reading in changed}
        self.into.add(predictor, list(map(_log_entry, changed)))
        for reading in readings:
            recent = updated.get(reading.name, reading.earlier)
            films = reading.films if reading.used else []
            self.recent.save(reading.name, replace(recent, films=films, withdrawn=reading.withdrawn), reading.pictures)
        for name in studies:
            self.outbox.release(name)
        return +Counter({"logged": len(changed), "left as they were": len(studies) - len(changed)})

    def _begin(self, name: str, arrivals: list[Film], is_logged: Callable[[str], bool]) -> Reading | None:
        newest = StudyFacts.of(arrivals[-1].header)
        earlier = self.recent.load(name, newest)
        if not earlier and is_logged(newest.uid):
            log.warning("Study %s was logged elsewhere or too long ago, so what has come for it is dropped.", name)
            self.drops.count("repeated or late study")
            return None
        if not earlier:
            earlier = RecentStudy()
            self.recent.save(name, earlier, {})  # or, after a kill, it would seem to have been logged elsewhere
        return Reading(name, arrivals, earlier)

    def _keep_earlier_films(self, reading: Reading) -> None:
        if isinstance(reading.result, DifferentPatients):
            log.warning(
                "Study %s was read, and another patient's film has come with its UID. It is dropped.", reading.name
            )
            self.drops.count("another patient's film under a logged study's UID")
        else:
            log.warning("Study %s keeps its earlier films, since the new ones fail: %s", reading.name, reading.result)
            self.drops.count("unreadable late film")
        reading.arrivals = [film for film in reading.arrivals if film.header.withdraws]

    def _is_changed(self, reading: Reading) -> bool:
        if not reading.arrivals:
            return False
        if not reading.earlier.revision and not reading.films and reading.withdrawn:
            self.drops.count("withdrawn before it was read")
            return False
        if reading.used and self.into.hashed(revision_of(reading.used)) == reading.earlier.revision:
            self.drops.count("repeated or late study")
            return False
        return True

    def _updated(self, predictor: Predictor, reading: Reading) -> RecentStudy:
        """What is remembered after this reading. It also holds the documents for the PACS."""
        earlier, facts = reading.earlier, reading.facts
        recent = RecentStudy(
            patient=self.into.hashed(facts.patient) or earlier.patient,
            accession=self.into.hashed(facts.accession) or earlier.accession,
            revision=self.into.hashed(revision_of(reading.used)) if reading.used else "",
            used=[film.header.instance for film in reading.used],
            readings=earlier.readings + 1,
        )
        is_void = not reading.used or recent.patient != earlier.patient or set(earlier.used) & set(reading.withdrawn)
        void, recent.reports = (earlier.reports, []) if is_void else ([], list(earlier.reports))
        for message in messages_of(reading.result):
            log.warning("Study %s%s: %s", reading.name, "" if reading.used else " gets no report", message)
        for report in void:
            self.outbox.cancel(reading.name, report.instance)
        documents = self._documents(predictor, reading, void) if self.sends else []
        self.outbox.hold(reading.name, documents)
        if documents and reading.used:
            recent.reports.append(ReportId(documents[-1].SeriesInstanceUID, documents[-1].SOPInstanceUID))
        return recent

    def _documents(self, predictor: Predictor, reading: Reading, void: Sequence[ReportId]) -> list[Dataset]:
        """A rejection note for the reports that are void, and then the new report."""
        if not (void or reading.used):
            return []
        source = next(film for film in (*reading.used, *reading.arrivals[::-1]) if film in reading.arrivals)
        subject, faulty = patient_and_study(source.path)
        if faulty:
            log.warning("Study %s has no valid %s, so its report leaves that empty.", reading.name, " or ".join(faulty))
        documents = [rejection_note(subject, void)] if void else []
        if isinstance(reading.result, Prediction):
            films, earlier = [film.header for film in reading.used], reading.earlier
            model = version_of(predictor), predictor.synthetic
            documents.append(
                structured_report(reading.result, subject, films, *model, earlier.readings, earlier.reports)
            )
        return documents


def _read(predictor: Predictor, readings: Sequence[Reading]) -> None:
    prepared = list(map_in_threads(partial(_prepare, predictor), readings, None))
    for reading, result in zip(readings, predictor.read_decoded(prepared, with_crops=False), strict=True):
        reading.result = result


def _prepare(predictor: Predictor, reading: Reading) -> PreparedStudy | InputError:
    selection = select_films([*reading.earlier.films, *reading.arrivals], withdrawn=reading.earlier.withdrawn)
    reading.films = selection.films
    if error := selection.error:
        return error
    try:
        radiographs = []
        for number, (path, header, _) in enumerate(reading.films, start=1):
            radiograph = load_radiograph(path, f"Image {number}")
            radiographs.append(replace(radiograph, header=header, view=radiograph.view or view_named(header.view)))
            reading.pictures[path] = Image.fromarray(to_square(radiograph.image, max(predictor.model.image_sides)))
        return predictor.decoder(list(map(GivenImage, radiographs)))
    except InputError as error:
        return error.with_traceback(None)  # which holds the decoded images


def _is_spoilt(reading: Reading) -> bool:
    """Whether new films keep a study from being read that was read before."""
    is_failure = isinstance(reading.result, InputError) and not isinstance(reading.result, Withdrawn)
    return is_failure and bool(reading.earlier.revision) and any(film in reading.arrivals for film in reading.films)


def _log_entry(reading: Reading) -> LogEntry:
    facts = reading.facts
    return LogEntry(
        facts.uid, facts.uid, facts, reading.result, messages_of(reading.result), revision_of(reading.films)
    )
