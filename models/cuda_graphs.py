"""CUDA graphs. Launching a small kernel from Python takes longer than running it, and a graph launches thousands."""

from collections import Counter
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

PLAIN_CALLS = 2  # for each set of shapes before it is recorded: libraries set themselves up in the first
MOST_GRAPHS = 64

Tensors = dict[str, Tensor]


class Graphed:
    """Calls `function` or, on CUDA, replays the kernels that it launched for the same shapes.

    So the function may neither wait for the GPU nor depend on a Python value that changes.
    """

    def __init__(self, function: Callable[[Tensors], Tensors]) -> None:
        self.function = function
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensors, Tensors]] = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        if not next(iter(inputs.values())).is_cuda or torch.cuda.is_current_stream_capturing():
            return self.function(inputs)
        shapes = tuple((name, value.shape, value.dtype, value.device) for name, value in inputs.items())
        if shapes not in self._graphs:
            self._calls[shapes] += 1
            if self._calls[shapes] <= PLAIN_CALLS or len(self._graphs) >= MOST_GRAPHS:
                return self.function(inputs)
            self._graphs[shapes] = self._record(_copies(inputs))
        graph, given, outputs = self._graphs[shapes]
        for name, value in inputs.items():
            given[name].copy_(value)
        graph.replay()
        return _copies(outputs)

    def _record(self, inputs: Tensors) -> tuple[torch.cuda.CUDAGraph, Tensors, Tensors]:
        """The graphs share their memory, since one runs at a time and its outputs are copied."""
        graph, pool = torch.cuda.CUDAGraph(), next((other.pool() for other, _, _ in self._graphs.values()), None)
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):  # the loader's thread uses CUDA too
            return graph, inputs, self.function(inputs)


def _copies(tensors: Tensors) -> Tensors:
    return {name: value.clone() for name, value in tensors.items()}
