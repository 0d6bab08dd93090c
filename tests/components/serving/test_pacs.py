"""The receiver with its inbox, and the outbox, against real DICOM peers."""

import socket
from contextlib import ExitStack

import pydicom
import pytest
from fixtures import layouts
from pydicom import uid
from pynetdicom import AE, evt

from glve_cedt.components.serving.pacs import MOST_ASSOCIATIONS, Destination, Inbox, Station, receiving
from glve_cedt.infra.settings import ListenSettings

CASES = [case for case in layouts.cases(30) if case.views[0] == "PA"][:4]
FILM = uid.DigitalXRayImageStorageForPresentation
JPEG_XL = "1.2.840.10008.1.2.4.110"


@pytest.fixture
def port(site):
    with receiving(Station("127.0.0.1", 0, "GLVE", []), site.inbox, site.readings.drops) as port:
        yield port


def associate(port, sop_class=FILM, syntaxes=(uid.ExplicitVRLittleEndian,)):
    entity = AE()
    entity.add_requested_context(sop_class, list(syntaxes))
    return entity.associate("127.0.0.1", port)


def test_health_checks_use_up_no_association_but_callers_do(port):
    with ExitStack() as stack:
        for _ in range(MOST_ASSOCIATIONS + 2):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        callers = [associate(port) for _ in range(MOST_ASSOCIATIONS + 1)]
        assert [caller.is_established for caller in callers] == [True] * MOST_ASSOCIATIONS + [False]
        for caller in callers:
            caller.release()


def test_only_a_transfer_syntax_that_is_decoded_is_accepted(site, port):
    assert not associate(port, syntaxes=[JPEG_XL]).is_established and site.dropped() == {"transfer syntax not read": 1}
    caller = associate(port, syntaxes=[JPEG_XL, uid.JPEGBaseline8Bit, uid.JPEGLSLossless])
    assert caller.accepted_contexts[0].transfer_syntax == [uid.JPEGLSLossless]
    caller.release()


def test_a_private_class_is_stored_if_it_is_a_film_and_else_counted(site, port):
    private = "1.2.826.0.1.3680043.9.2"
    caller = associate(port, private)
    for modality in ("CR", "OT"):
        assert caller.send_c_store(site.film(CASES[0], 0, SOPClassUID=private, Modality=modality)).Status == 0
    caller.release()
    assert len(site.receive()) == 1 and site.dropped() == {"other modality": 1}


def test_a_study_waits_its_quiet_period_and_outlasts_a_restart(site, port, workspace):
    caller = associate(port)
    caller.send_c_store(site.film(CASES[0], 0))
    caller.release()
    assert not Inbox(workspace.inbox, site.log.hashed, ListenSettings()).complete_studies(9)
    [[film]] = Inbox(workspace.inbox, site.log.hashed, site.inbox.settings).complete_studies(9).values()
    assert film.header.study == pydicom.dcmread(film.path).StudyInstanceUID == f"1.2.3.{CASES[0].number}"


def test_a_report_on_which_the_pacs_aborts_or_that_is_damaged_keeps_no_other_waiting(site, workspace):
    site.receive(*(site.film(case, 0, PatientID=str(at)) for at, case in enumerate(CASES)), is_sent=False)
    (workspace.outbox / "damaged.dcm").write_bytes(b"cut")
    received = []

    def store(event):
        received.append(event.dataset.PatientID)
        if event.dataset.PatientID in "01":
            event.assoc.abort()
        return 0

    pacs = AE()
    pacs.add_supported_context(uid.ComprehensiveSRStorage)
    server = pacs.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    assert site.readings.outbox.send_due("GLVE", Destination("PACS", *server.server_address))
    pacs.shutdown()
    assert sorted(received) == list("0123") and len(list(workspace.outbox.iterdir())) == 3
