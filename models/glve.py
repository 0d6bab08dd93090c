"""GLVE, the Global-Local Visual Extractor (Lee et al., 2022, after AG-CNN).

A global CNN sees the whole image. The largest hot region of its heat map is cut out, enlarged, and given to a
local CNN. The crop is a hard choice: no gradient reaches the global CNN through it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def heat_map(grid: Tensor, scale: bool) -> Tensor:
    """Reduces [N, C, h, w] to [N, h, w]. Scaling puts each map between 0 and 1, and makes a flat one all 0."""
    heat = grid.detach().float().abs().amax(dim=1)
    if not scale:
        return heat
    heat = heat - heat.amin(dim=(1, 2), keepdim=True)
    return heat / heat.amax(dim=(1, 2), keepdim=True).clamp_min(1e-12)


def largest_region(mask: Tensor) -> Tensor:
    """Returns each [h, w] mask's largest 4-connected region (the first in a tie), or all cells if it is empty.

    Squaring the adjacency matrix doubles the length of the paths that it covers, so a few products find the cells
    that each cell reaches, for the whole batch and with no trip from a GPU to the CPU.
    """
    height, width = mask.shape[1:]
    cells = torch.arange(height * width, device=mask.device)
    rows, columns = cells // width, cells % width
    touching = (rows[:, None] - rows).abs() + (columns[:, None] - columns).abs() <= 1
    hot = mask.flatten(1)
    reach = (touching & hot.unsqueeze(1) & hot.unsqueeze(2)).float()
    for _ in range(len(cells).bit_length()):
        reach = (reach @ reach).sign()
    region = reach[torch.arange(len(mask), device=mask.device), reach.sum(dim=2).argmax(dim=1)].bool()
    return (region | ~hot.any(dim=1, keepdim=True)).view_as(mask)


def hot_boxes(heat: Tensor, tau: float, min_size: float) -> Tensor:
    """Returns the box around each map's largest region above `tau`, or the whole image where there is none.

    Boxes are [N, 4]: left, top, right and bottom, in fractions of the image. Each side is at least `min_size`.
    """
    region = largest_region(heat > tau)
    spans = region.any(dim=1).float(), region.any(dim=2).float()  # the columns, and the rows, that it takes up
    start = torch.stack([span.argmax(dim=1) / span.shape[1] for span in spans], dim=1)
    stop = start + torch.stack([span.mean(dim=1) for span in spans], dim=1)
    half = (stop - start).clamp_min(min_size) / 2
    centre = ((start + stop) / 2).clamp(half, 1 - half)
    return torch.cat([centre - half, centre + half], dim=1)


def crop(images: Tensor, boxes: Tensor) -> Tensor:
    """Cuts each box from its square image and enlarges it to the image's size, for the whole batch at once."""
    from torchvision.ops import roi_align  # the import takes a second, and only the local branch needs it

    side = images.shape[-1]
    owners = torch.arange(len(images), device=images.device).unsqueeze(1)
    return roi_align(images, torch.cat([owners, side * boxes], dim=1).to(images), side, sampling_ratio=1, aligned=True)


def memory_format(device: torch.device) -> torch.memory_format:
    """Convolutions are quicker with the channels last, except on Apple's GPU."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


class Extraction(NamedTuple):
    grids: list[Tensor]  # [N, C, h, w] from each branch in use, the global one first
    heat: Tensor  # [N, h, w]
    boxes: Tensor | None  # [N, 4], where there is a local branch


class ImageNetwork(nn.Module):
    """A network that normalises its images, and whose first stages may be frozen."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=memory_format(images.device))

    def train(self, mode: bool = True) -> Self:
        """A frozen stage keeps its batch statistics too."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        return self


class Glve(ImageNetwork):
    """Without a local CNN this is R2Gen's plain extractor. Without `use_global` the global CNN only places the crop."""

    def __init__(
        self,
        global_cnn: nn.Module,
        local_cnn: nn.Module | None,
        *,
        use_global: bool,
        tau: float,
        scale_heat_map: bool,
        min_crop: float,
        join_channels: bool,
    ) -> None:
        super().__init__(IMAGENET_MEAN, IMAGENET_STD)
        self.global_cnn = global_cnn
        self.local_cnn = local_cnn
        self.use_global = use_global
        self.tau = tau
        self.scale_heat_map = scale_heat_map
        self.min_crop = min_crop
        self.join_channels = join_channels
        self.branches = 2 if use_global and local_cnn is not None else 1
        self.cnn_width: int = global_cnn.num_features  # type: ignore[assignment]
        self.width = self.cnn_width * (self.branches if join_channels else 1)
        if not use_global:
            global_cnn.requires_grad_(False)

    def forward(self, images: Tensor) -> Extraction:
        """`images` is [N, 1, H, W], from 0 to 1."""
        whole = self.global_cnn(self.normalised(images))
        heat = heat_map(whole, self.scale_heat_map)
        if self.local_cnn is None:
            return Extraction([whole], heat, None)
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 can't tell neighbouring pixels apart
            boxes = hot_boxes(heat, self.tau, self.min_crop)
            crops = crop(images, boxes)
        local = self.local_cnn(self.normalised(crops))
        return Extraction([whole, local] if self.use_global else [local], heat, boxes)

    def global_cells(self, images: Tensor) -> Tensor:
        """Returns the global CNN's grid alone, as [N, cells, width]."""
        return self.global_cnn(self.normalised(images)).flatten(2).transpose(1, 2)

    def sequence(self, grids: list[Tensor]) -> Tensor:
        """Joins the grids into the encoder's input, [N, cells, width]."""
        return self.join_branches(torch.stack([grid.flatten(2).transpose(1, 2) for grid in grids], dim=1))

    def join_branches(self, cells: Tensor) -> Tensor:
        """Joins [N, branches, cells, width] into the encoder's input."""
        return cells.transpose(1, 2).flatten(2) if self.join_channels else cells.flatten(1, 2)

    def train_last_stage_only(self) -> None:
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and ".layer4." in name)


class GlveClassifier(nn.Module):
    """The pretraining model: one linear layer on both branches' pooled outputs."""

    def __init__(self, extractor: Glve, labels: int) -> None:
        super().__init__()
        self.extractor = extractor
        self.head = nn.Linear(extractor.cnn_width * extractor.branches, labels)

    def forward(self, images: Tensor) -> tuple[Tensor, Extraction]:
        extraction = self.extractor(images)
        pooled = torch.cat([grid.mean(dim=(2, 3)) for grid in extraction.grids], dim=1)
        return self.head(pooled), extraction
