import os
import subprocess
import sys
import uuid
from pathlib import Path

import boto3
import pytest
from hypothesis import settings
from moto.server import ThreadedMotoServer

import glve_cedt  # noqa: F401  (turns telemetry off before any library is imported)
from glve_cedt.infra.storage.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

pytest_plugins = ["fixtures.models", "fixtures.pipeline"]

SERVER_FIXTURES = {"demo", "s3_endpoint", "up"}  # other tests that start a server carry the mark themselves

# A developer's own servers and credentials must never receive test data.
for name in list(os.environ):
    if name.startswith(("GLVE_", "MLFLOW_TRACKING", "MLFLOW_REGISTRY", "PREFECT_API", "AWS_ENDPOINT", "AWS_PROFILE")):
        del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes the tests that need `glve up`, so that it and the demo each run once, side by side."""
    for item in items:
        if SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.server)
        item.add_marker(pytest.mark.xdist_group("server" if "up" in item.fixturenames else "rest"))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return folder


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("GLVE_HOME", str(tmp_path / "workspace"))
    return Workspace.current()


@pytest.fixture(scope="session")
def glve():
    """Runs the command as a user does, and checks its exit status and that it shows no traceback."""

    def run(*arguments, home, status=0, env=None, **options):
        done = subprocess.run(
            [sys.executable, "-m", "glve_cedt", *map(str, arguments)],
            env={**os.environ, "GLVE_HOME": str(home), **(env or {})},
            capture_output=True,
            text=True,
            timeout=900,
            **options,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def s3_endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    variables = {"ENDPOINT_URL": s3_endpoint, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    for name, value in (variables | {"DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    name = uuid.uuid4().hex
    boto3.Session().client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"
