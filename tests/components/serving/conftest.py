from pathlib import Path
from types import SimpleNamespace

import pydicom
import pytest
from fixtures import layouts

import glve_cedt
from glve_cedt.components.data.images.dicom_headers import read_header
from glve_cedt.components.monitoring.log import Drops, PredictionLog, recent_drops, version_of
from glve_cedt.components.monitoring.logged_studies import read_log
from glve_cedt.components.serving.listener import Readings, RecentStudies, finish
from glve_cedt.components.serving.pacs import Inbox, Outbox
from glve_cedt.infra.settings import ListenSettings


@pytest.fixture(scope="module")
def predictor(small_model):
    return glve_cedt.load(small_model.exported)


@pytest.fixture
def site(predictor, workspace, tmp_path):
    """The listener without its sockets. `receive` takes objects, reads them, and returns what would go to the PACS."""
    log = PredictionLog(workspace, None).check()
    inbox, drops = Inbox(workspace.inbox, log.hashed, ListenSettings(quiet_seconds=1e-9)), Drops(log)
    readings = Readings(log, RecentStudies(workspace.recent, log.hashed, 7), Outbox(workspace.outbox), drops, True)

    def film(case, at, **changes):
        path = tmp_path / f"film-{len(list(tmp_path.glob('film-*')))}"
        layouts.write_dicom(path, case, at, **{"SeriesInstanceUID": "1.2.4"} | changes)
        return path

    def receive(*paths, is_sent=True):
        for path in paths:
            inbox.store(read_header(path), Path(path).read_bytes())
        finish(inbox.complete_studies(32), predictor, readings, inbox)
        documents = sorted(map(pydicom.dcmread, workspace.outbox.iterdir()), key=lambda document: document.Modality)
        for path in list(workspace.outbox.iterdir()) if is_sent else ():
            path.unlink()
        return documents

    def dropped():
        drops.save()
        return recent_drops(log)

    def logged():
        studies = read_log(log, version_of(predictor))
        return studies.facts if studies else []

    return SimpleNamespace(
        film=film, receive=receive, dropped=dropped, logged=logged, log=log, inbox=inbox, readings=readings
    )
