"""What a network starts from: one of the paper's CNNs, a published backbone, or a stored GLVE."""

import json
import math
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import torch

from glve_cedt.components.reader.ensemble import BackboneSpec, Ensemble, EnsembleSpec, LocalSpec
from glve_cedt.infra.errors import InputError, typed_line
from glve_cedt.infra.settings import GLVE, ExtractorSettings, ReaderSettings
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.infra.storage.downloads import hub_file, hub_folder
from glve_cedt.infra.storage.files import digest, sha256
from glve_cedt.infra.storage.tensors import read_tensors
from glve_cedt.models.backbones import Backbone

HUB_WEIGHTS = "model.safetensors"

HUB = "hf:"
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")  # transformers 5 nests the second in the first
CONFIG_FILE = "config.json"
FILES = (CONFIG_FILE, *PROCESSOR_FILES, "model*.safetensors", "model.safetensors.index.json")
TUNABLE_TAG = "tv_in1k"
CROP_SHARE = 0.875  # of the cached side, which is ImageNet's usual 224 of 256
WAY_OUT = "pass --set {}=FOLDER"
FORMS = f"Name `{GLVE}`, a timm model such as convnext_tiny, {HUB}OWNER/NAME, a folder, or a version."


def starting_weights_id(settings: ExtractorSettings) -> str:
    return settings.weights if settings.weights in ("imagenet", "random") else sha256(Path(settings.weights))


def starting_weights_file(settings: ExtractorSettings) -> Path | None:
    if settings.weights == "imagenet":
        return hub_file(f"timm/{settings.backbone}.a1_in1k", HUB_WEIGHTS, "pass --set extractor.weights=FILE")
    return None if settings.weights == "random" else Path(settings.weights)


def load_starting_weights(backbones: Iterable[Backbone], settings: ExtractorSettings) -> None:
    if not (path := starting_weights_file(settings)):
        return
    weights = {name: value for name, value in read_tensors(path).items() if not name.startswith("fc.")}
    for backbone in backbones:
        try:
            backbone.network.load_state_dict(weights)
        except RuntimeError:
            raise InputError(f"{settings.weights} doesn't hold the weights of timm's {settings.backbone}.") from None


@dataclass(frozen=True)
class StartingPoint:
    spec: BackboneSpec
    files: Artifact | None  # a published backbone, or a stored GLVE
    extractor: ExtractorSettings | None = None  # names the weights where there are no files
    is_glve: bool = False  # then `files` are a pretrained GLVE's or a stored reader's, whose first member is taken

    @property
    def fingerprint(self) -> str:
        if self.extractor:
            return digest(vars(self.spec), starting_weights_id(self.extractor))
        return digest(vars(self.spec), self.files.fingerprint if self.files else None)

    def load(self) -> Backbone:
        if self.files and self.is_glve:
            return Ensemble.load(self.files.folder).network.backbones[0]
        if self.files:
            return self.spec.build(self.files.folder)
        assert self.extractor
        built = self.spec.build()
        load_starting_weights([built], self.extractor)
        return built

    def member(self, findings: Sequence[str], local: LocalSpec) -> Ensemble:
        """GLVE for one member to train. From a stored GLVE it takes both branches, and the findings that it knows."""
        backbone = self.load()
        if backbone.has_attention:  # a transformer may take only one size
            local = replace(local, scale=1.0)
        spec = EnsembleSpec(tuple(findings), self.spec, backbone.grid_shape(self.spec.image_size)[1], local=local)
        member = Ensemble(spec, spec.build(partial(deepcopy, backbone)))
        if self.files and self.is_glve:
            _take_over(member, Ensemble.load(self.files.folder))
        return member


def _take_over(member: Ensemble, stored: Ensemble) -> None:
    """Where the stored GLVE has no local branch, both branches start as its global one."""
    known = [] if stored.spec.frozen else [name for name in member.spec.findings if name in stored.spec.findings]
    columns, stored_columns = (list(map(ensemble.spec.findings.index, known)) for ensemble in (member, stored))
    for branch, source in zip(member.network.branches, cycle(stored.network.branches)):
        branch.heads[0].take_scores(source.heads[0], columns, stored_columns)
    if member.spec.local.backbones == "own":
        member.network.branches[-1].backbones[0].load_state_dict(stored.network.branches[-1].backbones[0].state_dict())


def of_cnn(extractor: ExtractorSettings, size: int | None = None) -> StartingPoint:
    """The CNN that the `extractor` settings name."""
    size = size or extractor.image_size
    resize = extractor.resize if size <= extractor.image_size else _resize(size, extractor)
    return StartingPoint(BackboneSpec.of_cnn(extractor.backbone, size, resize), None, extractor)


def of_stored_glve(stored: Artifact, size: int | None, extractor: ExtractorSettings) -> StartingPoint:
    """`stored` is a pretrained GLVE, or a reader."""
    ensemble = Ensemble.load(stored.folder)
    spec = ensemble.spec.backbone
    if size and size != spec.image_size:
        if ensemble.network.backbones[0].has_attention:
            raise InputError(f"That reader's backbone takes {spec.image_size} pixels. Leave reader.image_size out.")
        spec = replace(spec, image_size=size, resize=_resize(size, extractor))
    return StartingPoint(spec, stored, is_glve=True)


def starting_point(settings: ReaderSettings, extractor: ExtractorSettings) -> StartingPoint:
    if settings.backbone == GLVE:
        return _tunable_cnn(extractor, settings.image_size)
    return published("reader.backbone", settings.backbone, settings.image_size, extractor)


def published(setting: str, named: str, size: int | None, extractor: ExtractorSettings) -> StartingPoint:
    """It is fetched and tried on one image, so that a wrong value of the `setting` is refused before any training."""
    name, folder = _folder(setting, named)
    if not (folder / CONFIG_FILE).is_file() or not any(folder.glob("model*.safetensors")):
        raise InputError(
            f"{setting}: {named} needs a config.json and a model.safetensors, as timm and transformers save them. "
            "Weights in a pickle (.bin, .pt) are not opened."
        )
    files = Artifact(folder, digest({path.name: sha256(path) for pattern in FILES for path in folder.glob(pattern)}))
    try:
        return StartingPoint(_tried_spec(name, files, size, extractor), files)
    except Exception as error:  # each architecture fails in its own way
        at_size = f" at reader.image_size={size}" if size else ""
        raise InputError(f"{setting}: {named} can't read an image{at_size} ({typed_line(error)}).") from error


@cache
def _tried_spec(name: str, files: Artifact, size: int | None, extractor: ExtractorSettings) -> BackboneSpec:
    spec = _spec(name, files.folder, size, extractor)
    _check_steady(spec.build(files.folder), spec.image_size)
    return spec


@torch.no_grad()
def _check_steady(backbone: Backbone, size: int) -> None:
    """Refuse a backbone whose output varies. One that was pretrained by masking its input may still mask it."""
    image = torch.linspace(0, 1, size * size).view(1, 1, size, size)
    if not torch.allclose(backbone(image), backbone(image), atol=1e-4):
        raise ValueError("it gives another answer each time, as a masked autoencoder does")


def _tunable_cnn(extractor: ExtractorSettings, size: int | None) -> StartingPoint:
    """torchvision's ImageNet weights tune better on chest films than the newer ones of the paper's variants."""
    usual = of_cnn(extractor, size)
    if extractor.weights != "imagenet":
        return usual
    weights = hub_file(f"timm/{extractor.backbone}.{TUNABLE_TAG}", HUB_WEIGHTS, WAY_OUT.format("reader.backbone"))
    spec = replace(usual.spec, name=f"{usual.spec.name}, from {TUNABLE_TAG}")
    return StartingPoint(spec, None, extractor.model_copy(update={"weights": str(weights)}))


def _folder(setting: str, named: str) -> tuple[str, Path]:
    """The backbone's name and folder. The name is stored with the model, so it holds no path of this machine."""
    if named.lower().startswith(HUB):
        return named, hub_folder(named[len(HUB) :].strip(), FILES, WAY_OUT.format(setting))
    folder = Path(named).expanduser()
    if folder.is_dir():
        return folder.resolve().name, folder
    import timm

    name = named.lower()
    if not (name.replace(".", "_").isidentifier() and timm.is_model(name)):
        hint = f"Did you mean {HUB}{named}?" if named.count("/") == 1 and named[0].isalnum() else FORMS
        raise InputError(f"{setting}: {named} is neither a folder nor a model of timm. {hint}")
    tagged = timm.list_pretrained(name if "." in name else f"{name}.*")
    weights = timm.get_pretrained_cfg(name) if tagged else None
    if not weights or not weights.hf_hub_id:
        raise InputError(f"{setting}: timm has no pretrained weights for {name}. {FORMS}")
    return name, hub_folder(weights.hf_hub_id, FILES, WAY_OUT.format(setting))


def _spec(name: str, folder: Path, size: int | None, extractor: ExtractorSettings) -> BackboneSpec:
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    library = "timm" if "architecture" in config else "transformers"
    if library == "timm":
        trained = config["pretrained_cfg"]
        mean, std, published_size = trained["mean"], trained["std"], trained["input_size"][-1]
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
    """The side of the cached pixels, from which training crops are cut."""
    return max(extractor.resize, math.ceil(size / CROP_SHARE))
