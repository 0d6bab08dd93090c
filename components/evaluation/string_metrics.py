"""BLEU, ROUGE-L, CIDEr and METEOR, as statistics for each study that a bootstrap can resample.

METEOR 1.5 comes from pycocoevalcap's jar. Its Python wrapper waits for ever on a Java that hangs and gives no
statistics to resample, so this module speaks the jar's line protocol itself. One Java serves the whole process, since
starting it takes many seconds and 1 GB.
"""

import atexit
import logging
import math
import os
import signal
import subprocess
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np
from pycocoevalcap.meteor import meteor as coco

from glve_cedt.components.text.overlap import ORDERS, Bleu, ReportText, rouge_l
from glve_cedt.infra.errors import GlveError, InputError

CIDER_SIGMA = 6.0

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


class Metric(Protocol):
    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        """[study, column]: numbers whose sums over studies decide the score."""

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        """[resample, column] -> each named score of each resample."""


@dataclass(frozen=True)
class MeanScore:
    """A metric that is the mean of a score for each study."""

    name: str
    references: Sequence[ReportText]
    score: Callable[[ReportText, ReportText], float]  # of a prediction and its reference

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        return np.array([[self.score(*pair), 1] for pair in zip(predictions, self.references, strict=True)])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: totals[:, 0] / totals[:, 1]}


def _rouge(prediction: ReportText, reference: ReportText) -> float:
    return rouge_l(reference.subsequences.total_length(prediction.words), len(prediction.words), len(reference.words))


class Cider:
    """Document frequencies come from all the references, and stay the same in every resample."""

    def __init__(self, references: Sequence[ReportText]) -> None:
        frequency = Counter(chain.from_iterable(order for text in references for order in text.occurrences))
        self.unseen = math.log(len(references)) ** 2
        self.weights = {  # the squared rarity of each n-gram
            gram: math.log(len(references) / count) ** 2 for (gram, earlier), count in frequency.items() if not earlier
        }
        self.norms = cache(self._norms)

    def similarity(self, prediction: ReportText, reference: ReportText) -> float:
        """An n-gram that the two have m and n times adds min(m, n) × n × its weight: n for each shared occurrence."""
        total = 0.0
        norms = zip(self.norms(prediction), self.norms(reference), strict=True)
        for order, (prediction_norm, reference_norm) in enumerate(norms):
            shared = prediction.occurrences[order] & reference.occurrences[order]
            if product := math.fsum([self.weights[gram] * reference.repeats.get(gram, 1) for gram, _ in shared]):
                total += product / (prediction_norm * reference_norm)
        bigram_gap = len(prediction.occurrences[1]) - len(reference.occurrences[1])
        return 10 * total / len(ORDERS) * math.exp(-(bigram_gap**2) / (2 * CIDER_SIGMA**2))

    def _norms(self, text: ReportText) -> list[float]:
        """The norm of each order's TF-IDF vector. A count n is squared by summing the first n odd numbers."""
        return [
            math.sqrt(math.fsum([(2 * earlier + 1) * self.weights.get(gram, self.unseen) for gram, earlier in order]))
            for order in text.occurrences
        ]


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


STRING_METRICS: dict[str, Callable[[Sequence[ReportText]], Metric]] = {
    "bleu": Bleu,
    "meteor": Meteor,
    "rouge": lambda references: MeanScore("rouge_l", references, _rouge),
    "cider": lambda references: MeanScore("cider", references, Cider(references).similarity),
}
