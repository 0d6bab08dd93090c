import numpy as np
import pytest
import torch

from glve_cedt.components.training.loader import cropped, distorted

BRIGHT_ON_THE_RIGHT = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (64, 1))


@pytest.mark.parametrize("augment", [cropped, distorted])
@pytest.mark.parametrize("flip", [False, True])
def test_each_image_is_changed_in_its_own_way_and_mirrored_only_on_request(augment, flip):
    torch.manual_seed(0)
    images = augment([BRIGHT_ON_THE_RIGHT] * 40, 48, flip)
    assert images.shape == (40, 1, 48, 48) and images.min() >= 0 and images.max() <= 1
    assert len(images.unique(dim=0)) > 10
    mirrored = (images[..., :24].sum(dim=(1, 2, 3)) > images[..., 24:].sum(dim=(1, 2, 3))).sum()
    assert 10 < mirrored < 30 if flip else mirrored == 0
