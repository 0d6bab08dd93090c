"""Which device PyTorch computes on."""

import torch

from glve_cedt.infra.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    """It also makes float32 mean float32: by default, CUDA's convolutions round their inputs to TF32's 10 bits."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind in available if available[kind]) if name == "auto" else name)
    if not available[device.type]:
        raise InputError(f"The setting device is {name}, and this machine has no such device. Use device=auto.")
    return device


def check_device_count(name: str, count: int) -> None:
    """`count` is `train.devices`. On a CPU, each is a process."""
    device = choose_device(name)
    if count == 1 or device.type == "cpu":
        return
    if device.index is not None:
        raise InputError(f"train.devices={count} can't go with device={name}. Choose GPUs with CUDA_VISIBLE_DEVICES.")
    if count > (available := torch.cuda.device_count() if device.type == "cuda" else 1):
        raise InputError(f"train.devices is {count}, and this machine has {available}. Lower it.")
