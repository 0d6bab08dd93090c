"""Which device PyTorch computes on."""

import torch

from glve_cedt.infra.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    """Resolve the setting `device`, and turn off TF32, with which CUDA rounds float32 inputs to 10 bits."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    fastest = next(kind for kind in available if available[kind])
    device = torch.device(fastest if name == "auto" else name)
    if not available[device.type]:
        raise InputError(f"The setting device is {name}, and this machine has no such device. Use device=auto.")
    return device


def check_device_count(name: str, count: int) -> None:
    """Refuse a `train.devices` that this machine can't provide. A CPU allows any count, as each is a process."""
    device = choose_device(name)
    if count == 1 or device.type == "cpu":
        return
    if device.index is not None:
        raise InputError(f"train.devices={count} can't go with device={name}. Choose GPUs with CUDA_VISIBLE_DEVICES.")
    available = torch.cuda.device_count() if device.type == "cuda" else 1
    if count > available:
        raise InputError(f"train.devices is {count}, and this machine has {available}. Lower it.")
