"""A backbone's description, from which a stored reader builds it again with no download."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from glve_cedt.models.backbones import IMAGENET_MEAN, IMAGENET_STD, Backbone, backbone
from glve_cedt.models.published_backbones import TimmNetwork, TransformersNetwork

PUBLISHED = {"timm": TimmNetwork, "transformers": TransformersNetwork}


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
