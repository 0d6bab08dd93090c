import logging
import queue
from logging.handlers import QueueHandler

from glve_cedt.infra import progress


def test_a_silence_is_broken_by_the_innermost_activity(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "glve_cedt")
    lines = queue.Queue()
    monkeypatch.setattr(logging.getLogger("glve_cedt"), "handlers", [QueueHandler(lines)])
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0.05)

    def comes(activity):
        return any(lines.get(timeout=60).message.startswith(f"{activity}: still at work, after") for _ in range(100))

    with progress.doing("The flow"):
        with progress.doing("Scoring"):
            assert comes("Scoring")
        assert comes("The flow")
