"""The backbone that a reader starts from: GLVE's global CNN, or a published one from a hub or a folder."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch

from glve_cedt.components.reader.backbone import BackboneSpec
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.training.starting_weights import (
    HUB_WEIGHTS,
    load_part,
    load_starting_weights,
    starting_weights_id,
)
from glve_cedt.infra.config.settings import GLVE, ExtractorSettings, ReaderSettings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.context import Artifact
from glve_cedt.infra.storage.files import digest, sha256
from glve_cedt.infra.storage.hub import hub_file, hub_folder
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors
from glve_cedt.models.glve import IMAGENET_MEAN, IMAGENET_STD
from glve_cedt.models.reader import Backbone

HUB = "hf:"
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")  # transformers 5 nests the second in the first
CONFIG_FILE = "config.json"
FILES = (CONFIG_FILE, *PROCESSOR_FILES, "model*.safetensors", "model.safetensors.index.json")
TUNABLE_TAG = "tv_in1k"
CROP_SHARE = 0.875  # of the cached side, which is ImageNet's usual 224 of 256
WAY_OUT = "pass --set reader.backbone=FOLDER"
FORMS = f"Name `{GLVE}`, a timm model such as convnext_tiny, {HUB}OWNER/NAME, a folder, or a version."


@dataclass(frozen=True)
class StartingPoint:
    spec: BackboneSpec
    files: Artifact | None  # a published backbone, or a pretrained GLVE
    extractor: ExtractorSettings | None = None  # names the weights where there are no files
    is_stored_reader: bool = False  # then `files` are that reader's, and its first member's backbone is taken

    @property
    def fingerprint(self) -> str:
        if self.extractor:
            return digest(vars(self.spec), starting_weights_id(self.extractor))
        return digest(vars(self.spec), self.files.fingerprint if self.files else None)

    def load(self) -> Backbone:
        if self.files and self.is_stored_reader:
            return cast(Backbone, Ensemble.load(self.files.folder).network.backbones[0])
        if self.files and self.spec.library != "glve":
            return self.spec.build(self.files.folder)
        built = self.spec.build()
        if self.extractor:
            load_starting_weights([built.network], self.extractor)
        elif self.files:
            load_part(built.network, read_tensors(self.files.folder / WEIGHTS_FILE), "extractor.global_cnn")
        return built


def of_glve(extractor: ExtractorSettings, size: int | None = None, pretrained: Artifact | None = None) -> StartingPoint:
    size = size or extractor.image_size
    resize = extractor.resize if size <= extractor.image_size else _resize(size, extractor)
    config = {"architecture": extractor.backbone}
    spec = BackboneSpec(f"GLVE's {extractor.backbone}", "glve", config, IMAGENET_MEAN, IMAGENET_STD, size, resize)
    return StartingPoint(spec, pretrained, None if pretrained else extractor)


def of_stored_reader(reader: Artifact, size: int | None, extractor: ExtractorSettings) -> StartingPoint:
    spec = Ensemble.load(reader.folder).spec.backbone
    if size and size != spec.image_size:
        if spec.library != "glve":
            raise InputError(f"That reader's backbone takes {spec.image_size} pixels. Leave reader.image_size out.")
        spec = replace(spec, image_size=size, resize=_resize(size, extractor))
    return StartingPoint(spec, reader, is_stored_reader=True)


def starting_point(
    settings: ReaderSettings, extractor: ExtractorSettings, pretrained: Artifact | None = None
) -> StartingPoint:
    """A published backbone is fetched and tried on one image, so that a wrong one is refused before any training."""
    if settings.backbone == GLVE:
        return _tunable_glve(extractor, settings.image_size, pretrained)
    name, folder = _folder(settings.backbone)
    if not (folder / CONFIG_FILE).is_file() or not any(folder.glob("model*.safetensors")):
        raise InputError(
            f"reader.backbone: {settings.backbone} needs a config.json and a model.safetensors, as timm and "
            "transformers save them. Weights in a pickle (.bin, .pt) are not opened."
        )
    try:
        spec = _spec(name, folder, settings.image_size, extractor)
        _check_steady(spec.build(folder), spec.image_size)
    except Exception as error:  # each architecture fails in its own way
        size = f" at reader.image_size={settings.image_size}" if settings.image_size else ""
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise InputError(f"reader.backbone: {settings.backbone} can't read an image{size} ({cause}).") from error
    files = {path.name: sha256(path) for pattern in FILES for path in folder.glob(pattern)}
    return StartingPoint(spec, Artifact(folder, digest(files)))


@torch.no_grad()
def _check_steady(backbone: Backbone, size: int) -> None:
    """Refuse a backbone whose output varies. One that was pretrained by masking its input may still mask it."""
    image = torch.linspace(0, 1, size * size).view(1, 1, size, size)
    if not torch.allclose(backbone(image), backbone(image), atol=1e-4):
        raise ValueError("it gives another answer each time, as a masked autoencoder does")


def _tunable_glve(extractor: ExtractorSettings, size: int | None, pretrained: Artifact | None) -> StartingPoint:
    """torchvision's ImageNet weights tune better on chest films than the newer ones that the writer starts from."""
    usual = of_glve(extractor, size, pretrained)
    if pretrained or extractor.weights != "imagenet":
        return usual
    weights = hub_file(f"timm/{extractor.backbone}.{TUNABLE_TAG}", HUB_WEIGHTS, WAY_OUT)
    spec = replace(usual.spec, name=f"{usual.spec.name}, from {TUNABLE_TAG}")
    return StartingPoint(spec, None, extractor.model_copy(update={"weights": str(weights)}))


def _folder(named: str) -> tuple[str, Path]:
    """The backbone's name and folder. The name is stored with the model, so it holds no path of this machine."""
    if named.lower().startswith(HUB):
        return named, hub_folder(named[len(HUB) :].strip(), FILES, WAY_OUT)
    folder = Path(named).expanduser()
    if folder.is_dir():
        return folder.resolve().name, folder
    import timm

    name = named.lower()
    if not (name.replace(".", "_").isidentifier() and timm.is_model(name)):
        hint = f"Did you mean {HUB}{named}?" if named.count("/") == 1 and named[0].isalnum() else FORMS
        raise InputError(f"reader.backbone: {named} is neither a folder nor a model of timm. {hint}")
    tagged = timm.list_pretrained(name if "." in name else f"{name}.*")
    published = timm.get_pretrained_cfg(name) if tagged else None
    if not published or not published.hf_hub_id:
        raise InputError(f"reader.backbone: timm has no pretrained weights for {name}. {FORMS}")
    return name, hub_folder(published.hf_hub_id, FILES, WAY_OUT)


def _spec(name: str, folder: Path, size: int | None, extractor: ExtractorSettings) -> BackboneSpec:
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    library = "timm" if "architecture" in config else "transformers"
    if library == "timm":
        published = config["pretrained_cfg"]
        mean, std, published_size = published["mean"], published["std"], published["input_size"][-1]
    else:
        mean, std, published_size = _transformers_input(config, folder)
    size = size or published_size
    config.pop("_name_or_path", None)
    return BackboneSpec(name, library, config, tuple(mean), tuple(std), size, _resize(size, extractor))  # type: ignore[arg-type]


def _transformers_input(config: dict[str, Any], folder: Path) -> tuple[list[float], list[float], int]:
    stored = {name: json.loads((folder / name).read_bytes()) for name in PROCESSOR_FILES if (folder / name).is_file()}
    processor = stored.get(PROCESSOR_FILES[0], {}).get("image_processor") or stored.get(PROCESSOR_FILES[1])
    channels = config.get("num_channels", 3)
    if not processor:
        raise LookupError(f"it has no {' or '.join(PROCESSOR_FILES)} that says how its images are normalised")
    moments = (processor["image_mean"], processor["image_std"]) if processor.get("do_normalize", True) else (0.0, 1.0)
    mean, std = (moment if isinstance(moment, list) else [moment] * channels for moment in moments)
    size = processor["crop_size"] if processor.get("do_center_crop") else processor["size"]
    if isinstance(size, dict):
        size = min(side for side in size.values() if side)
    return mean, std, size


def _resize(size: int, extractor: ExtractorSettings) -> int:
    """The side of the cached pixels. It is the writer's where that is large enough, so that the two share a cache."""
    return max(extractor.resize, math.ceil(size / CROP_SHARE))
