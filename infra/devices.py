"""Which device PyTorch computes on, and whether a GPU that the machine has can be used."""

import logging
import os
import re
import shutil
import subprocess
from functools import cache

import torch

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.settings import DEVICE_NAMES

NEEDS = "PyTorch's default build needs NVIDIA's driver 580 or later, and a card from Turing on"

log = logging.getLogger(__name__)


def choose_device(name: str = "auto") -> torch.device:
    """Resolve a device's name, and turn off TF32, with which CUDA rounds float32 inputs to 10 bits."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    name = name.strip().lower()
    if not re.fullmatch(DEVICE_NAMES, name):
        raise InputError(f"'{name}' is not a device. Name auto, cpu, mps, cuda or cuda:N.")
    if name == "cpu":
        return torch.device(name)
    has_cuda, has_mps = not _cuda_fault(), torch.backends.mps.is_available()
    if name == "auto":
        return torch.device("cuda" if has_cuda else "mps" if has_mps else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (problem := unusable_card()):
        raise InputError(f"The device is {name}, but {problem}")
    count = has_mps if device.type == "mps" else has_cuda * torch.cuda.device_count()
    if (device.index or 0) >= count:
        raise InputError(f"The device is {name}, and this machine has no such device. Use auto.")
    return device


def training_device(name: str) -> torch.device:
    """As `choose_device`, but `auto` never passes over a card: training that was meant for it could take weeks."""
    if name == "auto" and (problem := unusable_card()):
        raise InputError(f"Nothing was trained, because {problem} To train on the CPU, pass --set device=cpu.")
    return choose_device(name)


def prediction_device(name: str) -> torch.device:
    """As `choose_device`, with a warning where `auto` passes over a card. The CPU gives the same answers."""
    if name == "auto" and (problem := unusable_card()):
        log.warning("The CPU is used, because %s", problem)
    return choose_device(name)


def device_name(device: torch.device) -> str:
    """For people, such as `cuda (NVIDIA H100)`."""
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"cpu ({threads} thread{'s' if threads > 1 else ''})"
    return f"{device} ({torch.cuda.get_device_name(device) if device.type == 'cuda' else 'Apple GPU'})"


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


def unusable_card() -> str | None:
    """Why PyTorch can't use this machine's NVIDIA card. None if it can, or if there is none, or it is hidden."""
    fault = _cuda_fault()
    if not fault or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    card = _card()
    if not card:
        return None
    return (
        f"this machine has a GPU ({card}) that PyTorch {torch.__version__} can't use: {fault}. {NEEDS}. "
        "Update the driver, or install the PyTorch build that suits the card."
    )


def _cuda_fault() -> str | None:
    if not torch.cuda.is_available():
        return "CUDA doesn't start" if torch.version.cuda else "it was built without CUDA"
    return _kernel_fault()


@cache
def _kernel_fault() -> str | None:
    """A card that is too old counts as available, and fails at its first operation."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except torch.OutOfMemoryError:
        return None  # another program fills the first card, and the user may name another
    except RuntimeError as error:
        return str(error).strip().splitlines()[0]
    return None


def _card() -> str | None:
    """The first card and its driver's version. Both ways of asking work with a driver that is too old for CUDA."""
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        listing = subprocess.run(query, capture_output=True, text=True, errors="replace", check=False)
        if listing.returncode == 0 and listing.stdout.strip():
            return listing.stdout.strip().splitlines()[0].replace(", ", ", driver ")
    return "NVIDIA" if torch.cuda.device_count() else None
