"""The listener's loop: each complete study is read, logged, reported if that is wanted, and then deleted."""

import logging
import signal
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pydicom

from glve_cedt.components.data.images.dicom_headers import Header, read_header
from glve_cedt.components.data.study_facts import StudyFacts
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.monitoring.log import PredictionLog, version_of
from glve_cedt.components.monitoring.notes import Drops
from glve_cedt.components.serving.batch.many_studies import BATCH, Answer, read_each
from glve_cedt.components.serving.batch.study_folder import dicom_study
from glve_cedt.components.serving.dicom.addresses import Destination, Station
from glve_cedt.components.serving.dicom.inbox import Inbox
from glve_cedt.components.serving.dicom.outbox import Outbox
from glve_cedt.components.serving.dicom.receiver import receiving
from glve_cedt.components.serving.dicom.structured_report import structured_report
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
        inbox, outbox, stopped = (
            Inbox(workspace.inbox, into.hashed, settings),
            Outbox(workspace.outbox),
            threading.Event(),
        )
        stack.callback(stopped.set)
        drops = Drops(into)
        stack.callback(drops.save)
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
                if studies := inbox.complete_studies(BATCH):
                    _finish(studies, current(), into, inbox, outbox, drops, sends=bool(destination))
                else:
                    time.sleep(POLL_SECONDS)
            except (GlveError, OSError) as error:
                log.warning("The studies wait, and are tried again in %d s: %s", RETRY_SECONDS, error)
                time.sleep(RETRY_SECONDS)


def _finish(
    studies: list[list[Path]],
    predictor: Predictor,
    into: PredictionLog,
    inbox: Inbox,
    outbox: Outbox,
    drops: Drops,
    sends: bool,
) -> None:
    is_logged, wanted, facts = into.lookup(None), {}, {}
    for images in studies:
        name, headers = images[0].parent.name, [(image, read_header(image) or Header()) for image in images]
        facts[name] = next((StudyFacts.of(header) for _, header in headers if header.study), StudyFacts(name))
        if not is_logged(facts[name].uid):
            wanted[name] = dicom_study(headers, input_check=True)
            outbox.withdraw(name)  # one from before a kill, perhaps by another version
        else:
            drops.count("repeated or late study")
    entries, outcomes = [], Counter({"repeated or late, and dropped": len(studies) - len(wanted)})
    for answer in read_each(predictor, wanted) if wanted else ():
        known = answer.facts.or_else(facts[answer.id])
        if isinstance(answer.prediction, InputError):
            log.warning("Study %s gets no report: %s", answer.id, answer.prediction)
            if answer.given.error:  # its files may be of different patients, so nobody's attributes are logged
                known = StudyFacts(known.uid, date=known.date, station=known.station)
        else:
            for warning in answer.messages:
                log.warning("Study %s: %s", answer.id, warning)
            if sends:
                _hold_report(outbox, predictor, answer, replace(answer.prediction, warnings=answer.messages))
        entries.append(answer._replace(id=known.uid, facts=known).log_entry(known.uid))
        outcomes["logged"] += 1
    into.add(predictor, entries)
    for images in studies:
        outbox.release(images[0].parent.name)
        inbox.discard(images)
    log.info("Studies %s.", counted(+outcomes))


def _hold_report(outbox: Outbox, predictor: Predictor, answer: Answer, prediction: Prediction) -> None:
    try:
        sources = [
            pydicom.dcmread(answer.given.files[view.position].path, stop_before_pixels=True)
            for view in prediction.views
        ]
        outbox.hold(answer.id, structured_report(prediction, sources, version_of(predictor), predictor.synthetic))
    except (ValueError, TypeError, AttributeError) as error:  # its message may quote the header
        log.warning(
            "Study %s is logged, but its header is too faulty for a report (%s).", answer.id, type(error).__name__
        )
