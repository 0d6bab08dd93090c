"""A backbone, which turns images into a grid of cells, and the paper's CNNs: timm's ResNets, or a small one."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.models.published_backbones import TimmNetwork, TransformersNetwork

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
STRIDE = 32  # a CNN's usual one, in pixels to a cell
# The share of a network's layers, counted from its end, that each value of `reader.tune` trains. `last` is a
# ResNet-18's last two stages. `most` spares an EfficientNet the first two, which are small but take much of its time.
TUNED_SHARES = {"all": 1.0, "most": 0.8, "last": 0.5}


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
