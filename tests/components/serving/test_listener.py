import os

import pandas as pd
import pytest
from fixtures import layouts

from glve_cedt.components.serving import listener
from glve_cedt.components.serving.listener import RecentStudies
from glve_cedt.components.serving.pacs import Inbox

CASE, OTHER = [case for case in layouts.cases(30) if len(case.views) == 2][:2]
FRONTAL = next(at for at, view in enumerate(CASE.views) if view in ("PA", "AP"))
LATERAL = 1 - FRONTAL


def referenced(document, sequence="CurrentRequestedProcedureEvidenceSequence"):
    series = (series for study in document.get(sequence, ()) for series in study.ReferencedSeriesSequence)
    return {item.ReferencedSOPInstanceUID for own in series for item in own.ReferencedSOPSequence}


def uid(at):
    return f"1.2.3.{CASE.number}.{at}"


def test_a_late_view_gives_the_reading_of_both_views_and_a_repeat_gives_none(site, predictor, workspace):
    frontal, lateral = site.film(CASE, FRONTAL), site.film(CASE, LATERAL)
    [first] = site.receive(frontal)
    [second] = site.receive(lateral)
    assert referenced(second) == {uid(0), uid(1)}
    assert referenced(second, "PredecessorDocumentsSequence") == {first.SOPInstanceUID}
    assert site.receive(frontal, lateral) == [] and site.dropped() == {"repeated or late study": 1}
    last = pd.read_parquet(workspace.predictions).sort_values("logged_at").iloc[-1]
    expected = predictor.read(frontal, lateral).probabilities["cardiomegaly"]
    assert last["cardiomegaly_probability"] == pytest.approx(expected, abs=1e-5)
    assert site.logged()["accession"].tolist() == [site.log.hashed(f"A{CASE.number:05}")]
    kept = b"".join(path.read_bytes() for path in workspace.root.rglob("*") if path.is_file()).lower()
    assert not any(secret in kept for secret in (b"marlowe", b"mrn7", b"a0000"))


@pytest.mark.parametrize("note_comes_first", [False, True])
def test_a_film_that_is_withdrawn_before_it_is_read_gets_no_report(site, tmp_path, note_comes_first):
    film, note = site.film(CASE, FRONTAL), layouts.write_rejection_note(tmp_path / "note", CASE, FRONTAL, "113038")
    assert (site.receive(note) + site.receive(film) if note_comes_first else site.receive(film, note)) == []
    assert not len(site.logged()) and "withdrawn before it was read" in site.dropped()


def test_a_report_is_withdrawn_with_its_film_and_a_retake_that_came_before_is_read(site, tmp_path):
    [first] = site.receive(site.film(CASE, FRONTAL))
    assert site.receive(site.film(CASE, FRONTAL, SOPInstanceUID=uid(7))) == []
    withdrawal, second = site.receive(layouts.write_rejection_note(tmp_path / "note", CASE, FRONTAL))
    assert withdrawal.Modality == "KO" and referenced(withdrawal) == {first.SOPInstanceUID}
    assert referenced(second) == {uid(7)} and len(site.logged()) == 1
    [withdrawal] = site.receive(layouts.write_rejection_note(tmp_path / "note", CASE, 7))
    assert referenced(withdrawal) == {second.SOPInstanceUID} and not len(site.logged())


def test_a_report_that_still_waits_for_the_pacs_is_not_sent_once_its_film_is_withdrawn(site, tmp_path):
    site.receive(site.film(CASE, FRONTAL), is_sent=False)
    documents = site.receive(layouts.write_rejection_note(tmp_path / "note", CASE, FRONTAL))
    assert [document.Modality for document in documents] == ["KO"]


@pytest.mark.parametrize("was_read", [False, True])
def test_a_corrected_copy_wins(site, was_read):
    wrong = [site.film(CASE, at, PatientID="WRONG") for at in (0, 1)]
    earlier = site.receive(*wrong) if was_read else []
    *withdrawals, report = site.receive(*(() if was_read else wrong), site.film(CASE, FRONTAL, PatientID="RIGHT"))
    assert report.PatientID == "RIGHT" and referenced(report) == {uid(FRONTAL)}
    assert list(map(referenced, withdrawals)) == [{document.SOPInstanceUID} for document in earlier]
    assert site.logged()["patient"].tolist() == [site.log.hashed("RIGHT")]


def test_another_patient_under_a_logged_uid_is_said_to_be_and_changes_nothing(site, caplog):
    site.receive(site.film(CASE, FRONTAL, PatientID="ONE"))
    assert site.receive(site.film(CASE, FRONTAL, PatientID="TWO", SOPInstanceUID="1.9")) == []
    assert "another patient's" in caplog.text and site.logged()["patient"].tolist() == [site.log.hashed("ONE")]


def test_a_resend_of_a_failed_study_is_read_and_a_broken_late_film_leaves_its_reading(site):
    def cut_short(at):
        path = site.film(CASE, at)
        path.write_bytes(path.read_bytes()[:-900])
        return path

    assert site.receive(cut_short(FRONTAL)) == [] and site.logged()["outcome"].tolist() == ["failed"]
    assert len(site.receive(site.film(CASE, FRONTAL))) == 1
    assert site.receive(cut_short(LATERAL)) == [] and site.logged()["outcome"].tolist() == ["read"]


@pytest.mark.parametrize("views", [{}, {"ViewPosition": ""}])
def test_two_views_with_one_instance_uid_are_both_read(site, workspace, views):
    site.receive(*(site.film(CASE, at, SOPInstanceUID="1.9", **views) for at in (0, 1)))
    assert pd.read_parquet(workspace.predictions)["views"].tolist() == ["frontal and lateral"]


def test_a_study_that_raises_is_set_aside_until_the_next_start_and_the_others_go_on(site, workspace, monkeypatch):
    sound = listener.patient_and_study

    def failing(path):
        if b"POISON" in workspace.inbox.joinpath(path).read_bytes():
            raise ZeroDivisionError("Marlowe")
        return sound(path)

    monkeypatch.setattr(listener, "patient_and_study", failing)
    [report] = site.receive(site.film(OTHER, 0, ViewPosition="PA"), site.film(CASE, FRONTAL, StationName="POISON"))
    assert report.AccessionNumber == f"A{OTHER.number:05}" and site.dropped() == {"set aside": 1}
    assert not site.inbox.complete_studies(9)
    assert len(Inbox(workspace.inbox, site.log.hashed, site.inbox.settings).complete_studies(9)) == 1


def test_a_kill_after_the_log_was_written_neither_logs_nor_sends_twice(site, workspace, monkeypatch):
    save = RecentStudies.save

    def killed(self, study, recent, pictures):
        if recent.revision:
            raise KeyboardInterrupt
        save(self, study, recent, pictures)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RecentStudies, "save", killed)
        site.receive(site.film(CASE, FRONTAL))
    assert len(site.receive()) == len(pd.read_parquet(workspace.predictions)) == 1


def test_a_study_is_forgotten_after_its_days_and_then_stays_as_it_is_logged(site, workspace):
    site.receive(site.film(CASE, FRONTAL))
    os.utime(next(workspace.recent.iterdir()), (0, 0))
    site.readings.recent.prune()
    assert not any(workspace.recent.iterdir())
    assert site.receive(site.film(CASE, LATERAL)) == [] and site.dropped() == {"repeated or late study": 1}
