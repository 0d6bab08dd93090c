import os
import signal
import subprocess
import threading
import time
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
import torch

from glve_cedt.components.training.loader import WORTH_WORKERS, Loader, seeded, worker_count

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr("glve_cedt.components.training.loader.cores", lambda: 16)


def with_shared_memory(monkeypatch, tmp_path, free):
    monkeypatch.setattr("glve_cedt.components.training.loader.SHARED_MEMORY", tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=free))


def draw():
    return {"random": torch.rand(3), "process": torch.tensor(os.getpid())}


def one_pass(loader, count):
    batches = list(loader((partial(seeded, draw, seed) for seed in range(count)), count, CPU))
    return torch.stack([batch["random"] for batch in batches]), {batch["process"].item() for batch in batches}


def test_workers_read_a_long_pass_as_this_process_would_and_end_with_the_loader():
    loader, state = Loader(), torch.get_rng_state()
    short, here = one_pass(loader, 3)
    long, workers = one_pass(loader, WORTH_WORKERS)
    assert here == {os.getpid()} and here < workers  # this process loads the first batch
    assert torch.equal(short, long[:3]) and len(long.unique(dim=0)) == WORTH_WORKERS
    assert one_pass(loader, 3)[1] <= workers
    assert torch.equal(torch.get_rng_state(), state)
    del loader
    assert not any(map(psutil.pid_exists, workers - here))


def test_workers_end_with_an_owner_whose_own_method_gave_the_last_pass():
    class Owner:
        def batch_load(self, _):
            return draw

    owner = Owner()
    owner.loader = Loader()
    batches = owner.loader(map(owner.batch_load, range(WORTH_WORKERS)), WORTH_WORKERS, CPU)
    workers = {batch["process"].item() for batch in batches} - {os.getpid()}
    del owner, batches
    assert not any(map(psutil.pid_exists, workers))


def test_without_room_for_a_worker_no_thread_reseeds_the_generator_that_dropout_uses(monkeypatch):
    monkeypatch.setattr("glve_cedt.components.training.loader.worker_count", lambda device, size: 0)
    loads = [lambda: {"thread": torch.tensor(threading.get_ident())}] * WORTH_WORKERS
    assert {batch["thread"].item() for batch in Loader()(loads, WORTH_WORKERS, CPU)} == {threading.get_ident()}


@pytest.mark.parametrize("gigabytes", [0.064, 0.5, 1, 2, 64])
def test_the_workers_batches_of_rad_dino_features_fit_the_shared_memory(monkeypatch, tmp_path, gigabytes):
    batch = 32 * 37 * 37 * 768 * 2
    with_shared_memory(monkeypatch, tmp_path, gigabytes * 10**9)
    workers = worker_count(torch.device("cuda"), batch)
    assert (workers > 0) == (gigabytes >= 1) and (workers == 12) == (gigabytes == 64)
    assert not workers or (2 * workers + 5) * batch < gigabytes * 10**9


def large():
    return draw() | {"random": torch.rand(10_000)}


def test_workers_are_counted_again_when_the_batches_grow(monkeypatch, tmp_path):
    with_shared_memory(monkeypatch, tmp_path, 100_000)
    loader = Loader()
    assert len(one_pass(loader, WORTH_WORKERS)[1]) > 1
    assert {batch["process"].item() for batch in loader([large] * WORTH_WORKERS, WORTH_WORKERS, CPU)} == {os.getpid()}


@pytest.mark.skipif(not hasattr(signal, "sigwaitinfo"), reason="this system doesn't say who sent a signal")
def test_a_worker_outlives_a_sigterm_that_its_parent_didnt_send(monkeypatch):
    def after_a_signal():
        subprocess.run(["sh", "-c", f"kill -TERM {os.getpid()}"], check=True)
        time.sleep(0.2)
        return {"pid": torch.tensor(os.getpid())}

    monkeypatch.setattr("glve_cedt.components.training.loader._Batches.__getitem__", lambda *_: after_a_signal())
    monkeypatch.setattr("glve_cedt.components.training.loader.WORTH_WORKERS", 1)
    monkeypatch.setattr("glve_cedt.components.training.loader.worker_count", lambda device, size: 1)
    _, second, third = Loader()([dict] * 3, 3, torch.device("cpu"))
    assert second["pid"] == third["pid"] != os.getpid()
