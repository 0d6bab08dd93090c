"""What a user's machine may have or lack: a stray folder, a proxy, a network."""

import os
import socket
import subprocess
import sys

import pytest


def test_a_folder_named_dl_in_the_working_directory_does_no_harm(tmp_path):
    (tmp_path / "dl").mkdir()
    code = "import glve_cedt.components.inference.study_images, dl"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.server
def test_the_local_prefect_server_is_reached_despite_a_proxy(up, tmp_path):
    env = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"} | up.env
    code = f"from glve_cedt.flows.runtime.in_process import prefect_client\nwith prefect_client({up.api!r}): pass"
    with socket.socket() as proxy:  # it never listens
        proxy.bind(("127.0.0.1", 0))
        env |= {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "GLVE_HOME": str(tmp_path)}
        subprocess.run([sys.executable, "-c", code], env=env, check=True)


def test_without_the_readers_starting_weights_a_run_stops(tmp_path):
    code = """
from glve_cedt.components.reader.starting_point import starting_point
from glve_cedt.infra.settings_loading import load_settings
settings = load_settings("cpu")
starting_point(settings.reader, settings.extractor)
"""
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode and "Couldn't download timm/efficientnet_b0.ra_in1k" in done.stderr
