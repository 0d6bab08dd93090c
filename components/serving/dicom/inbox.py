"""Received objects on disk, a folder for each study, until that study is logged. Folders are named by keyed hashes."""

import errno
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

from glve_cedt.components.data.images.dicom_headers import DAMAGED, Header, read_header
from glve_cedt.components.data.images.films import Film, are_laterals
from glve_cedt.infra.config.settings import ListenSettings
from glve_cedt.infra.storage.files import PARTIAL, atomic, remove, sync_folders

LONGEST_WAIT = 10  # quiet periods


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
