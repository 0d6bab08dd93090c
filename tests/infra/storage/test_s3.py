import socket
from pathlib import Path

import boto3
import pytest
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


def test_a_server_that_is_away_is_retried_and_then_reported(bucket, monkeypatch, caplog):
    caplog.set_level("DEBUG", "botocore.retries")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
        with pytest.raises(GlveError, match="couldn't be reached"):
            s3.list_objects(bucket)
    assert "Retry needed" in caplog.text
