"""Which device PyTorch computes on."""

import torch

from glve_cedt.infra.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind in available if available[kind]) if name == "auto" else name)
    if not available[device.type]:
        raise InputError(f"The setting device is {name}, and this machine has no such device. Use device=auto.")
    return device
