"""A study's frontal and lateral view as one sequence."""

from torch import Tensor


def join_views(features: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Joins each study's views along the sequence, and masks the missing ones.

    `present` is [B, views], and `features` [images, cells, width] has a row for each true entry, in order.
    The result is [B, views × cells, width] and its mask.
    """
    rows = (present.flatten().cumsum(dim=0) - 1).clamp_min(0)  # indexing by a mask would wait for a GPU
    by_view = features.index_select(0, rows).unflatten(0, present.shape).masked_fill(~present[:, :, None, None], 0)
    return by_view.flatten(1, 2), cells_present(present, features.shape[1])


def cells_present(present: Tensor, cells: int) -> Tensor:
    """Expands a mask [B, views] to [B, views × cells]."""
    return present.unsqueeze(2).expand(-1, -1, cells).flatten(1)
