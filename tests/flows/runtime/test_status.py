import pytest

from glve_cedt.flows.runtime import status as module
from glve_cedt.flows.runtime.status import Status, status_text


def test_the_time_left_is_the_whole_flows_and_follows_the_pace(monkeypatch):
    now = 0
    monkeypatch.setattr(module.time, "monotonic", lambda: now)
    status = Status("train-glve-cedt")
    assert status.to_json()["seconds_left"] is None
    status.expect({"pretrain": 0, "seed 1 of 2": 500, "seed 2 of 2": 500})
    on_epoch = status.following("seed 1 of 2", 4, lambda history: None)
    now = 100
    assert status.seconds_left == 900
    now = 5000
    assert status.seconds_left == 500  # what has not begun is still to come
    now = 1000
    status.finish("seed 1 of 2")
    assert status.seconds_left == pytest.approx(500 * 1200 / 700, abs=1)  # it took twice as long as was estimated
    status.following("seed 2 of 2", 4, on_epoch)([{}, {}])
    status.begin("seed 1 of 2")  # as the flow does when it finds a worker's result
    assert status_text(status.to_json()).startswith(
        "train-glve-cedt: seed 2 of 2, epoch 3 of 4. 2 of 3 stages are done"
    )
