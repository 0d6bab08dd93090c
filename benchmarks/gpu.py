"""The speed of a `paper` training step on a CUDA GPU, also as a CUDA graph, and how often the host waits for the GPU.

Usage: python benchmarks/gpu.py [compile]. The batch is on the GPU already. `compile` also tries torch.compile, which
takes minutes.
"""

import math
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
from baseline.counting import Operations
from baseline.stand_ins import STUDIES, training_job
from baseline.timing import seconds

from glve_cedt.components.training.loader import Batch
from glve_cedt.components.training.step import OptimiserStep
from glve_cedt.components.writer.model import draft_reports
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.models import END
from glve_cedt.models.memory import RelationalMemory

WORDS, STEPS = 55, 5


def waits(work: Callable[[], object]) -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        work()
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def graphed(step: OptimiserStep, batch: Batch) -> Callable[[], None]:
    """Captures the step as a CUDA graph. The step must have been taken before, so that the libraries are set up."""
    for group in step.optimiser.param_groups:
        group["capturable"] = True
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step([batch], 1)
    return graph.replay


def main(frozen: bool, compiled: bool, folder: Path) -> None:
    changes = [f"train.freeze_extractor={frozen}", "train.learning_rate=1e-9", "train.extractor_learning_rate=1e-9"]
    settings = load_settings("paper", "glve-cedt", overrides=changes)
    job = training_job(settings, folder, STUDIES, WORDS, choose_device())
    [batch] = job.loader([job.batch_load(job.training, 1)], 1, job.features.device)
    step = OptimiserStep(job, settings.train, {})
    rates = []
    job.trained.train()

    def show(name: str, take: Callable[[], object], is_compiled: bool = False) -> None:
        rates.append(STUDIES * STEPS / seconds(lambda: [take() for _ in range(STEPS)], repeats=3))
        line = f"  {name}: {rates[-1]:,.0f} studies a second, {rates[-1] / rates[0]:.2f} times the first"
        if not is_compiled:  # counting would run the code as it was before compiling
            with Operations() as operations:
                take()
            line += f"; {operations.count:,} operations, {waits(take)} waits"
        print(line, flush=True)

    print("On cached features:" if frozen else "With the CNNs:")
    with mock.patch.object(RelationalMemory, "for_training", RelationalMemory.word_by_word):
        show("the memory's gradient by autograd", lambda: step([batch], 1))
        replaced = {"next_memory": "next_memory", "word_by_word": "for_training"}  # by each compiled method
        for part in replaced if compiled and frozen else ():
            started = time.monotonic()
            with mock.patch.object(RelationalMemory, replaced[part], torch.compile(getattr(RelationalMemory, part))):
                step([batch], 1)
                show(
                    f"with {part} compiled, in {time.monotonic() - started:.0f} s",
                    lambda: step([batch], 1),
                    is_compiled=True,
                )
    show("written out, as training does it", lambda: step([batch], 1))
    show("as a CUDA graph", graphed(step, batch))
    if compiled and not frozen:
        started = time.monotonic()
        for backbone in job.features.extractor.backbones:
            backbone.compile()
        step([batch], 1)
        show(
            f"with the CNNs compiled, in {time.monotonic() - started:.0f} s", lambda: step([batch], 1), is_compiled=True
        )
    if frozen:
        job.trained.eval().logits.bias.data[END] = -math.inf
        count = waits(lambda: draft_reports(job.writer, *job.features(batch)))
        print(f"  decoding {settings.text.max_tokens} tokens: {count} waits")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA GPU.")
        sys.exit()
    for frozen in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            main(frozen, "compile" in sys.argv, Path(folder))
