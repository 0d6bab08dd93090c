"""Reports and rejection notes on disk until the PACS has taken them. Sending is retried, with pauses, for ever."""

import logging
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom import Dataset, uid
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from glve_cedt.components.serving.dicom.addresses import Destination
from glve_cedt.infra.storage.files import PARTIAL, atomic, digest, sync_folders

HELD, READY = ".held", ".dcm"
FIRST_PAUSE, LONGEST_PAUSE = 1, 60  # seconds
TIMEOUT = 30
CLASSES = (uid.ComprehensiveSRStorage, uid.KeyObjectSelectionDocumentStorage)

log = logging.getLogger(__name__)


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
                log.warning(
                    "%s doesn't answer, or accepts no Structured Reports from us. They are tried again in %d s.",
                    destination,
                    pause,
                )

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
    for sop_class in CLASSES:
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
