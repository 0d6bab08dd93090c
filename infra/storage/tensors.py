"""Tensors in safetensors files."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from glve_cedt.infra.errors import InputError

WEIGHTS_FILE = "weights.safetensors"


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy the tensors to the CPU, so that what a GPU trained loads anywhere."""
    copies = {
        name: value.detach().contiguous().to("cpu", copy=True, non_blocking=value.is_cuda)  # to pinned memory
        for name, value in tensors.items()
    }
    for device in {value.device for value in tensors.values() if value.is_cuda}:
        torch.cuda.synchronize(device)
    return copies


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(safetensors.torch.save(snapshot(tensors))).hexdigest()[:16]


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    write_snapshot(path, snapshot(tensors))


def write_snapshot(path: Path, tensors: dict[str, Tensor]) -> None:
    """Write the result of `snapshot`, without copying it again or blocking other threads."""
    path.touch()
    usual_mode = path.stat().st_mode  # safetensors would let only the owner read it
    try:
        safetensors.torch.save_file(tensors, path)
    except safetensors.SafetensorError as error:
        code = re.search(r"os error (\d+)", str(error))
        if not code:
            raise
        raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
    path.chmod(usual_mode)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"The weights file {path} doesn't exist.") from None
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file ({error}). Copy it again.") from None
