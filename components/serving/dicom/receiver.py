"""The DICOM server: C-ECHO, and C-STORE into the inbox."""

import io
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydicom import uid
from pynetdicom import AE, build_context, evt, register_uid
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import Verification, uid_to_service_class  # type: ignore[attr-defined]

from glve_cedt.components.data.images.dicom import SYNTAXES
from glve_cedt.components.data.images.dicom_headers import DAMAGED, NO_ID, REJECTION_NOTE, parse_header
from glve_cedt.components.data.images.loading import MAX_IMAGE_BYTES
from glve_cedt.components.monitoring.notes import Drops
from glve_cedt.components.serving.dicom.addresses import Station
from glve_cedt.components.serving.dicom.inbox import Inbox
from glve_cedt.infra.errors import InputError

SUCCESS, OUT_OF_RESOURCES, UNREADABLE = 0x0000, 0xA700, 0xC000
UNKNOWN_CALLER = (0x01, 0x01, 0x03)  # rejected for good, by the service's user, for the calling AE title
TOO_MANY = (0x02, 0x03, 0x02)  # rejected for now, by the service's provider, for a local limit
MOST_ASSOCIATIONS = 10
LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
# Of those that a caller offers, the first here is taken, so nobody is made to compress with a loss.
PREFERRED_FIRST = sorted(SYNTAXES, key=lambda syntax: (syntax in LOSSY, syntax != uid.ExplicitVRLittleEndian))

log = logging.getLogger(__name__)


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
