"""Against a stand-in for Hugging Face that names each model's newest revision, and can give none of its files."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.storage.downloads import hub_folder

pytestmark = pytest.mark.server

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def asked(monkeypatch, tmp_path):
    paths = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200 if self.path.endswith("/revision/main") else 403)
            self.end_headers()
            self.wfile.write(json.dumps({"id": "our/model", "sha": NEW}).encode())

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        yield paths
        server.shutdown()


def test_files_that_were_fetched_before_serve_and_the_hub_is_asked_once(asked, tmp_path):
    model = tmp_path / "models--our--model"
    for name, text in {"refs/main": OLD, f"snapshots/{OLD}/config.json": "{}"}.items():
        (model / name).parent.mkdir(parents=True)
        (model / name).write_text(text)
    assert hub_folder("our/model", ("config.json",), "name them") == model / "snapshots" / OLD
    assert asked
    asked.clear()
    assert hub_folder("our/model", ("config.json",), "name them").name == OLD and not asked


def test_without_them_the_error_gives_a_way_out(asked):
    with pytest.raises(GlveError, match=r"Couldn't download our/other .* download weights.* or name them"):
        hub_folder("our/other", ("config.json",), "name them")
