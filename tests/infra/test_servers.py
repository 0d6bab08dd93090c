import multiprocessing
import socket
import subprocess
import sys
import time

import psutil
import pytest

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import without_password
from glve_cedt.infra.servers import _start, choose_port


def test_a_server_and_its_children_end_when_the_pipe_closes():
    command = [
        sys.executable,
        "-m",
        "glve_cedt.infra.stopping",
        "sh",
        "-c",
        "sleep 600 & echo started; wait",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as wrapper:
        assert wrapper.stdout.readline() == b"started\n"
        assert len(psutil.Process(wrapper.pid).children(recursive=True)) == 2
        wrapper.stdin.close()
        assert wrapper.stdout.read() == b"", "the output ends only when every process that holds it has"


def test_a_server_is_stopped_although_a_forked_process_holds_its_pipe(workspace):
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[120])
    with _start("Waiting", ["timeit", "import time; time.sleep(600)"], workspace, {}):
        forked.start()
    assert forked.is_alive()
    forked.kill()


def test_a_busy_port_is_named_with_the_way_out():
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match=r"in use\. Pass --port"):
        choose_port(busy.getsockname()[1], 0, "--port")


def test_a_busy_default_port_gives_way_to_a_free_one():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert choose_port(None, busy.getsockname()[1], "--port") not in (0, busy.getsockname()[1])


def test_messages_leave_out_a_database_password():
    assert without_password("postgresql://mlflow:secret@db:5432/mlflow") == "postgresql://db:5432/mlflow"
