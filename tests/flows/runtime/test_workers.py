"""No GPU is at hand, so PyTorch's answers about the machine are replaced."""

import os
import subprocess
import sys
from types import SimpleNamespace

import dask
import pytest
import torch

from glve_cedt.flows.runtime.workers import local_worker_count
from glve_cedt.infra import devices
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.machine import SHORT_SPINS
from glve_cedt.infra.servers import free_port
from glve_cedt.infra.settings_loading import load_settings


@pytest.fixture
def machine(monkeypatch):
    def with_hardware(cores=2, gigabytes=24, gpus=0, kernel_fault=None):
        monkeypatch.setattr("glve_cedt.flows.runtime.workers.usable_threads", lambda: cores)
        monkeypatch.setattr("distributed.system.MEMORY_LIMIT", gigabytes * 10**9)
        monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=gigabytes * 10**9))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(devices, "_kernel_fault", lambda: kernel_fault)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return with_hardware


@pytest.fixture
def old_driver(machine, tmp_path, monkeypatch):
    machine()
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 535.104'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("hardware", "changes", "jobs", "workers"),
    [
        ({}, [], 2, 2),
        ({}, [], 3, 3),
        ({}, [], 4, 2),
        ({}, [], 1, 1),
        ({"cores": 1}, [], 3, 1),
        ({"cores": 64}, [], 3, 3),
        ({"gigabytes": 8}, [], 3, 1),
        ({}, ["extractor.backbone=resnet101"], 3, 1),
        ({}, ["train.devices=2"], 3, 1),
        ({}, ["cluster.workers=2"], 3, 2),
        ({"gpus": 1}, [], 3, 1),
        ({"gpus": 4}, [], 5, 4),
        ({"gpus": 4}, ["train.devices=2"], 5, 2),
        ({"gpus": 4}, ["device=cuda:1"], 5, 1),
    ],
)
def test_the_workers_suit_the_machine(machine, hardware, changes, jobs, workers):
    machine(**hardware)
    assert local_worker_count(load_settings("cpu", overrides=changes), jobs) == workers


@pytest.mark.parametrize(
    ("hardware", "changes", "cause"),
    [
        ({"gpus": 1}, ["cluster.workers=2"], "needs 2 GPUs, and this machine has 1"),
        ({"gpus": 2}, ["cluster.workers=2", "train.devices=2"], "needs 4 GPUs"),
        ({"gpus": 2}, ["cluster.workers=2", "device=cuda:0"], "can't go with device=cuda:0"),
        ({"gpus": 1}, ["device=cuda:1"], "no such device"),
        ({}, ["device=mps"], "no such device"),
        ({"gpus": 1, "kernel_fault": "no kernel image is available"}, [], "no kernel image"),
    ],
)
def test_what_the_machine_cant_do_is_refused_before_any_work(machine, glve_here, tmp_path, hardware, changes, cause):
    machine(**hardware)
    done = glve_here("demo", *(f"--set={change}" for change in changes), home=tmp_path / "home", status=2)
    assert cause in done.stderr and not (tmp_path / "home" / "steps").exists()


def test_so_is_a_scheduler_that_doesnt_answer(glve_here, tmp_path):
    changes = [f"--set=cluster.scheduler=tcp://127.0.0.1:{free_port(0, '')}", "--set=storage.uri=s3://unused"]
    servers = dict.fromkeys(("MLFLOW_TRACKING_URI", "PREFECT_API_URL"), f"http://127.0.0.1:{free_port(0, '')}")
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        assert "Dask scheduler" in glve_here("demo", *changes, home=tmp_path, status=1, env=servers).stderr


@pytest.mark.usefixtures("old_driver")
def test_a_card_with_an_old_driver_stops_training_and_is_named_in_prediction(monkeypatch, caplog):
    with pytest.raises(InputError, match=r"Tesla T4, driver 535.*device=cpu"):
        devices.training_device("auto")
    assert devices.prediction_device("auto").type == "cpu" and "Tesla T4" in caplog.text
    assert devices.training_device("cpu").type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.training_device("auto").type == "cpu"


def test_idle_threads_sleep_unless_the_user_chose_otherwise():
    def spin_count(**chosen):
        env = {name: value for name, value in os.environ.items() if name not in SHORT_SPINS} | chosen
        code = "import glve_cedt, os, sys; assert 'numpy' not in sys.modules; print(os.environ.get('GOMP_SPINCOUNT'))"
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stdout.strip()

    assert (spin_count(), spin_count(OMP_WAIT_POLICY="ACTIVE")) == (SHORT_SPINS["GOMP_SPINCOUNT"], "None")
