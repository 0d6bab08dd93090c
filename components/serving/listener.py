"""`glve listen`: each complete study of the inbox is read, logged, reported if that is wanted, and then deleted.

Recent studies are remembered, so that a late view, a correction or a rejection note can amend them. That memory has
each film at the size that the model reads, and no name, birth date, patient id or accession number.
"""

import json
import logging
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial, reduce
from pathlib import Path

from PIL import Image
from pydicom import Dataset

from glve_cedt.components.data.images.dicom_headers import (
    DifferentPatients,
    Film,
    Header,
    StudyFacts,
    Withdrawn,
    revision_of,
    select_films,
)
from glve_cedt.components.data.images.loading import load_radiograph, to_square
from glve_cedt.components.data.images.views import view_named
from glve_cedt.components.data.parallel import map_in_threads
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.study_images import GivenImage, PreparedStudy
from glve_cedt.components.monitoring.log import Drops, LogEntry, PredictionLog, messages_of, version_of
from glve_cedt.components.serving.many_studies import BATCH
from glve_cedt.components.serving.pacs import Destination, Inbox, Outbox, Station, receiving
from glve_cedt.components.serving.structured_report import (
    ReportId,
    patient_and_study,
    rejection_note,
    structured_report,
)
from glve_cedt.components.text.wording import counted
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.settings import ListenSettings
from glve_cedt.infra.stopping import until_stopped
from glve_cedt.infra.storage.files import atomic, remove, write_json
from glve_cedt.infra.storage.workspace import alive, under_way

FORMAT_VERSION = 1
STUDY_FILE = "study.json"
DAY, HOUR = 86_400, 3_600  # seconds

POLL_SECONDS, RETRY_SECONDS = 0.5, 10

log = logging.getLogger(__name__)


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
    facts, result = reading.facts, reading.result
    return LogEntry(facts.uid, facts.uid, facts, result, messages_of(result), revision_of(reading.films))


def run_listener(
    current: Callable[[], Predictor],
    into: PredictionLog,
    station: Station,
    destination: Destination | None,
    settings: ListenSettings,
) -> None:
    """Returns after Ctrl-C or SIGTERM. What is unfinished then is taken up by the next start."""
    workspace = into.workspace
    if alive(workspace, "listen"):
        raise InputError(f"`glve listen` is running already for {workspace.root}. Stop that one first.")
    # What these libraries say about an object may quote its header.
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
    for library in ("pydicom", "pynetdicom", "highdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    with until_stopped(), under_way(workspace, "listen", "dicom"), ExitStack() as stack:
        inbox, outbox = Inbox(workspace.inbox, into.hashed, settings), Outbox(workspace.outbox)
        recent = RecentStudies(workspace.recent, into.hashed, settings.remember_days)
        drops = Drops(into)
        stack.callback(drops.save)
        readings = Readings(into, recent, outbox, drops, sends=bool(destination))
        port = stack.enter_context(receiving(station, inbox, drops))
        if destination:
            stopped = threading.Event()
            stack.callback(stopped.set)
            sender = partial(outbox.keep_sending, station.title, destination, stopped)
            threading.Thread(target=sender, daemon=True).start()
        ending = f"Reports go to {destination}" if destination else "Nothing is sent back"
        address = f"{station.title} at {station.host}:{port}"
        log.info("Listening as %s with %s, for research only. %s.", address, current().name, ending)
        while True:
            try:
                drops.save()
                recent.prune()
                if studies := inbox.complete_studies(BATCH):
                    finish(studies, current(), readings, inbox)
                else:
                    time.sleep(POLL_SECONDS)
            except (GlveError, OSError) as error:
                log.warning("The studies wait, and are tried again in %d s: %s", RETRY_SECONDS, error)
                time.sleep(RETRY_SECONDS)


def finish(studies: Mapping[str, list[Film]], predictor: Predictor, readings: Readings, inbox: Inbox) -> None:
    """A failure of the log or the disk is raised. Any other is looked for study by study, and that one is set aside."""
    try:
        outcomes = readings.finish(predictor, studies)
    except (GlveError, OSError):
        raise
    except Exception as error:  # its message may quote a header
        for name, films in studies.items():
            if len(studies) > 1:
                finish({name: films}, predictor, readings, inbox)
            else:
                log.warning("Study %s is set aside in the inbox until the next start (%s).", name, type(error).__name__)
                readings.drops.count("set aside")
                inbox.set_aside(name, films)
        return
    for name, films in studies.items():
        inbox.discard(name, films)
    log.info("Studies %s.", counted(outcomes))
