"""Counting a computation's operations, and the points at which the host would wait for a GPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

READ_BY_THE_HOST = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_THE_DATA = {"nonzero", "masked_select", "unique"}
MADE_BY_THE_HOST = {"tensor", "new_tensor"}


class Operations(TorchDispatchMode):
    """Counts operations other than views, which launch no kernel."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if not operation.is_view:
            self.count += 1
        return operation(*arguments, **(options or {}))


class Waits(TorchFunctionMode):
    """Counts the calls that would make the host wait, without a GPU. benchmarks/gpu.py counts the real waits."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("__getitem__", "__setitem__"):
            index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            if any(isinstance(part, list) or getattr(part, "dtype", None) == torch.bool for part in index):
                self.count += 1
        elif function.__name__ in READ_BY_THE_HOST | SIZED_BY_THE_DATA | MADE_BY_THE_HOST:
            self.count += 1
        return function(*arguments, **(options or {}))
