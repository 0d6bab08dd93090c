"""The exchange with a PACS: a DICOM server that stores into an inbox, and an outbox that sends reports back.

The inbox has a folder for each study, named by a keyed hash, until that study is logged. Reports and rejection notes
stay in the outbox until the PACS has taken them. Sending is retried, with pauses, for ever.
"""

import errno
import io
import ipaddress
import logging
import os
import re
import shutil
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom import Dataset, uid
from pynetdicom import AE, build_context, evt, register_uid
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import Verification, uid_to_service_class  # type: ignore[attr-defined]
from pynetdicom.status import code_to_category

from glve_cedt.components.data.images.dicom import SYNTAXES
from glve_cedt.components.data.images.dicom_headers import (
    DAMAGED,
    NO_ID,
    REJECTION_NOTE,
    Film,
    Header,
    are_laterals,
    parse_header,
    read_header,
)
from glve_cedt.components.data.images.loading import MAX_IMAGE_BYTES
from glve_cedt.components.monitoring.log import Drops
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings import ListenSettings
from glve_cedt.infra.storage.files import PARTIAL, atomic, digest, remove, sync_folders

AE_TITLE = re.compile(r"[ -\[\]-~]{1,16}")  # printable ASCII without the backslash

LONGEST_WAIT = 10  # quiet periods

SUCCESS, OUT_OF_RESOURCES, UNREADABLE = 0x0000, 0xA700, 0xC000
UNKNOWN_CALLER = (0x01, 0x01, 0x03)  # rejected for good, by the service's user, for the calling AE title
TOO_MANY = (0x02, 0x03, 0x02)  # rejected for now, by the service's provider, for a local limit
MOST_ASSOCIATIONS = 10
LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
# Of those that a caller offers, the first here is taken, so nobody is made to compress with a loss.
PREFERRED_FIRST = sorted(SYNTAXES, key=lambda syntax: (syntax in LOSSY, syntax != uid.ExplicitVRLittleEndian))

NO_ANSWER = "%s doesn't answer, or accepts no Structured Reports from us. They are tried again in %d s."
HELD, READY = ".held", ".dcm"
FIRST_PAUSE, LONGEST_PAUSE = 1, 60  # seconds
TIMEOUT = 30  # seconds
SENT_CLASSES = (uid.ComprehensiveSRStorage, uid.KeyObjectSelectionDocumentStorage)

log = logging.getLogger(__name__)


class Station(NamedTuple):
    host: str
    port: int
    title: str
    callers: list[tuple[str, str]]  # AE titles with IP addresses. An empty list admits anyone, an empty address any.

    @classmethod
    def parse(cls, host: str, port: int, title: str, allowed: Sequence[str]) -> "Station":
        host = "127.0.0.1" if host.lower() == "localhost" else _address(host, "--host")
        callers = []
        for text in filter(None, (part.strip() for typed in allowed for part in typed.split(","))):
            name, _, address = text.partition("@")
            callers.append((_title(name, "--allow"), _address(address, "--allow") if address else ""))
        if not (callers or ipaddress.ip_address(host).is_loopback):
            raise InputError(
                f"--host {host} can be reached from other machines. Name each caller with --allow AET@ADDRESS."
            )
        return cls(host, port, _title(title, "--ae-title"), callers)

    def admits(self, title: str, address: str) -> bool:
        return not self.callers or any((title.strip(), known) in self.callers for known in ("", address))


class Destination(NamedTuple):
    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Destination":
        parts = re.fullmatch(r"(.+)@\[?([^@\s\]]+)\]?:(\d{1,5})", text.strip())
        if not parts or not 0 < int(parts[3]) < 2**16:
            raise InputError(f"--send {text}: write it as AET@HOST:PORT, such as ORTHANC@127.0.0.1:4242.")
        return cls(_title(parts[1], "--send"), parts[2], int(parts[3]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


def _title(text: str, option: str) -> str:
    if not AE_TITLE.fullmatch(text.strip()):
        raise InputError(f"{option}: '{text}' is no AE title, which has 1 to 16 ASCII characters and no backslash.")
    return text.strip()


def _address(text: str, option: str) -> str:
    try:
        return str(ipaddress.ip_address(text.strip()))
    except ValueError:
        raise InputError(f"{option}: '{text}' is not an IP address. Write one such as 127.0.0.1.") from None


class Inbox:
    """It begins with the files of an earlier start, even those that it set aside."""

    def __init__(self, folder: Path, hashed: Callable[[str], str], settings: ListenSettings) -> None:
        self.folder, self.hashed, self.settings = folder, hashed, settings
        self._started, self._lock = time.time(), threading.Lock()
        self._waiting: dict[str, list[Film]] = {}  # by study, in the order of arrival
        folder.mkdir(exist_ok=True)
        for leftover in folder.glob(f"*/.*{PARTIAL}"):  # of an image that was never acknowledged
            leftover.unlink()
        for study in filter(Path.is_dir, list(folder.iterdir())):
            films = [Film(str(path), read_header(path) or DAMAGED, path.stat().st_mtime) for path in study.iterdir()]
            if films:
                self._waiting[study.name] = sorted(films, key=lambda film: (film.arrived, film.path))
            else:
                remove(study)

    def store(self, header: Header, data: bytes) -> None:
        """The object is safe on disk when this returns. A full disk is an OSError."""
        study = self.hashed(header.study)
        with self._lock:
            if shutil.disk_usage(self.folder).free < len(data) + self.settings.min_free_mb * 10**6:
                raise OSError(errno.ENOSPC, "The disk has less room than listen.min_free_mb")
            path = self.folder / study / f"{time.time_ns()}.dcm"
            with atomic(path) as partial:
                partial.write_bytes(data)
            sync_folders(path.parent, self.folder)
            self._waiting.setdefault(study, []).append(Film(str(path), header, time.time()))

    def complete_studies(self, most: int) -> dict[str, list[Film]]:
        """Those that have waited long enough, the oldest first. A restart begins the wait anew.

        Laterals alone wait the longest, since their frontal is probably still to come.
        """
        now, quiet, complete = time.time(), self.settings.quiet_seconds, {}
        with self._lock:
            for study, films in sorted(self._waiting.items(), key=lambda entry: entry[1][0].arrived):
                first, last = (max(film.arrived, self._started) for film in (films[0], films[-1]))
                if now - first >= LONGEST_WAIT * quiet or (now - last >= quiet and not are_laterals(films)):
                    complete[study] = list(films)
                if len(complete) == most:
                    break
        return complete

    def discard(self, study: str, films: list[Film]) -> None:
        for film in films:
            Path(film.path).unlink(missing_ok=True)
        self.set_aside(study, films)

    def set_aside(self, study: str, films: list[Film]) -> None:
        """The films are not offered again before the next start."""
        with self._lock:
            if others := [film for film in self._waiting.pop(study, ()) if film not in films]:
                self._waiting[study] = others
            elif not any((self.folder / study).glob("*")):
                remove(self.folder / study)


@contextmanager
def receiving(station: Station, inbox: Inbox, drops: Drops) -> Iterator[int]:
    """Yields the port."""
    entity = AE(station.title)
    # pynetdicom's limit counts every connection, even a health check that asks for nothing, so `_admit` has its own.
    entity.maximum_associations, entity.maximum_pdu_size = sys.maxsize, 2**20
    entity.add_supported_context(Verification)
    handlers = [(evt.EVT_REQUESTED, _admit, [station, drops]), (evt.EVT_C_STORE, _store, [inbox, drops])]
    try:
        server = entity.start_server((station.host, station.port), block=False, evt_handlers=handlers)  # type: ignore[arg-type]
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Can't listen on {station.host}, port {station.port}: {cause}. Pass --port or --host."
        ) from None
    assert server
    try:
        yield server.server_address[1]
    finally:
        entity.shutdown()


def _admit(event: Event, station: Station, drops: Drops) -> None:
    requestor = event.assoc.requestor
    title = getattr(requestor.primitive, "calling_ae_title", "")
    if not station.admits(title, requestor.address):
        log.warning("Refused %r at %s, which --allow doesn't name.", title, requestor.address)
        drops.count("unknown caller")
        _reject(event, UNKNOWN_CALLER)
    elif sum(bool(other.requestor.primitive) for other in event.assoc.ae.active_associations) > MOST_ASSOCIATIONS:
        _reject(event, TOO_MANY)
    else:
        event.assoc.acceptor.supported_contexts = _supported(requestor.requested_contexts, drops)


def _reject(event: Event, reason: tuple[int, int, int]) -> None:
    event.assoc.acse.send_reject(*reason)
    event.assoc.kill()


def _supported(requested: Sequence[PresentationContext], drops: Drops) -> list[PresentationContext]:
    """Every class of object is taken, even a maker's own, but only in a transfer syntax that can be decoded."""
    offered: dict[uid.UID, set[uid.UID]] = defaultdict(set)
    for context in requested:
        offered[uid.UID(context.abstract_syntax or "")].update(context.transfer_syntax)
    supported = [build_context(Verification)]
    for sop_class, syntaxes in offered.items():
        if sop_class.is_valid and uid_to_service_class(sop_class) is ServiceClass:  # pynetdicom doesn't know it
            register_uid(sop_class, f"Private_{sop_class.replace('.', '_')}", StorageServiceClass)
        if uid_to_service_class(sop_class) is not StorageServiceClass:
            continue
        supported.append(build_context(sop_class, list(PREFERRED_FIRST)))
        if syntaxes.isdisjoint(SYNTAXES):
            log.warning("Refused objects that are offered only as %s, which isn't read.", min(syntaxes).name)
            drops.count("transfer syntax not read")
    return supported


def _store(event: Event, inbox: Inbox, drops: Drops) -> int:
    """What is neither a chest radiograph nor a rejection note, such as our own report, is acknowledged and dropped."""
    data = event.encoded_dataset()
    header = parse_header(io.BytesIO(data))
    if header == DAMAGED or (header.skipped in (NO_ID, REJECTION_NOTE) and not header.study):
        log.warning("Refused an object whose header is damaged, or has no Study Instance UID.")
        drops.count("damaged header")
        return UNREADABLE
    if header.skipped not in ("", REJECTION_NOTE):
        log.info("Dropped an object that is no chest radiograph (%s).", header.skipped)
        drops.count(header.skipped)
        return SUCCESS
    if len(data) > MAX_IMAGE_BYTES:
        log.warning("Refused an image of over %d MB.", MAX_IMAGE_BYTES // 2**20)
        drops.count("too large")
        return UNREADABLE
    try:
        inbox.store(header, data)
    except OSError as error:
        log.warning("Refused an image, which the sender should try again: %s.", error.strerror)
        drops.count("no room on the disk")
        return OUT_OF_RESOURCES
    return SUCCESS


class Retry(NamedTuple):
    """The defaults are those of a report that has not failed yet."""

    due: float = 0.0  # on the monotonic clock
    pause: int = FIRST_PAUSE  # after its next failure


class Outbox:
    """A report is held until its study is logged. So a kill between the two sends it neither twice nor never."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._retries: dict[Path, Retry] = {}  # of the reports that wait
        folder.mkdir(exist_ok=True)
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()

    def hold(self, study: str, documents: Sequence[Dataset]) -> None:
        """They replace any that a kill has left held, which may be another version's."""
        for path in self.folder.glob(f"{study}*{HELD}"):
            path.unlink()
        for document in documents:
            with atomic(self._path(study, document.SOPInstanceUID, HELD)) as partial:
                document.save_as(partial, enforce_file_format=True)
        sync_folders(self.folder)

    def release(self, study: str) -> None:
        for path in self.folder.glob(f"{study}*{HELD}"):
            path.replace(path.with_suffix(READY))

    def cancel(self, study: str, instance: str) -> None:
        self._path(study, instance, READY).unlink(missing_ok=True)

    def keep_sending(self, title: str, destination: Destination, stopped: threading.Event) -> None:
        pause = FIRST_PAUSE
        while not stopped.wait(pause):
            if self.send_due(title, destination):
                pause = FIRST_PAUSE
            else:
                pause = min(2 * pause, LONGEST_PAUSE)
                log.warning(NO_ANSWER, destination, pause)

    def send_due(self, title: str, destination: Destination) -> bool:
        """Each report that the PACS takes is deleted, and any other waits alone. False if the PACS can't be reached."""
        self._retries = {path: self._retries.get(path, Retry()) for path in self.folder.glob(f"*{READY}")}
        association = None
        try:
            for path, (due, pause) in sorted(self._retries.items(), key=lambda entry: entry[1]):
                if due > time.monotonic():
                    break
                if not (association and association.is_established):
                    association = _associate(title, destination)
                if not association:
                    return False
                if failure := _send(association, path):
                    self._retries[path] = Retry(time.monotonic() + pause, min(2 * pause, LONGEST_PAUSE))
                    log.warning("%s %s %s, which is tried again in %d s.", destination, failure, path.name, pause)
        finally:
            if association:
                association.release()
        return True

    def _path(self, study: str, instance: str, suffix: str) -> Path:
        return self.folder / f"{study}-{digest(instance)}{suffix}"


def _associate(title: str, destination: Destination) -> Association | None:
    entity = AE(title)
    entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = TIMEOUT
    for sop_class in SENT_CLASSES:
        entity.add_requested_context(sop_class, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
    try:
        association = entity.associate(destination.host, destination.port, ae_title=destination.title)
    except OSError:
        return None
    return association if association.is_established else None


def _send(association: Association, path: Path) -> str:
    """Returns what went wrong, if anything, as the words between the PACS's name and the file's in a warning."""
    try:
        status = association.send_c_store(pydicom.dcmread(path)).get("Status")
    except FileNotFoundError:  # it was cancelled just now
        return ""
    except RuntimeError:  # the association has ended
        status = None
    except Exception:  # a damaged file, or a class that the PACS has not accepted
        return "can't be sent"
    if status is None:
        association.abort()
        return "broke off at"
    if code_to_category(status) not in ("Success", "Warning"):
        return f"answered {status:04X} to"
    path.unlink(missing_ok=True)
    return ""
