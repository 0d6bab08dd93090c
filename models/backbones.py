"""A backbone turns images into a grid of cells. It is one of the paper's CNNs, or a published network.

timm and transformers take seconds to import, so each is imported only for a backbone of its own.
"""

import inspect
import math
import re
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

OPTIONAL = re.compile("pooler|mask_token|num_batches_tracked")  # weights that no grid depends on

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
STRIDE = 32  # a CNN's usual one, in pixels to a cell
# The share of a network's layers, counted from its end, that each value of `reader.tune` trains. `last` is a
# ResNet-18's last two stages. `most` spares an EfficientNet the first two, which are small but take much of its time.
TUNED_SHARES = {"all": 1.0, "most": 0.8, "last": 0.5}


class TimmNetwork(nn.Module):
    def __init__(self, config: Mapping[str, Any], size: int, folder: Path | None) -> None:
        """Loads the weights in `folder`, or else makes random ones. `config` is the content of its config.json."""
        import timm

        super().__init__()
        name = f"local-dir:{folder}" if folder else config["architecture"]
        sized = {"img_size": size} if config.get("pretrained_cfg", {}).get("fixed_input_size") else {}
        model: Any = timm.create_model(name, pretrained=bool(folder), **config.get("model_args", {}) | sized)
        model.reset_classifier(0)
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)

    def stages(self) -> list[nn.Module]:
        """Only an EfficientNet's are known. Any other network is one stage."""
        model = self.model
        if type(model).__name__ != "EfficientNet":
            return [self]
        return [model.conv_stem, model.bn1, *model.blocks, model.conv_head, model.bn2]


class TransformersNetwork(nn.Module):
    def __init__(self, config: Mapping[str, Any], size: int, folder: Path | None) -> None:
        """Keeps only the vision encoder of a vision-language model. No code from `folder` is run."""
        import transformers

        super().__init__()
        if folder:
            transformers.logging.disable_progress_bar()
            transformers.logging.set_verbosity_error()  # it lists a classifier's unused weights at every load
            model, loading = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, dtype="float32", output_loading_info=True
            )
            if missing := sorted(name for name in loading["missing_keys"] if not OPTIONAL.search(name)):
                raise LookupError(f"its file lacks the weights {missing[0]} and {len(missing) - 1} more")
        else:
            model = transformers.AutoModel.from_config(
                transformers.AutoConfig.for_model(**config), trust_remote_code=False, dtype="float32"
            )
        self.model = getattr(model, "vision_model", model)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        self.hides_patches = self.model.config.model_type == "vit_mae"
        if self.hides_patches:
            self.model.config.mask_ratio = 0.0

    def forward(self, images: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self.options)
        if self.hides_patches:  # an MAE sorts its patches by this noise, even when it hides none
            patches = (images.shape[-1] // self.model.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=images.device).float().expand(len(images), -1)
        return self.model(pixel_values=images, **options).last_hidden_state

    def stages(self) -> list[nn.Module]:
        return [self]


def memory_format(device: torch.device) -> torch.memory_format:
    """Convolutions are quicker with the channels last, except on Apple's GPU."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


class Backbone(nn.Module):
    """Grey images [N, 1, H, H] from 0 to 1, to the cells of a square grid, [N, cells, width]."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        self.network = network
        self.has_attention = any("Attention" in type(module).__name__ for module in network.modules())
        self.has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
        has_depthwise = any(isinstance(module, nn.Conv2d) and module.groups > 1 for module in network.modules())
        self.is_mobile = has_depthwise and self.has_batch_norm  # as an EfficientNet is. On a CPU, bfloat16 slows it.

    def forward(self, images: Tensor) -> Tensor:
        return self.as_cells(self.network(self.normalised(images)))

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=memory_format(images.device))

    def train(self, mode: bool = True) -> Self:
        """A frozen stage keeps its batch statistics too."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        return self

    @property
    def stages(self) -> nn.Sequential:
        """The parts that the network runs in order."""
        if isinstance(self.network, TimmNetwork | TransformersNetwork):
            return nn.Sequential(*self.network.stages())
        return nn.Sequential(*self.network.children())

    def as_cells(self, output: Tensor) -> Tensor:
        if output.ndim == 3:  # a transformer's tokens, with any class and register tokens first
            cells = output[:, -(math.isqrt(output.shape[1]) ** 2) :]
        else:
            cells = output.flatten(2).mT if output.shape[2] == output.shape[3] else output.flatten(1, 2)
        return cells if self.has_batch_norm else F.layer_norm(cells, cells.shape[2:])  # a ConvNeXt's have any scale

    @torch.no_grad()
    def grid_shape(self, size: int) -> tuple[int, int]:
        """The cells, and their width."""
        _, cells, width = self.eval()(self.mean.new_zeros(1, 1, size, size)).shape
        return cells, width

    def tune(self, layers: str, size: int) -> None:
        """Unfreeze the layers to be trained.

        A layer that the grid doesn't depend on, such as a pooler, stays frozen: several devices would wait for its
        gradient.
        """
        parameters = list(self.requires_grad_().parameters())
        grid = self.eval()(self.mean.new_zeros(1, 1, size, size))
        gradients = torch.autograd.grad(grid.sum(), parameters, allow_unused=True)
        used = [weight for weight, gradient in zip(parameters, gradients, strict=True) if gradient is not None]
        self.requires_grad_(False)
        for parameter in used[-math.ceil(TUNED_SHARES[layers] * len(used)) :]:
            parameter.requires_grad_()


def as_square(cells: Tensor) -> Tensor:
    """From [N, cells, width] to [N, width, rows, columns]."""
    return cells.mT.unflatten(2, (math.isqrt(cells.shape[1]), -1))


class SmallCnn(nn.Sequential):
    """Four stages that each halve the image."""

    num_features = 64

    def __init__(self) -> None:
        widths = (3, 12, 24, 48, self.num_features)
        stages = {
            f"layer{stage}": nn.Sequential(
                nn.Conv2d(widths[stage - 1], widths[stage], kernel_size=3, stride=2, padding=1, bias=False),
                nn.BatchNorm2d(widths[stage]),
                nn.ReLU(),
            )
            for stage in range(1, 5)
        }
        super().__init__(OrderedDict(stages))


def backbone(name: str) -> nn.Module:
    """Builds one of the paper's CNNs with random weights. It calls its last stage `layer4`."""
    if name == "small":
        return SmallCnn()
    import timm  # the import takes seconds, and the small CNN doesn't need it

    return timm.create_model(name, num_classes=0, global_pool="")


class InPieces:
    """Without gradients, it halves the batch until the pieces fit, and remembers their size."""

    def __init__(self) -> None:
        self.most = sys.maxsize

    def __call__(self, network: Callable[[Tensor], Sequence[Tensor]], images: Tensor) -> Sequence[Tensor]:
        while True:
            try:
                if len(images) <= self.most or torch.is_grad_enabled():
                    return network(images)
                return [torch.cat(pieces) for pieces in zip(*map(network, images.split(self.most)), strict=True)]
            except torch.OutOfMemoryError:
                tried = min(self.most, len(images))
                if tried == 1 or torch.is_grad_enabled():
                    raise
                self.most = (tried + 1) // 2
