"""The DICOM server: C-ECHO, and C-STORE into the inbox."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from pydicom import uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from glve_cedt.components.data.images.dicom_headers import NO_ID, header_of
from glve_cedt.components.data.images.loading import MAX_IMAGE_BYTES
from glve_cedt.components.monitoring.notes import Drops
from glve_cedt.components.serving.dicom.addresses import Station
from glve_cedt.components.serving.dicom.inbox import Inbox
from glve_cedt.infra.errors import InputError

SUCCESS, OUT_OF_RESOURCES, UNREADABLE = 0x0000, 0xA700, 0xC000
UNKNOWN_CALLER = (0x01, 0x01, 0x03)  # rejected for good, by the service's user, for the calling AE title
MOST_ASSOCIATIONS = 10
LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
# Of those that a caller offers, the first here is taken, so nobody is made to compress with a loss.
SYNTAXES = sorted(ALL_TRANSFER_SYNTAXES, key=lambda syntax: (syntax in LOSSY, syntax != uid.ExplicitVRLittleEndian))

log = logging.getLogger(__name__)


@contextmanager
def receiving(station: Station, inbox: Inbox, drops: Drops) -> Iterator[int]:
    """Yields the port."""
    entity = AE(station.title)
    entity.maximum_associations, entity.maximum_pdu_size = MOST_ASSOCIATIONS, 2**20
    entity.add_supported_context(Verification)
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(str(context.abstract_syntax), SYNTAXES)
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
        event.assoc.acse.send_reject(*UNKNOWN_CALLER)
        event.assoc.kill()


def _store(event: Event, inbox: Inbox, drops: Drops) -> int:
    """What is no chest radiograph, such as one of our own reports, is acknowledged and dropped."""
    try:
        header = header_of(event.dataset)
    except Exception:  # pydicom fails in many ways, and may quote a header's values
        header = None
    if not header or header.skipped == NO_ID:
        log.warning("Refused an object whose header is damaged, or has no Study Instance UID.")
        drops.count("damaged header")
        return UNREADABLE
    if header.skipped:
        log.info("Dropped an object that is no chest radiograph (%s).", header.skipped)
        drops.count(header.skipped)
        return SUCCESS
    data = event.encoded_dataset()
    if len(data) > MAX_IMAGE_BYTES:
        log.warning("Refused an image of over %d MB.", MAX_IMAGE_BYTES // 2**20)
        drops.count("too large")
        return UNREADABLE
    try:
        inbox.store(header.study, event.file_meta.MediaStorageSOPInstanceUID, data)
    except OSError as error:
        log.warning("Refused an image, which the sender should try again: %s.", error.strerror)
        drops.count("no room on the disk")
        return OUT_OF_RESOURCES
    return SUCCESS
