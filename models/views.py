"""A study's frontal and lateral view as one sequence."""

from torch import Tensor


def join_views(features: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Join each study's views along the sequence, and mask the missing ones.

    `present` is [B, views], and `features` [images, cells, width] has a row for each true entry, in order.
    The result is [B, views × cells, width] and its mask.
    """
    joined = features.new_zeros(*present.shape, *features.shape[1:])
    joined[present] = features
    return joined.flatten(1, 2), present.repeat_interleave(features.shape[1], dim=1)
