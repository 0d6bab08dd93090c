"""GLVE with the description from which it is built again, with no download, and its outputs before any calibration.

A reader's GLVE is an ensemble of members with finding heads, and has files of its own. That of the paper's variants
has no heads, and is stored with the writer.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.components.reader.old_formats import member_weights
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.own_code import call_own, is_own, own_function
from glve_cedt.infra.settings import ExtractorSettings, Settings
from glve_cedt.infra.steps.provenance import own_code_version
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.tensors import read_tensors, write_tensors
from glve_cedt.models.backbones import IMAGENET_MEAN, IMAGENET_STD, Backbone, TimmNetwork, TransformersNetwork, backbone
from glve_cedt.models.glve import Branch, CropRule, Extraction, FindingHead, Glve

PUBLISHED = {"timm": TimmNetwork, "transformers": TransformersNetwork}

FORMAT_VERSION = 2
DESCRIPTION_FILE, MEMBERS_FILE = "members.json", "members.safetensors"
FILES = (DESCRIPTION_FILE, MEMBERS_FILE)


@dataclass(frozen=True)
class BackboneSpec:
    name: str  # for people
    library: Literal["glve", "timm", "transformers"]
    config: dict[str, Any]  # the library's config.json
    mean: tuple[float, ...]
    std: tuple[float, ...]
    image_size: int
    resize: int  # the side at which images are cached, and from which training crops are cut

    @classmethod
    def of_cnn(cls, name: str, image_size: int, resize: int) -> "BackboneSpec":
        """One of the paper's CNNs, which `extractor.backbone` names."""
        return cls(name, "glve", {"architecture": name}, IMAGENET_MEAN, IMAGENET_STD, image_size, resize)

    def build(self, folder: Path | None = None) -> Backbone:
        """With random weights, unless `folder` has published ones."""
        if self.library == "glve":
            network = backbone(self.config["architecture"])
        else:
            network = PUBLISHED[self.library](self.config, self.image_size, folder)
        return Backbone(network, self.mean, self.std).eval()


@dataclass(frozen=True)
class LocalSpec:
    """The local branch."""

    backbones: Literal["none", "own", "shared"] = "none"
    rule: CropRule = field(default_factory=CropRule)
    scale: float = 1.0  # of the global branch's input size

    @classmethod
    def of(cls, settings: ExtractorSettings, scale: float = 1.0) -> "LocalSpec":
        code = own_code_version(settings.crop)
        rule = CropRule(settings.crop, settings.min_crop, settings.tau, settings.scale_heat_map, code)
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
        rule = self.local.rule
        return Glve(whole, local, rule, self.local.scale, own_function(rule.name) if is_own(rule.name) else None).eval()


@dataclass(frozen=True)
class Ensemble:
    spec: EnsembleSpec
    network: Glve

    @classmethod
    def load(cls, folder: Path) -> "Ensemble":
        with read_description(folder / DESCRIPTION_FILE, EnsembleSpec, FORMAT_VERSION) as spec:
            network = spec.build()
            network.load_state_dict(member_weights(read_tensors(folder / MEMBERS_FILE)))
        for branch in network.branches:
            branch.share_equal_stages()
        return cls(spec, network)

    def save(self, folder: Path) -> None:
        write_description(folder / DESCRIPTION_FILE, self.spec, FORMAT_VERSION)
        write_tensors(folder / MEMBERS_FILE, self.network.state_dict())


def check_crop_rule(name: str) -> None:
    """Try a user's rule on made-up inputs, before any training."""
    random = torch.Generator().manual_seed(0)
    images, heat = torch.rand(3, 1, 64, 64, generator=random), torch.rand(3, 4, 4, generator=random)
    boxes = call_own(name, images, heat)
    is_shaped = isinstance(boxes, Tensor) and boxes.shape == (3, 4)
    if not (is_shaped and (boxes[:, :2] < boxes[:, 2:]).all() and ((boxes > -1e-6) & (boxes < 1 + 1e-6)).all()):
        raise InputError(
            f"{name} must take images [N, 1, H, H] and heat [N, h, w], and return a tensor [N, 4]: each crop's left, "
            "top, right and bottom, between 0 and 1."
        )
    if not torch.allclose(call_own(name, images[1:], heat[1:]), boxes[1:], atol=1e-5):
        raise InputError(f"{name} must give an image the same crop each time, whatever else is in its batch.")


def read_spec(folder: Path) -> EnsembleSpec:
    with read_description(folder / DESCRIPTION_FILE, EnsembleSpec, FORMAT_VERSION) as spec:
        return spec


def build_extractor(settings: ExtractorSettings) -> Ensemble:
    """With random weights. Where only the local branch is used, the global one is frozen."""
    backbone = BackboneSpec.of_cnn(settings.backbone, settings.image_size, settings.resize)
    spec = EnsembleSpec((), backbone, width=0, local=LocalSpec.of(settings))
    network = spec.build()
    network.global_branch.requires_grad_(settings.branches != "local")
    width: int = network.backbones[0].network.num_features  # type: ignore[assignment]
    return Ensemble(replace(spec, width=width), network)


def for_pretraining(settings: ExtractorSettings) -> ExtractorSettings:
    """Pretraining trains both branches, so every variant shares one run of it."""
    return settings.model_copy(update={"branches": "both", "pretrained": True, "concatenate": "sequence"})


OUTPUTS_FILE = "outputs.safetensors"
PEAK_STEPS = 4  # to a cell


class Outputs(NamedTuple):
    """The peaks and the features are those of each study's first image, which is its frontal if it has one."""

    logits: np.ndarray  # [studies, views, members, findings], and 0 for a missing view
    present: np.ndarray  # [studies, views]
    peaks: np.ndarray  # [studies, findings, 2]: x and y of each map's peak, in fractions of the image
    features: np.ndarray  # [studies, width]: the mean of the global grid

    @classmethod
    def of(cls, present: np.ndarray, batches: Iterable[Extraction]) -> "Outputs":
        """From what GLVE makes of one image for each true entry of `present`, in order."""
        kept = ((batch.fused_logits, _peaks(batch.maps), batch.grids[0].float().mean(dim=1)) for batch in batches)
        logits, peaks, features = (torch.cat(parts).cpu().float().numpy() for parts in zip(*kept, strict=True))
        by_view = np.zeros((*present.shape, *logits.shape[1:]), logits.dtype)
        by_view[present] = logits
        first = first_images(present)
        return cls(by_view, present, peaks[first], features[first])

    @classmethod
    def load(cls, *folders: Path) -> "Outputs":
        """The outputs in these folders, joined in order."""
        parts = [load_file(folder / OUTPUTS_FILE) for folder in folders]
        return cls(*(np.concatenate([part[name] for part in parts]) for name in cls._fields))

    def save(self, folder: Path) -> None:
        write_tensors(folder / OUTPUTS_FILE, {name: torch.from_numpy(array) for name, array in self._asdict().items()})

    @property
    def mean_logits(self) -> np.ndarray:
        """[studies, views, findings]: the members together."""
        return self.logits.mean(axis=2)


def first_images(present: np.ndarray) -> np.ndarray:
    """The position of each study's first image among all the studies' images."""
    counts = present.sum(axis=1)
    return counts.cumsum() - counts


def _peaks(maps: Tensor) -> Tensor:
    smooth = F.interpolate(maps.float(), scale_factor=PEAK_STEPS, mode="bicubic")
    side, hottest = smooth.shape[-1], smooth.flatten(2).argmax(dim=2)
    return (torch.stack([hottest % side, hottest // side], dim=2) + 0.5) / side
