"""Where GLVE's local branch looks: the rules that place its crop, and cutting the crop out."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from glve_cedt.models.backbones import as_square
from glve_cedt.models.branch import Evidence

# A map learned from labels alone is surer of its place than it should be. Taken at its word, it pulls the crop away
# from more findings than it brings in.
MAP_TEMPERATURE = 4

OwnRule = Callable[[Tensor, Tensor], Tensor]  # from images [N, 1, H, H] and heat [N, h, w] to boxes [N, 4]


@dataclass(frozen=True)
class CropRule:
    """`activation` is the paper's rule, and `findings` goes by the finding heads' maps. No gradient passes either.

    Any other name is that of a user's function. It gets the heat of `findings` where there are heads.
    """

    name: str = "findings"
    min_size: float = 0.6  # of the image's side. A crop by `findings` has just this size.
    tau: float = 0.7
    scale_heat_map: bool = True
    code: str = ""  # a hash of a user's function, so that all that depends on the rule is computed again after an edit

    def heat(self, evidence: Evidence) -> Tensor:
        """Returns [N, h, w]."""
        if self.name != "activation" and evidence.maps.shape[1]:
            return finding_heat(evidence.logits.mean(dim=1), evidence.maps)
        return heat_map(as_square(evidence.cells), self.scale_heat_map)

    def boxes(self, heat: Tensor) -> Tensor:
        """Returns [N, 4]: left, top, right and bottom, in fractions of the image."""
        if self.name == "findings":
            return centred_boxes(heat, self.min_size)
        return hot_boxes(heat, self.tau, self.min_size)


def finding_heat(logits: Tensor, maps: Tensor) -> Tensor:
    """The number of findings expected in each cell: each finding's probability, spread over the cells by its map."""
    shares = (maps.detach() / MAP_TEMPERATURE).flatten(2).softmax(dim=2).view_as(maps)
    return (logits.detach().sigmoid()[:, :, None, None] * shares).sum(dim=1)


def centred_boxes(heat: Tensor, size: float) -> Tensor:
    """Returns the square of this size around each map's centre of mass, moved inside the image.

    Where the heat is spread out, the square stays near the middle. The hottest square would go to a corner.
    """
    shares = heat / heat.sum(dim=(1, 2), keepdim=True).clamp_min(1e-30)
    places = (torch.arange(heat.shape[1], device=heat.device) + 0.5) / heat.shape[1]
    centre = torch.stack([shares.sum(dim=1) @ places, shares.sum(dim=2) @ places], dim=1).clamp(size / 2, 1 - size / 2)
    return torch.cat([centre - size / 2, centre + size / 2], dim=1)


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

    Each side of a box is at least `min_size`.
    """
    region = largest_region(heat > tau)
    spans = region.any(dim=1).float(), region.any(dim=2).float()  # the columns, and the rows, that it takes up
    start = torch.stack([span.argmax(dim=1) / span.shape[1] for span in spans], dim=1)
    stop = start + torch.stack([span.mean(dim=1) for span in spans], dim=1)
    half = (stop - start).clamp_min(min_size) / 2
    centre = ((start + stop) / 2).clamp(half, 1 - half)
    return torch.cat([centre - half, centre + half], dim=1)


def crop(images: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Cuts each box from its square image and resizes it to `side` pixels, for the whole batch at once."""
    from torchvision.ops import roi_align  # the import takes a second, and only the local branch needs it

    owners = torch.arange(len(images), device=images.device).unsqueeze(1)
    regions = torch.cat([owners, images.shape[-1] * boxes], dim=1).to(images)
    return roi_align(images, regions, side, sampling_ratio=1, aligned=True)
