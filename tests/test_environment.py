"""Things on a user's machine that have nothing to do with this project."""

import os
import subprocess
import sys

import pytest

from glve_cedt.infra.servers.local import free_port


def test_a_folder_named_dl_in_the_working_directory_does_no_harm(tmp_path):
    (tmp_path / "dl").mkdir()
    code = "import glve_cedt.components.inference.study_images, dl"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.server
def test_the_local_prefect_server_is_reached_despite_a_proxy(up, tmp_path):
    env = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"} | up.env
    env |= {"http_proxy": f"http://127.0.0.1:{free_port(0, '')}", "GLVE_HOME": str(tmp_path)}
    code = f"from glve_cedt.flows.runtime.in_process import prefect_client\nwith prefect_client({up.api!r}): pass"
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
