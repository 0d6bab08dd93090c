"""GLVE with its description, and the files that store a reader's: an ensemble of members with finding heads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from torch import Tensor, nn

from glve_cedt.components.reader.backbone import BackboneSpec
from glve_cedt.infra.config.settings import ExtractorSettings, Settings
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors
from glve_cedt.models.branch import Branch, FindingHead
from glve_cedt.models.crops import CropRule
from glve_cedt.models.glve import Glve

FORMAT_VERSION = 2  # 1 has only a global branch, and doesn't name it in the weights
DESCRIPTION_FILE, WEIGHTS_FILE = "members.json", "members.safetensors"
FILES = (DESCRIPTION_FILE, WEIGHTS_FILE)


@dataclass(frozen=True)
class LocalSpec:
    """The local branch."""

    backbones: Literal["none", "own", "shared"] = "none"
    rule: CropRule = field(default_factory=CropRule)
    scale: float = 1.0  # of the global branch's input size

    @classmethod
    def of(cls, settings: ExtractorSettings, scale: float = 1.0) -> "LocalSpec":
        rule = CropRule(settings.crop, settings.min_crop, settings.tau, settings.scale_heat_map)
        if settings.branches == "global":
            return cls("none", rule)
        return cls("shared" if settings.shared else "own", rule, scale)

    @classmethod
    def of_reader(cls, settings: Settings) -> "LocalSpec":
        """A frozen backbone has no local branch: its grids are cached before the heads can place a crop."""
        return cls() if settings.reader.tune == "none" else cls.of(settings.extractor, settings.reader.local_scale)


@dataclass(frozen=True)
class EnsembleSpec:
    findings: tuple[str, ...]  # none in the paper's variants, whose GLVE has no heads
    backbone: BackboneSpec
    width: int  # of the backbone's cells
    frozen: bool = False  # then the members share one backbone
    members: int = 1
    local: LocalSpec = field(default_factory=LocalSpec)

    def build(self, new_backbone: Callable[[], nn.Module] | None = None) -> Glve:
        """By default, with random weights."""

        def backbones() -> list[nn.Module]:
            return [(new_backbone or self.backbone.build)() for _ in range(1 if self.frozen else self.members)]

        def heads() -> list[FindingHead]:
            count = self.members if self.findings else 0
            return [FindingHead(self.width, len(self.findings), self.frozen) for _ in range(count)]

        whole = Branch(backbones(), heads())
        local = None
        if self.local.backbones != "none":
            local = Branch(whole.backbones if self.local.backbones == "shared" else backbones(), heads())
        return Glve(whole, local, self.local.rule, self.local.scale).eval()


@dataclass(frozen=True)
class Ensemble:
    spec: EnsembleSpec
    network: Glve

    @classmethod
    def load(cls, folder: Path) -> "Ensemble":
        with read_description(folder / DESCRIPTION_FILE, EnsembleSpec, FORMAT_VERSION) as spec:
            network = spec.build()
            network.load_state_dict(_with_branch_names(read_tensors(folder / WEIGHTS_FILE)))
        for branch in network.branches:
            branch.share_equal_stages()
        return cls(spec, network)

    def save(self, folder: Path) -> None:
        write_description(folder / DESCRIPTION_FILE, self.spec, FORMAT_VERSION)
        write_tensors(folder / WEIGHTS_FILE, self.network.state_dict())


def read_spec(folder: Path) -> EnsembleSpec:
    with read_description(folder / DESCRIPTION_FILE, EnsembleSpec, FORMAT_VERSION) as spec:
        return spec


def _with_branch_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    is_format_1 = "heads.0.scores" in weights
    return {f"global_branch.{name}": value for name, value in weights.items()} if is_format_1 else weights
