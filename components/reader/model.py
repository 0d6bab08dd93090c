"""A stored reader: the ensemble of its members, their calibration and the input check."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from glve_cedt.components.reader.backbone import BackboneSpec
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.input_check.model import InputCheck
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors
from glve_cedt.models.reader import FindingHead, Members

FORMAT_VERSION = 1
DESCRIPTION_FILE, WEIGHTS_FILE = "members.json", "members.safetensors"
FILES = (DESCRIPTION_FILE, WEIGHTS_FILE)


@dataclass(frozen=True)
class EnsembleSpec:
    findings: tuple[str, ...]
    backbone: BackboneSpec
    width: int  # of the backbone's cells
    frozen: bool  # then the members share one backbone
    members: int

    def build(self) -> Members:
        """With random weights."""
        backbones = [self.backbone.build() for _ in range(1 if self.frozen else self.members)]
        heads = [FindingHead(self.width, len(self.findings), self.frozen) for _ in range(self.members)]
        return Members(backbones, heads)


@dataclass(frozen=True)
class Ensemble:
    spec: EnsembleSpec
    network: Members

    @classmethod
    def load(cls, folder: Path) -> "Ensemble":
        with read_description(folder / DESCRIPTION_FILE, EnsembleSpec, FORMAT_VERSION) as spec:
            network = spec.build()
            network.load_state_dict(read_tensors(folder / WEIGHTS_FILE))
        if spec.backbone.library == "glve":
            network.share_equal_stages()
        return cls(spec, network.eval())

    def save(self, folder: Path) -> None:
        write_description(folder / DESCRIPTION_FILE, self.spec, FORMAT_VERSION)
        write_tensors(folder / WEIGHTS_FILE, self.network.state_dict())


class Reader:
    """Each network is loaded when it is first used."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.description = ReaderDescription.load(folder)

    @cached_property
    def ensemble(self) -> Ensemble:
        ensemble = Ensemble.load(self.folder)
        ensemble.network.to(self.device)
        return ensemble

    @cached_property
    def input_check(self) -> InputCheck:
        return InputCheck.load(self.folder)
