"""The workspace's Prefect server, Prefect worker and MLflow UI. They listen on loopback and stop with this process."""

import logging
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.mlflow.tracking import tracking_uri, without_password
from glve_cedt.infra.storage.workspace import Workspace, alive, exclusive, under_way

HOST = "127.0.0.1"
START_SECONDS = 300
TRAINING_MODE = "workflowType=machine_learning"  # without it, MLflow opens its GenAI mode, which has no registry

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    name: str
    process: subprocess.Popen[bytes]
    log: Path
    url: str = ""

    def check(self) -> None:
        if self.process.poll() is not None:
            raise GlveError(f"The {self.name} stopped. Its log is {self.log}.")

    def wait_for(self, path: str) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            try:
                with direct.open(self.url + path, timeout=5):
                    return
            except OSError:
                time.sleep(0.2)
        raise GlveError(f"The {self.name} didn't start within {START_SECONDS} seconds. Its log is {self.log}.")


@contextmanager
def announced(workspace: Workspace, server: str, url: str) -> Iterator[None]:
    """Let the workspace's other commands find this server."""
    with under_way(workspace, "up", server) as marker:
        marker.write_text(url)
        try:
            yield
        finally:
            marker.unlink()


def runs_page(experiment_id: str, run_id: str | None = None, file: str | None = None) -> str:
    """The place in MLflow's UI of an experiment's runs, of one run, or of one of its files."""
    parts = ["experiments", experiment_id, "runs", run_id, f"artifacts/{file}" if file else None]
    return f"#/{'/'.join(filter(None, parts))}?{TRAINING_MODE}"


def version_page(version: str) -> str:
    """The place in MLflow's UI of a version such as `glve-cedt/3`."""
    return f"#/models/{version.replace('/', '/versions/')}?{TRAINING_MODE}"


def mlflow_link(workspace: Workspace, page: str) -> str | None:
    """Link to a page of the team's MLflow UI, or of that of a running `glve up`."""
    uri = tracking_uri(workspace)
    ui = without_password(uri).rstrip("/") if uri.startswith("http") else announcement(workspace, "mlflow")
    return f"{ui}/{page}" if ui else None


def announcement(workspace: Workspace, server: str) -> str | None:
    """Return the address of this server of a running `glve up`."""
    return next((marker.read_text() for marker in alive(workspace, "up") if marker.name == server), None)


@contextmanager
def prefect_server(
    workspace: Workspace, port: int, ui: bool, meanwhile: Callable[[str], object] | None = None
) -> Iterator[Service]:
    """`meanwhile` is called with the API's address while the server starts."""
    port = free_port(port, "--prefect-port")
    url = f"http://{HOST}:{port}"
    variables = {
        "PREFECT_HOME": str(workspace.prefect),
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_SERVER_UI_ENABLED": str(ui),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.prefect / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url,  # by default any web page could start a flow
        "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_API_BLOCKS_REGISTER_ON_START": str(ui),
    }
    command = ["uvicorn", "--factory", "prefect.server.api.server:create_app", "--host", HOST, "--port", str(port)]
    command += ["--no-access-log"]
    with ExitStack() as stack:
        with exclusive(workspace, "prefect"):  # the first start creates the database
            workspace.prefect.mkdir(exist_ok=True)
            unfinished = workspace.prefect / "migrating"
            if unfinished.exists() or not (workspace.prefect / "prefect.db").exists():
                unfinished.touch()  # a new database whose migrations are interrupted never opens again
                for file in workspace.prefect.glob("prefect.db*"):
                    file.unlink()
            server = stack.enter_context(_start("Prefect server", command, workspace, variables, url))
            if meanwhile:
                meanwhile(f"{url}/api")
            server.wait_for("/api/health")
            unfinished.unlink(missing_ok=True)
        yield server


def prefect_worker(workspace: Workspace, api_url: str, pool: str) -> AbstractContextManager[Service]:
    command = ["prefect", "worker", "start", "--pool", pool, "--type", "process", "--install-policy", "never"]
    variables = {"PREFECT_API_URL": api_url, "GLVE_HOME": str(workspace.root), "PREFECT_WORKER_QUERY_SECONDS": "3"}
    return _start("Prefect worker", command, workspace, variables)


def mlflow_ui(workspace: Workspace, port: int) -> AbstractContextManager[Service]:
    port = free_port(port, "--mlflow-port")
    command = ["mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--backend-store-uri", tracking_uri(workspace), "--allowed-hosts", f"{HOST}:{port},localhost:{port}"]
    command += ["--default-artifact-root", workspace.mlflow_artifacts.as_uri()]
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return _start("MLflow UI", command, workspace, variables, f"http://{HOST}:{port}")


def choose_port(given: int | None, usual: int, option: str) -> int:
    """Return the port that the user gave. Without one, return the usual port or, if that is busy, any free one."""
    if given is not None:
        return free_port(given, option)
    try:
        return free_port(usual, option)
    except InputError:
        port = free_port(0, option)
        log.info("Port %d is busy, so port %d is used in its place.", usual, port)
        return port


def free_port(port: int, option: str) -> int:
    """Return `port` if nothing listens on it. Port 0 asks for any free one."""
    try:
        with socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise InputError(f"Can't listen on port {port}: {os.strerror(error.errno or 0)}. Pass {option}.") from None


@contextmanager
def _start(
    name: str, module: Sequence[str], workspace: Workspace, variables: Mapping[str, str], url: str = ""
) -> Iterator[Service]:
    log_file = workspace.logs / f"{name.lower().replace(' ', '-')}.log"
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with (
        log_file.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-m", "glve_cedt.infra.stopping", sys.executable, "-m", *module],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=workspace.logs,
            env={**os.environ, **variables},
            start_new_session=True,  # Ctrl-C reaches only this process, which stops the services in order
        ) as process,
    ):
        try:
            yield Service(name, process, log_file, url)
        finally:  # closing the pipe is not enough while a forked process, such as a loader's worker, has it too
            process.communicate(b"stop")
