"""METEOR 1.5 from pycocoevalcap's jar.

Its Python wrapper waits for ever on a Java that hangs and gives no statistics to resample, so this module speaks the
jar's line protocol itself. One Java serves the whole process, since starting it takes many seconds and 1 GB.
"""

import atexit
import logging
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pycocoevalcap.meteor import meteor as coco

from glve_cedt.components.evaluation.metrics.overlap import ReportText
from glve_cedt.infra.errors import GlveError, InputError

NO_JAVA = "METEOR needs Java, and there is no `java` on PATH (Debian and Ubuntu: apt install default-jre-headless)."
TIMEOUT_VARIABLE = "GLVE_METEOR_TIMEOUT"
TIMEOUT_SECONDS = 120
JAR = Path(coco.__file__).with_name(coco.METEOR_JAR)
# The jar reads numbers in the default locale, and text in the default encoding.
JAVA = ("java", "-Xmx2G", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Duser.language=en", "-Duser.country=US")
COMMAND = (*JAVA, "-Dfile.encoding=UTF-8", "-jar", str(JAR), "-", "-", "-stdio", "-l", "en", "-norm")
WIDTH = 23  # of a row of the jar's statistics
LENGTHS, CHUNKS, MATCHED = slice(0, 2), 20, slice(21, 23)  # columns of that row

log = logging.getLogger(__name__)


class Java:
    """The running jar. Any failure stops it, and the next question starts a new one."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.lock = threading.Lock()

    def ask(self, *fields: str, lines: int, width: int) -> np.ndarray:
        """Send one line, and read `lines` lines of `width` numbers."""
        question = " ||| ".join(" ".join(field.replace("|", " ").split()) for field in fields)
        timeout = _timeout()
        with self.lock:
            process = self.process or self._start()
            assert process.stdin and process.stdout
            timed_out = threading.Event()

            def give_up() -> None:
                timed_out.set()
                _kill(process)

            watchdog = threading.Timer(timeout, give_up)
            watchdog.start()
            try:
                process.stdin.write(f"{question}\n".encode())
                process.stdin.flush()
                return np.array([process.stdout.readline().split() for _ in range(lines)], float).reshape(lines, width)
            except (OSError, ValueError):
                message = self.stop()
                cause = f"gave no answer in {timeout:g} s and was stopped. On a slow machine, raise {TIMEOUT_VARIABLE}"
                if not timed_out.is_set():
                    cause = f"ended early ({message or 'no message'}). Repair Java, free 2 GB of memory"
                raise GlveError(f"METEOR's Java {cause}, or leave meteor out of the metrics.") from None
            except BaseException:  # an interruption: the unread answer would be taken for the next one
                self.stop()
                raise
            finally:
                watchdog.cancel()

    def _start(self) -> subprocess.Popen[bytes]:
        log.info("Starting METEOR, which takes up to half a minute")
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115  (lives as long as the process)
        try:
            # Its own process group, so that a `java` which is a wrapper script is stopped with its children.
            self.process = subprocess.Popen(
                COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, start_new_session=True
            )
        except OSError as error:
            self.errors.close()
            raise GlveError(f"METEOR's Java can't start ({error}). Repair it, or leave out meteor.") from None
        return self.process

    def stop(self) -> str:
        """End the process, if there is one, and return the first line of its error output."""
        process, self.process = self.process, None
        if process is None:
            return ""
        with suppress(BrokenPipeError), process:
            _kill(process)
        process.wait()
        with self.errors:
            self.errors.seek(0)
            return self.errors.readline(300).decode(errors="replace").strip()


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group that has ended
        os.killpg(process.pid, signal.SIGKILL)


def _timeout() -> float:
    value = os.environ.get(TIMEOUT_VARIABLE, str(TIMEOUT_SECONDS))
    if not value.isdecimal() or int(value) == 0:
        raise InputError(f"{TIMEOUT_VARIABLE} is {value!r}. Give a whole number of seconds, such as 300.")
    return int(value)


java = Java()
atexit.register(java.stop)


class Meteor:
    def __init__(self, references: Sequence[ReportText]) -> None:
        self.references = references
        self.aligned: dict[tuple[str, str], np.ndarray] = {}

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        pairs = zip(self.references, predictions, strict=True)
        return np.array([self._align(reference.cleaned, text.cleaned) for reference, text in pairs])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        rows = [" ".join(f"{value:.6f}" for value in row) for row in totals]
        # The jar scores each row, then their sum.
        return {"meteor": java.ask("EVAL", *rows, lines=len(rows) + 1, width=1)[:-1, 0]}

    def _align(self, reference: str, prediction: str) -> np.ndarray:
        if (reference, prediction) not in self.aligned:
            row = java.ask("SCORE", reference, prediction, lines=1, width=WIDTH)[0]
            if row[CHUNKS] == 1 and (row[MATCHED] == row[LENGTHS]).all():
                row[CHUNKS] = 0  # as the jar does when it sums: a perfect match adds no fragmentation
            self.aligned[reference, prediction] = row
        return self.aligned[reference, prediction]
