import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest
import requests
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.components.data.ingest import ingest
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.storage import s3


@pytest.fixture
def put(bucket):
    client = boto3.Session().client("s3")
    return lambda key, content="": client.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=content)


def test_round_trip(bucket, tmp_path):
    (tmp_path / "a é.txt").write_text("content")
    uri = f"{bucket}/folder/a é.txt"
    s3.upload(tmp_path / "a é.txt", uri)
    s3.download(uri, tmp_path / "back" / "b.txt")
    assert (tmp_path / "back" / "b.txt").read_text() == "content"
    assert [s3.exists(f"{bucket}/{key}") for key in ("folder", "fold")] == [True, False]
    s3.delete(f"{bucket}/folder")
    assert s3.exists(uri)
    s3.delete(f"{bucket}/folder/")
    assert not s3.exists(uri)


def test_a_listing_goes_past_one_page(bucket):
    keys = [f"data/{number:04}" for number in range(1010)]
    for key in [*keys, "data/", "data-other/x"]:
        # Straight into the server's store: a thousand requests would take ten seconds.
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(bucket.removeprefix("s3://"), key, b"")
    assert [item.uri for item in s3.list_objects(f"{bucket}/data")] == [f"{bucket}/{key}" for key in keys]


def test_the_local_copy_follows_the_bucket_and_fetches_only_changes(bucket, put, workspace):
    for key in ("same", "deep/edited", "removed"):
        put(f"data/{key}", "old")
    folder = s3.local_copy(f"{bucket}/data", workspace)
    fetched = (folder / "same").stat().st_mtime_ns
    put("data/deep/edited", "new")
    s3.delete(f"{bucket}/data/removed")
    assert s3.local_copy(f"{bucket}/data/", workspace) == folder
    assert s3.local_copy(f"{bucket}/data/same", workspace).stat().st_mtime_ns == fetched
    assert (folder / "deep" / "edited").read_text() == "new"
    assert not (folder / "removed").exists()


def test_a_key_can_not_leave_the_cache(bucket, put, workspace):
    put("data/../../../../x")
    with pytest.raises(InputError, match="leave the cache"):
        s3.local_copy(f"{bucket}/data", workspace)


def test_data_sets_and_tables_are_ingested_from_s3(bucket, put, workspace, tmp_path):
    iu, _ = write_demo_data(tmp_path, studies=5, labelled=0, seed=0)
    s3.upload(iu, f"{bucket}/iu")
    assert ingest("iu-xray", f"{bucket}/iu", workspace).fingerprint == ingest("iu-xray", iu, workspace).fingerprint
    first, second, *_ = (Path("iu") / path.relative_to(iu) for path in iu.rglob("*.png"))
    put("t/s.csv", f"id,patient,images,report\na,1,../{first},Ok\nb,2,{bucket}/{second},Ok\nc,3,x.png,Ok")
    manifest = ingest("studies", f"{bucket}/t/s.csv", workspace)
    assert (manifest.rows, manifest.excluded) == (2, {"image missing": 1})


def test_wrong_addresses_get_one_message(bucket, workspace):
    for uri in (f"{bucket}/nothing", "s3://no-such-bucket/x", "s3://", "s3://bad name/x"):
        with pytest.raises(InputError, match=uri):
            s3.local_copy(uri, workspace)


def test_a_server_that_is_away_is_tried_for_half_a_minute_and_then_reported(bucket, monkeypatch):
    pauses = []
    monkeypatch.setattr("botocore.endpoint.time.sleep", pauses.append)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(GlveError, match="couldn't be reached"):
            s3.list_objects(bucket)
    assert 30 <= sum(pauses) <= 40


def test_folder_markers_without_a_slash_are_folders(bucket, put, workspace):
    put("data/iu")
    assert s3.local_copy(f"{bucket}/data/iu", workspace).is_file()
    for key in ("data", "data/iu/images", "data/iu/images/a.png"):
        put(key)
    folder = s3.local_copy(f"{bucket}/data/iu", workspace)
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["a.png"]


def test_rights_below_a_folder_are_enough(bucket, put, workspace, s3_endpoint, monkeypatch):
    """moto doesn't check a listing's prefix, so a proxy in front of it refuses as S3 does."""
    for key in ("data/iu/a.png", "data/other/b.png"):
        put(key, "image")

    class Guard(BaseHTTPRequestHandler):
        def do_GET(self):
            address = urlsplit(self.path)
            key = parse_qs(address.query).get("prefix", [address.path[1:].partition("/")[2]])[0]
            answer = requests.request(self.command, s3_endpoint + self.path, headers=self.headers, proxies={"http": ""})
            allowed = key.startswith("data/iu/") and answer.status_code != 404
            self.send_response(answer.status_code if allowed else 403)
            for name in ("Content-Length", "ETag") if allowed else ():
                self.send_header(name, answer.headers.get(name))
            self.end_headers()
            self.wfile.write(answer.content if allowed else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Guard) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        assert (s3.local_copy(f"{bucket}/data/iu", workspace) / "a.png").read_text() == "image"
        assert not s3.exists(f"{bucket}/data/iu/missing.png")
        with pytest.raises(InputError, match="was denied"):
            s3.local_copy(f"{bucket}/data/other", workspace)
        proxy.shutdown()
