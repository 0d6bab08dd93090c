"""A training step as a CUDA graph, which launches its thousands of kernels at once. Training doesn't use one."""

from collections.abc import Callable

import torch

from glve_cedt.components.training.loader import Batch
from glve_cedt.components.training.step import OptimiserStep


def graphed(step: OptimiserStep, batch: Batch) -> Callable[[], None]:
    """Replays the step on this batch. The step must have been taken before, so that the libraries are set up."""
    for group in step.optimiser.param_groups:
        group["capturable"] = True
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(batch, 1)
    return graph.replay
