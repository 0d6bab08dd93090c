"""The reader's networks: any backbone, a head that scores each cell of its grid, and an ensemble of such members."""

import math
from collections.abc import Sequence
from itertools import cycle, takewhile
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glve_cedt.models.dropout import Dropout
from glve_cedt.models.glve import ImageNetwork

DROPOUT = 0.1
LAST_LAYERS = 0.5  # of a network: a ResNet-18's last two stages, or six of a transformer's twelve blocks


class Backbone(ImageNetwork):
    """Grey images [N, 1, H, H] from 0 to 1, to the cells of a square grid, [N, cells, width]."""

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(mean, std)
        self.network = network
        self.has_attention = any("Attention" in type(module).__name__ for module in network.modules())
        self.has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())

    def forward(self, images: Tensor) -> Tensor:
        return self.as_cells(self.network(self.normalised(images)))

    @property
    def stages(self) -> nn.Sequential:
        """The network's parts. They make up the whole only where it runs them in order, as GLVE's CNNs do."""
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

    def tune(self, last_layers_only: bool, size: int) -> None:
        """Unfreeze the layers to be trained.

        A layer that the grid doesn't depend on, such as a pooler, stays frozen: several devices would wait for its
        gradient.
        """
        parameters = list(self.requires_grad_().parameters())
        grid = self.eval()(self.mean.new_zeros(1, 1, size, size))
        gradients = torch.autograd.grad(grid.sum(), parameters, allow_unused=True)
        used = [weight for weight, gradient in zip(parameters, gradients, strict=True) if gradient is not None]
        self.requires_grad_(False)
        for parameter in used[-math.ceil(LAST_LAYERS * len(used)) :] if last_layers_only else used:
            parameter.requires_grad_()


class Evidence(NamedTuple):
    logits: Tensor  # [..., findings]
    maps: Tensor  # [..., findings, rows, columns]: each cell's part in the logit
    features: Tensor  # [..., width]: the mean of the cells


class FindingHead(nn.Module):
    """Each cell gives each finding two scores. Their mean sees what is spread out, and a soft maximum what is small."""

    def __init__(self, width: int, findings: int, frozen_backbone: bool) -> None:
        """A frozen backbone gives all chests nearly the same features, so each of its channels is standardised."""
        super().__init__()
        self.standardise = nn.BatchNorm1d(width, eps=1e-2, affine=False) if frozen_backbone else nn.Identity()
        self.dropout = Dropout(DROPOUT)
        self.scores = nn.Parameter(torch.zeros(width, 2 * findings))
        self.bias = nn.Parameter(torch.zeros(findings))

    def forward(self, cells: Tensor) -> Evidence:
        standardised = self.standardise(cells.flatten(0, 1).float()).view(cells.shape)
        diffuse, focal = (self.dropout(standardised) @ self.scores).float().chunk(2, dim=-1)
        logits = self.bias + diffuse.mean(dim=1) + focal.logsumexp(dim=1) - math.log(cells.shape[1])
        maps = (diffuse + focal).mT.unflatten(2, (math.isqrt(cells.shape[1]), -1))
        return Evidence(logits, maps, cells.detach().mean(dim=1))


class Members(nn.Module):
    """A head for each member, on a backbone of its own or on one frozen backbone that all share."""

    def __init__(self, backbones: Sequence[Backbone], heads: Sequence[FindingHead]) -> None:
        super().__init__()
        self.backbones, self.heads = nn.ModuleList(backbones), nn.ModuleList(heads)
        self.shared_stages = 0

    def share_equal_stages(self) -> None:
        """The first stages, which no member tuned, then run once for all. That halves the time of five members."""
        by_stage = zip(*(backbone.stages for backbone in self.backbones), strict=True)
        self.shared_stages = len(list(takewhile(_are_equal, by_stage)))

    def forward(self, images: Tensor) -> Evidence:
        """Each member's logits [N, members, findings], and the mean of their maps and features."""
        members = [head(grid) for head, grid in zip(self.heads, cycle(self._grids(images)))]
        logits, maps, features = zip(*members, strict=True)
        return Evidence(torch.stack(logits, dim=1), torch.stack(maps).mean(dim=0), torch.stack(features).mean(dim=0))

    def _grids(self, images: Tensor) -> list[Tensor]:
        shared = self.shared_stages
        if not shared:
            return [backbone(images) for backbone in self.backbones]
        backbones = cast(Sequence[Backbone], self.backbones)
        features = backbones[0].stages[:shared](backbones[0].normalised(images))
        return [backbone.as_cells(backbone.stages[shared:](features)) for backbone in backbones]


def _are_equal(modules: Sequence[nn.Module]) -> bool:
    first, *others = (module.state_dict() for module in modules)
    return all(torch.equal(first[name], other[name]) for other in others for name in first)
