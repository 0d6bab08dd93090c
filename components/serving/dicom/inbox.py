"""Received images on disk, a folder for each study, until that study is logged. Names are keyed hashes."""

import errno
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

from glve_cedt.components.data.images.dicom_headers import read_header
from glve_cedt.components.data.images.views import view_named
from glve_cedt.infra.config.settings import ListenSettings
from glve_cedt.infra.storage.files import PARTIAL, atomic, remove, sync_folders

LONGEST_WAIT = 10  # quiet periods


class Inbox:
    def __init__(self, folder: Path, hashed: Callable[[str], str], settings: ListenSettings) -> None:
        self.folder, self.hashed, self.settings = folder, hashed, settings
        self._started, self._lock = time.time(), threading.Lock()
        folder.mkdir(exist_ok=True)
        for leftover in folder.glob(f"*/.*{PARTIAL}"):  # of an image that was never acknowledged
            leftover.unlink()

    def store(self, study_uid: str, image_uid: str, data: bytes) -> None:
        """The image is safe on disk when this returns, and a repeat is kept once. A full disk is an OSError."""
        path = self.folder / self.hashed(study_uid) / f"{self.hashed(image_uid)}.dcm"
        with self._lock:
            if path.exists():
                return
            if shutil.disk_usage(self.folder).free < len(data) + self.settings.min_free_mb * 10**6:
                raise OSError(errno.ENOSPC, "The disk has less room than listen.min_free_mb")
            with atomic(path) as partial:
                partial.write_bytes(data)
            sync_folders(path.parent, self.folder)

    def complete_studies(self, most: int) -> list[list[Path]]:
        """The images of those that have waited long enough, the oldest first. A restart begins the wait anew."""
        now, quiet, found = time.time(), self.settings.quiet_seconds, []
        with self._lock:
            for folder in self.folder.iterdir():
                images = sorted(folder.glob("*.dcm"))
                if not images:
                    remove(folder)
                    continue
                times = [image.stat().st_mtime for image in images]
                first, last = max(min(times), self._started), max(*times, self._started)
                if now - first >= LONGEST_WAIT * quiet or (now - last >= quiet and not _are_laterals(images)):
                    found.append((min(times), images))
        return [images for _, images in sorted(found)[:most]]

    def discard(self, images: list[Path]) -> None:
        for image in images:
            image.unlink(missing_ok=True)


def _are_laterals(images: list[Path]) -> bool:
    """Then the frontal is probably still to come, and is worth the longest wait."""
    return all((header := read_header(image)) and view_named(header.view) == "lateral" for image in images)
