"""Fixtures import heavy libraries themselves, so that the process which only deals the tests out starts quickly."""

import gc
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import settings

import glve_cedt  # noqa: F401  (turns telemetry off before any library is imported)
from glve_cedt.flows.cli.main import main
from glve_cedt.infra.machine import keep_freed_memory
from glve_cedt.infra.mlflow import tracking
from glve_cedt.infra.steps.folder import StepContext
from glve_cedt.infra.storage.workspace import Workspace

# As the command line does.
gc.set_threshold(20_000)
keep_freed_memory()

# Results are compared between processes, so all of them get one thread. NumPy and PyTorch read this on import.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

pytest_plugins = ["fixtures.pipeline"]

SERVER_FIXTURES = {"s3_endpoint", "up"}  # other tests that start a server carry the mark themselves
SLOW_FIXTURES = ("small_model", "forked")

# A developer's own servers and credentials must never receive test data.
for name in list(os.environ):
    if name.startswith(("GLVE_", "MLFLOW_TRACKING", "MLFLOW_REGISTRY", "PREFECT_API", "AWS_ENDPOINT", "AWS_PROFILE")):
        del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Files are dealt out whole, the slowest first. Tests that share a worker's slow fixture go to one worker."""
    for item in items:
        shared = [name for name in SLOW_FIXTURES if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.nodeid.partition("::")[0]))
        if SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.server)
    items.sort(key=_slowness, reverse=True)
    gc.freeze()  # or each full garbage collection walks all the libraries that were just imported


def _slowness(item):
    slow_fixtures = [name in item.fixturenames for name in SLOW_FIXTURES]
    return *slow_fixtures, "end_to_end" in item.nodeid, bool(item.get_closest_marker("server"))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def chromium():
    """The browser's path."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    return shutil.which("chromium")


@pytest.fixture(scope="module")
def browser(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def forked():
    """Starts processes that needn't import the large libraries again."""
    from fixtures import forked

    return forked


@pytest.fixture(scope="session", autouse=True)
def mlflow_migrates_once(tmp_path_factory):
    """A new database takes MLflow seconds of migrations, so each workspace in this process gets a copy of the first."""
    first, create = tmp_path_factory.mktemp("mlflow") / "mlflow.db", tracking._create_database

    def copy(uri, artifacts):
        if not first.exists():
            create(f"sqlite:///{first}", artifacts)
        with closing(sqlite3.connect(shutil.copy(first, uri.removeprefix("sqlite:///")))) as database, database:
            database.execute("UPDATE experiments SET artifact_location = ?", [f"{artifacts}/0"])

    with mock.patch.object(tracking, "_create_database", copy):
        yield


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


@pytest.fixture
def glve_here(monkeypatch, capfd):
    """Like `glve`, but in this process, which has imported PyTorch and MLflow already."""

    def run(*arguments, home, status=0, env=None, cwd="."):
        log = logging.getLogger("glve_cedt")
        with monkeypatch.context() as patch, mock.patch.dict(os.environ, env or {}, GLVE_HOME=str(home)):
            patch.chdir(cwd)
            patch.setattr(sys, "argv", ["glve", *map(str, arguments)])
            patch.setattr(log, "handlers", [])
            patch.setattr(log, "propagate", True)
            capfd.readouterr()
            with pytest.raises(SystemExit) as ended:
                main()
        stdout, stderr = capfd.readouterr()
        assert ended.value.code == status, stderr
        assert "Traceback" not in stderr, stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return run


@pytest.fixture(scope="session")
def context_in():
    """What the step runner gives a step's function, with everything in one folder."""

    def context(folder, on_epoch=lambda history: None, **others):
        places = (Workspace(folder / "workspace"), "cpu", folder / "output", folder / "checkpoints")
        return StepContext(*places, on_epoch, **others)

    return context


@pytest.fixture(scope="session")
def small_model(context_in, tmp_path_factory):
    """A model that reads phantoms, in the workspace `home` and the folder `exported`. Tests leave both as they are."""
    from fixtures.small_model import register_small_model

    root = tmp_path_factory.mktemp("small-model")
    return register_small_model(root, context_in(root))


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    import boto3

    variables = {"ENDPOINT_URL": s3_endpoint, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    for name, value in (variables | {"DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    name = uuid.uuid4().hex
    boto3.Session().client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    """Writes a user's module into the current folder, as a new process would find it."""
    from glve_cedt.infra import own_code
    from glve_cedt.infra.steps import provenance

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(own_code.VARIABLE, "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget():
        for name in names:
            sys.modules.pop(name, None)
        provenance._spec.cache_clear()
        provenance._read_module.cache_clear()

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        names.add(name)
        forget()

    yield write
    forget()
