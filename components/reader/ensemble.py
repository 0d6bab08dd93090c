"""A reader's trained members, and the files that store them."""

from dataclasses import dataclass
from pathlib import Path

from glve_cedt.components.reader.backbone import BackboneSpec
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
