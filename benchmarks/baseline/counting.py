"""Counting a computation's operations, and the points at which the host would wait for a GPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

READ_BY_THE_HOST = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_THE_DATA = {"nonzero", "masked_select", "unique"}
MADE_BY_THE_HOST = {"tensor", "new_tensor"}


class Operations(TorchDispatchMode):
    """Views don't count: they launch nothing."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.count += not operation.is_view
        return operation(*arguments, **options or {})


class Waits(TorchFunctionMode):
    """By what Python asks of tensors, so it needs no GPU. benchmarks/gpu.py asks CUDA itself."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("__getitem__", "__setitem__"):
            index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            self.count += any(isinstance(one, list) or getattr(one, "dtype", None) == torch.bool for one in index)
        self.count += function.__name__ in READ_BY_THE_HOST | SIZED_BY_THE_DATA | MADE_BY_THE_HOST
        return function(*arguments, **options or {})
