import time
from functools import partial

import pytest

from glve_cedt.infra.steps.runner import Steps


def work(*inputs, context) -> int:
    for folder in (context.output, context.checkpoints / "epoch-00001"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "weights").write_text("weights")
    return time.monotonic_ns()


@pytest.fixture
def run(workspace, monkeypatch):
    """Runs a step that passes for a function of the training loop's module."""
    monkeypatch.setattr(work, "__module__", "glve_cedt.components.training.loop")

    def run(*inputs, fresh=(), environment=None):
        return Steps(workspace, None, fresh).run("train", "Training", partial(work, *inputs), environment=environment)

    return run
