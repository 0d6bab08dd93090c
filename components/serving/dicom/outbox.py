"""Structured Reports on disk until the PACS has taken them. Sending is retried, with growing pauses, for ever."""

import logging
import threading
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pynetdicom import AE
from pynetdicom.status import code_to_category

from glve_cedt.components.serving.dicom.addresses import Destination
from glve_cedt.infra.storage.files import PARTIAL, atomic, sync_folders

HELD, READY = ".held", ".dcm"
FIRST_PAUSE, LONGEST_PAUSE = 1, 60  # seconds
TIMEOUT = 30

log = logging.getLogger(__name__)


class Outbox:
    """A report is held until its study is logged. So a kill between the two sends it neither twice nor never."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()

    def hold(self, study: str, report: Dataset) -> None:
        with atomic(self.folder / f"{study}{HELD}") as partial:
            report.save_as(partial, enforce_file_format=True)
        sync_folders(self.folder)

    def release(self, study: str) -> None:
        held = self.folder / f"{study}{HELD}"
        if held.exists():
            held.replace(held.with_suffix(READY))

    def withdraw(self, study: str) -> None:
        (self.folder / f"{study}{HELD}").unlink(missing_ok=True)

    def keep_sending(self, title: str, destination: Destination, stopped: threading.Event) -> None:
        pause = FIRST_PAUSE
        while not stopped.wait(pause):
            reports = sorted(self.folder.glob(f"*{READY}"))
            failure = _send(reports, title, destination) if reports else None
            pause = min(2 * pause, LONGEST_PAUSE) if failure else FIRST_PAUSE
            if failure:
                log.warning("%s %s. The reports wait, and are tried again in %d s.", destination, failure, pause)


def _send(reports: list[Path], title: str, destination: Destination) -> str | None:
    """Each report that the destination takes is deleted. Returns what went wrong with the others."""
    entity = AE(title)
    entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = TIMEOUT
    entity.add_requested_context(uid.ComprehensiveSRStorage, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
    try:
        association = entity.associate(destination.host, destination.port, ae_title=destination.title)
    except OSError:
        return "can't be found"
    if not association.is_established:
        return "doesn't answer, or doesn't accept Structured Reports from us"
    failure = None
    try:
        for path in reports:
            status = association.send_c_store(pydicom.dcmread(path)).get("Status")
            if status is None:
                return "broke off"
            if code_to_category(status) in ("Success", "Warning"):
                path.unlink()
            else:
                failure = f"refused a report, with the status {status:04X}"
    except RuntimeError:  # the association has ended
        return "broke off"
    finally:
        association.release()
    return failure
