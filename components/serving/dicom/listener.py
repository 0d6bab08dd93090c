"""The listener's loop: each complete study is read, logged, reported if that is wanted, and then deleted."""

import logging
import signal
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from glve_cedt.components.data.images.films import Film
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.monitoring.log import PredictionLog
from glve_cedt.components.monitoring.notes import Drops
from glve_cedt.components.serving.batch.many_studies import BATCH
from glve_cedt.components.serving.dicom.addresses import Destination, Station
from glve_cedt.components.serving.dicom.inbox import Inbox
from glve_cedt.components.serving.dicom.outbox import Outbox
from glve_cedt.components.serving.dicom.readings import Readings
from glve_cedt.components.serving.dicom.receiver import receiving
from glve_cedt.components.serving.dicom.recent import RecentStudies
from glve_cedt.components.text.wording import counted
from glve_cedt.infra.config.settings import ListenSettings
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.storage.locks import alive, under_way

POLL_SECONDS, RETRY_SECONDS = 0.5, 10

log = logging.getLogger(__name__)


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
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), under_way(workspace, "listen", "dicom"), ExitStack() as stack:
        inbox, outbox = Inbox(workspace.inbox, into.hashed, settings), Outbox(workspace.outbox)
        recent, stopped = RecentStudies(workspace.recent, into.hashed, settings.remember_days), threading.Event()
        stack.callback(stopped.set)
        drops = Drops(into)
        stack.callback(drops.save)
        readings = Readings(into, recent, outbox, drops, sends=bool(destination))
        port = stack.enter_context(receiving(station, inbox, drops))
        if destination:
            threading.Thread(
                target=outbox.keep_sending, args=(station.title, destination, stopped), daemon=True
            ).start()
        ending = f"Reports go to {destination}" if destination else "Nothing is sent back"
        log.info(
            "Listening as %s at %s:%d with %s, for research only. %s.",
            station.title,
            station.host,
            port,
            current().name,
            ending,
        )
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
