"""Tensors in safetensors files."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from glve_cedt.infra.errors import InputError


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy the tensors to the CPU, so that what a GPU trained loads anywhere."""
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(safetensors.torch.save(snapshot(tensors))).hexdigest()[:16]


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    path.write_bytes(safetensors.torch.save(snapshot(tensors)))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"The weights file {path} doesn't exist.") from None
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file ({error}). Copy it again.") from None
