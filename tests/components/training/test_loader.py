import os
import threading
from functools import partial

import psutil
import torch

from glve_cedt.components.training.loader import WORTH_WORKERS, Loader, seeded

CPU = torch.device("cpu")


def draw():
    return {"random": torch.rand(3), "process": torch.tensor(os.getpid())}


def one_pass(loader, count):
    batches = list(loader((partial(seeded, draw, seed) for seed in range(count)), count, CPU))
    return torch.stack([batch["random"] for batch in batches]), {batch["process"].item() for batch in batches}


def test_workers_read_a_long_pass_as_this_process_would_and_end_with_the_loader():
    loader, state = Loader(), torch.get_rng_state()
    short, here = one_pass(loader, 3)
    long, workers = one_pass(loader, WORTH_WORKERS)
    assert here == {os.getpid()} and not here & workers
    assert torch.equal(short, long[:3]) and len(long.unique(dim=0)) == WORTH_WORKERS
    assert one_pass(loader, 3)[1] <= workers
    assert torch.equal(torch.get_rng_state(), state)
    del loader
    assert not any(map(psutil.pid_exists, workers))


def test_workers_end_with_an_owner_whose_own_method_gave_the_last_pass():
    class Owner:
        def batch_load(self, _):
            return draw

    owner = Owner()
    owner.loader = Loader()
    batches = owner.loader(map(owner.batch_load, range(WORTH_WORKERS)), WORTH_WORKERS, CPU)
    workers = {batch["process"].item() for batch in batches}
    del owner
    assert not any(map(psutil.pid_exists, workers))


def test_without_room_for_a_worker_no_thread_reseeds_the_generator_that_dropout_uses(monkeypatch):
    monkeypatch.setattr("glve_cedt.components.training.loader.worker_count", lambda device: 0)
    loads = [lambda: {"thread": torch.tensor(threading.get_ident())}] * WORTH_WORKERS
    assert {batch["thread"].item() for batch in Loader()(loads, WORTH_WORKERS, CPU)} == {threading.get_ident()}
