"""`glve listen` beside a real PACS, and beside plain DICOM peers."""

import io
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pydicom
import pytest
from fixtures import layouts
from fixtures.pacs import listening, orthanc, program, wait_until
from pynetdicom import AE, evt
from pynetdicom.sop_class import ComprehensiveSRStorage, Verification

from glve_cedt.components.data.images.dicom_headers import header_of
from glve_cedt.components.monitoring.log import PredictionLog, recent_drops
from glve_cedt.components.monitoring.logged_studies import read_log
from glve_cedt.infra.servers import free_port

pytestmark = pytest.mark.server

STUDIES = 200


def film(folder, case, at, **changes):
    path = folder / f"{case.number}-{at}.dcm"
    layouts.write_dicom(
        path, case, at, **{"SeriesInstanceUID": f"1.2.4.{case.number}", "StationName": "CR 1"} | changes
    )
    return path


def logged(workspace):
    return pd.concat(
        [pd.DataFrame(columns=["key"]), *map(pd.read_parquet, workspace.predictions.glob("*/[0-9]*.parquet"))]
    )


def store(port, *paths, title="MODALITY"):
    """Each file's status, or None if the association is refused."""
    entity, files = AE(title), list(map(pydicom.dcmread, paths))
    for sop_class in {Verification, *(file.SOPClassUID for file in files)}:
        entity.add_requested_context(sop_class, pydicom.uid.ExplicitVRLittleEndian)
    association = entity.associate("127.0.0.1", port)
    if not association.is_established:
        return None
    assert association.send_c_echo().Status == 0
    statuses = [association.send_c_store(file).Status for file in files]
    association.release()
    return statuses


def test_a_pacs_gets_one_report_for_each_study_though_the_listener_is_killed_twice(small_model, workspace, tmp_path):
    checkers, port = [[program("dciodvfy")], [program("dsrdump"), "+Pl", "+Pc"]], free_port(0, "")
    with orthanc(tmp_path / "pacs", port) as pacs, ThreadPoolExecutor(4) as pool:
        assert {link.laddr.ip for link in psutil.Process(pacs.pid).net_connections()} == {"127.0.0.1"}
        paths = [film(tmp_path, case, 0, ViewPosition="PA") for case in layouts.cases(STUDIES)]
        images = [pacs.call("instances", data=path.read_bytes()).json()["ID"] for path in paths]
        options = [f"--model={small_model.exported}", f"--port={port}", f"--send=ORTHANC@127.0.0.1:{pacs.port}"]
        options.append("--set=listen.quiet_seconds=0.5")

        def forward(share):
            for start in range(0, len(share), 10):
                wait_until(lambda: pacs.call("modalities/glve/store", json=share[start : start + 10]).ok)  # noqa: B023

        def reports():
            return pacs.call("tools/find", json={"Level": "Instance", "Query": {"Modality": "SR"}}).json()

        with listening(tmp_path / "out", *options):
            forwarded = [pool.submit(forward, images[start::4]) for start in range(4)]
            wait_until(lambda: len(list(workspace.inbox.iterdir())) > 10)
        with listening(tmp_path / "out", *options):
            wait_until(reports)
        with listening(tmp_path / "out", *options) as listener:
            wait_until(lambda: all(job.done() for job in forwarded) and len(reports()) >= STUDIES)
            assert pacs.call("modalities/glve/store", json=[reports()[0], images[0]]).ok, "routed back, and repeated"
            wait_until(lambda: not any([*workspace.inbox.iterdir(), *workspace.outbox.iterdir()]))
            assert "no chest radiograph (DICOM report)" in listener.said()
        assert len(reports()) == len(pacs.call("studies").json()) == STUDIES
        (tmp_path / "report.dcm").write_bytes(pacs.call(f"instances/{reports()[0]}/file").content)

    records = logged(workspace)
    assert len(records) == records["key"].nunique() == STUDIES and set(records["station"]) == {"CR 1"}
    stored = records.to_csv()
    assert not any(secret in stored.lower() for secret in ("marlowe", "mrn7", "a0000", "1.2.3."))
    verified, dumped = (
        subprocess.run([*tool, tmp_path / "report.dcm"], capture_output=True, text=True) for tool in checkers
    )
    assert "ComprehensiveSR" in verified.stderr and "Error" not in verified.stderr, verified.stderr
    assert dumped.returncode == 0 and "E:" not in dumped.stderr, dumped.stderr
    assert all(said in dumped.stdout for said in ("PRELIMINARY", "UNVERIFIED", "For research only", "8186001"))


def test_a_pacs_withdraws_and_corrects_films_and_sends_a_poisoned_header(small_model, workspace, tmp_path):
    port, (rejected, corrected, poisoned) = free_port(0, ""), layouts.cases(3)
    with orthanc(tmp_path / "pacs", port) as pacs:

        def forward(*paths):
            images = [pacs.call("instances", data=path.read_bytes()).json()["ID"] for path in paths]
            assert pacs.call("modalities/glve/store", json=images).ok

        def ours(modality):
            query = {"Level": "Instance", "Query": {"Modality": modality, "Manufacturer": "glve-cedt"}}
            files = (pacs.call(f"instances/{id}/file").content for id in pacs.call("tools/find", json=query).json())
            return [pydicom.dcmread(io.BytesIO(file)) for file in files]

        options = [f"--model={small_model.exported}", f"--port={port}", f"--send=ORTHANC@127.0.0.1:{pacs.port}"]
        with listening(tmp_path / "out", *options, "--set=listen.quiet_seconds=0.3"):
            assert store(port, layouts.poison(film(tmp_path, poisoned, 0, ViewPosition="PA"))) == [0]
            forward(film(tmp_path, rejected, 0, ViewPosition="PA"))
            forward(film(tmp_path, corrected, 0, ViewPosition="PA", PatientID="WRONG"))
            wait_until(lambda: len(ours("SR")) == 3)
            void = {
                report.SOPInstanceUID for report in ours("SR") if report.AccessionNumber != f"A{poisoned.number:05}"
            }
            forward(layouts.write_rejection_note(tmp_path / "note.dcm", rejected, 0))
            forward(film(tmp_path, corrected, 0, ViewPosition="PA", PatientID="RIGHT"))
            wait_until(lambda: len(ours("KO")) == 2 and len(ours("SR")) == 4)
        assert {instance for note in ours("KO") for instance in header_of(note).withdraws} == void
        assert "RIGHT" in {report.PatientID for report in ours("SR")}
    log = PredictionLog(workspace, None)
    assert set(read_log(log, "").facts["patient"]) == {
        log.hashed("RIGHT"),
        log.hashed(f"MRN{700_000 + poisoned.patient}"),
    }


def test_each_kind_of_object_and_caller_has_its_outcome_and_reports_wait_for_the_pacs(small_model, workspace, tmp_path):
    whole, mixed, other, late = [case for case in layouts.cases(30) if len(case.views) == 2][:4]
    pacs_port, received = free_port(0, ""), []
    options = [
        f"--model={small_model.exported}",
        "--port=0",
        "--allow=MODALITY@127.0.0.1",
        "--set=listen.quiet_seconds=1",
    ]
    with listening(tmp_path / "out", *options, f"--send=PACS@127.0.0.1:{pacs_port}") as listener:
        assert store(listener.port, title="STRANGER") is None
        paths = [
            film(tmp_path, whole, at, PatientName="Marlowe^Zoë", SpecificCharacterSet="ISO_IR 100") for at in (0, 1, 0)
        ]
        paths += [film(tmp_path, mixed, at, PatientID=str(at)) for at in (0, 1)]
        paths += [
            film(tmp_path, other, 0, Modality="CT"),
            film(tmp_path, late, 0, ViewPosition="PA", WindowCenter=-9000, WindowWidth=10),
        ]
        assert store(listener.port, *paths, film(tmp_path, other, 1, StudyInstanceUID="")) == [0] * 7 + [0xC000]
        wait_until(lambda: len(logged(workspace)) == 3 and "tried again" in listener.said())
        assert store(listener.port, paths[0]) == [0]
        pacs = AE("PACS")
        pacs.add_supported_context(ComprehensiveSRStorage)
        handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.encoded_dataset()) or 0)]
        pacs.start_server(("127.0.0.1", pacs_port), block=False, evt_handlers=handlers)
        wait_until(lambda: not any([*workspace.inbox.iterdir(), *workspace.outbox.iterdir()]))
        pacs.shutdown()
    records = logged(workspace)
    assert len(records) == 3 and "frontal and lateral" in set(records["views"]) and "failed" in set(records["outcome"])
    names = {str(pydicom.dcmread(io.BytesIO(report)).PatientName) for report in received}
    assert recent_drops(PredictionLog(workspace, None)) == dict.fromkeys(
        ("unknown caller", "other modality", "damaged header", "repeated or late study"), 1
    )
    [warning] = [said for warnings in records["warnings"][records["outcome"] != "failed"] for said in warnings]
    assert "Image 1" in warning and sum(warning.encode() in report for report in received) == 1
    assert len(received) == 2 and names == {"Marlowe^Zoë", "Marlowe^Imogen"}

    with listening(tmp_path / "out", *options, f"--set=listen.min_free_mb={10**9}") as listener:
        assert store(listener.port, film(tmp_path, other, 0)) == [0xA700] and not any(workspace.inbox.iterdir())


@pytest.mark.parametrize(
    ("option", "message"),
    [("--host=192.0.2.1", "--allow"), ("--send=PACS:104", "AET@HOST:PORT"), ("--ae-title=" + "A" * 17, "no AE title")],
)
def test_a_bad_address_is_refused_before_anything_listens(glve_here, tmp_path, option, message):
    assert message in glve_here("listen", option, home=tmp_path, status=2).stderr
