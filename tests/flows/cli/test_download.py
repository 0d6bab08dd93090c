import hashlib
import json
import random
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from glve_cedt.components.reader import starting_point
from glve_cedt.flows.cli.training import app
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.storage import downloads
from glve_cedt.infra.storage.downloads import RemoteFile, fetch

CONTENT = random.Random(0).randbytes(30_000)


class Handler(BaseHTTPRequestHandler):
    """Answers each request with the next fault of the server's script, and well once that has run out."""

    def do_GET(self):
        fault = self.server.script.pop(0) if self.server.script else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        if isinstance(fault, int):
            self.send_error(fault)
            return
        start = 0 if fault == "no ranges" else start
        body = b"\n<!DOCTYPE html><p>Sign in" if fault == "page" else CONTENT[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.end_headers()
        self.wfile.write(body[:10_000] if fault == "drop" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "PAUSES_SECONDS", (0, 0))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.starts, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def file(server):
    return RemoteFile("a.tgz", f"{server.url}/a.tgz", len(CONTENT), f"md5:{hashlib.md5(CONTENT).hexdigest()}")


@pytest.mark.parametrize(
    ("script", "starts"),
    [([], [0]), (["drop", 503, "drop"], [0, 10_000, 10_000, 20_000]), (["drop", "no ranges"], [0, 10_000])],
)
def test_a_broken_transfer_carries_on(server, file, tmp_path, script, starts):
    server.script = script
    assert fetch(file, tmp_path).read_bytes() == CONTENT
    fetch(file, tmp_path)
    assert server.starts == starts


@pytest.mark.parametrize(("faults", "cause"), [([503] * 3, "to resume"), ([404], "404"), (["page"], "web page")])
def test_a_failure_is_named_and_the_next_run_resumes(server, file, tmp_path, faults, cause):
    server.script = ["drop", *faults]
    with pytest.raises(GlveError, match=cause):
        fetch(file, tmp_path)
    assert not (tmp_path / file.name).exists()
    assert fetch(file, tmp_path).read_bytes() == CONTENT
    assert server.starts[-1] == 10_000


def test_a_wrong_checksum_never_gets_the_archives_name(file, tmp_path):
    with pytest.raises(GlveError, match="sha256 checksum"):
        fetch(replace(file, checksum="sha256:00"), tmp_path)
    assert not (tmp_path / file.name).exists()


def test_someone_elses_file_is_left_alone(file, tmp_path):
    (tmp_path / file.name).write_text("mine")
    with pytest.raises(GlveError, match="already there"):
        fetch(file, tmp_path)
    assert (tmp_path / file.name).read_text() == "mine"


def test_the_official_list_is_whole():
    assert [len(downloads.official_files(name)) for name in ("iu-xray", "chestxray14")] == [2, 12]


@pytest.mark.parametrize(
    ("dataset", "words"), [("iu-xray", ["CC BY-NC-ND", "annotation.json"]), ("chestxray14", ["credit", "Data_Entry"])]
)
def test_the_command_shows_the_licence_and_what_is_missing(server, file, tmp_path, monkeypatch, dataset, words):
    listed = [replace(file, url=""), replace(file, name="b.tgz", url="")]
    monkeypatch.setattr(downloads, "official_files", lambda dataset: listed)
    command = ["download", dataset, str(tmp_path / "new"), "--mirror", server.url, "--json", "--only"]
    result = CliRunner().invoke(app, [*command, "b.tgz"])
    assert json.loads(result.stdout)["files"] == [str(tmp_path / "new" / "b.tgz")]
    assert all(word in result.stderr for word in words)
    assert isinstance(CliRunner().invoke(app, [*command, "c.tgz"]).exception, InputError)


def test_it_ends_with_just_the_files_that_still_have_to_be_fetched_by_hand(server, file, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "official_files", lambda dataset: [file])
    (tmp_path / "BBox_List_2017.csv").touch()
    printed = CliRunner().invoke(app, ["download", "chestxray14", str(tmp_path)]).stdout
    assert f"Data_Entry_2017_v2020.csv, the label table, which is required, from {downloads.NIH_FOLDER}" in printed
    assert "test_list.txt" in printed and "BBox" not in printed


def test_weights_are_fetched_for_the_default_variant_and_the_papers(monkeypatch, tmp_path):
    def fetched(*options):
        return json.loads(CliRunner().invoke(app, ["download", "weights", *options, "--json"]).stdout)["files"]

    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, name: tmp_path / repository)
    monkeypatch.setattr(starting_point, "hub_file", downloads.hub_file.__wrapped__)
    assert fetched("--preset=tiny") == []
    assert fetched("--preset=paper") == [f"{tmp_path}/timm/resnet101.{tag}" for tag in ("a1_in1k", "tv_in1k")]
    assert fetched("--preset=paper", "--variant=r2gen") == [f"{tmp_path}/timm/resnet101.a1_in1k"]
