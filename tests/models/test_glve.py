import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch import nn

from glve_cedt.models.backbones import Backbone, SmallCnn
from glve_cedt.models.glve import (
    Branch,
    CropRule,
    FindingHead,
    Glve,
    GridLayout,
    centred_boxes,
    crop,
    finding_heat,
    heat_map,
    hot_boxes,
    largest_region,
)


class Brightness(nn.Module):
    """A CNN whose features are the image itself, on a 7 × 7 grid."""

    def forward(self, images):
        self.seen = images
        return nn.functional.adaptive_avg_pool2d(images, 7).flatten(2).mT


def glve(global_cnn, local_cnn, min_crop=0.0, local_scale=1.0):
    return Glve(Branch([global_cnn], []), Branch([local_cnn], []), CropRule("activation", min_crop), local_scale)


def small_cnn():
    return Backbone(SmallCnn(), [0.5] * 3, [0.2] * 3)


def test_the_heat_map_is_the_largest_absolute_feature():
    grid = torch.tensor([[[[1.0, -5.0]], [[-3.0, 2.0]]]])
    assert heat_map(grid, scale=False).tolist() == [[[3, 5]]]
    assert heat_map(grid, scale=True).tolist() == [[[0, 1]]]


def test_the_crop_follows_a_planted_hot_spot():
    images = torch.zeros(2, 1, 70, 70)
    images[0, 0, 10:30, 40:70] = 1
    images[1, 0, 50:60, 0:10] = 1
    model = glve(Brightness(), Brightness())
    boxes = model(images).boxes
    assert torch.allclose(boxes * 70, torch.tensor([[40.0, 10, 70, 30], [0, 50, 10, 60]]), atol=1e-4)
    shown = model.backbones[1].seen
    assert shown.shape[2:] == (70, 70)
    assert shown[:, :, 5:-5, 5:-5].min() > 0.999


def test_the_larger_of_two_regions_wins_over_the_hotter():
    heat = torch.zeros(1, 7, 7)
    heat[0, 0, 0] = 1.0
    heat[0, 4:6, 3:6] = 0.8
    assert (hot_boxes(heat, 0.7, 0) * 7).round().tolist() == [[3, 4, 6, 6]]


def test_a_flat_map_gives_the_whole_image():
    boxes = hot_boxes(heat_map(torch.full((1, 4, 7, 7), 3.0), scale=True), 0.7, 0.4)
    assert boxes.tolist() == [[0, 0, 1, 1]]
    image = torch.rand(1, 1, 16, 16)
    assert torch.allclose(crop(image, boxes, 16), image, atol=1e-5)


@given(st.integers(0, 10_000), st.floats(0, 1))
def test_a_box_is_inside_the_image_and_not_too_small(seed, min_size):
    heat = torch.rand(3, 7, 7, generator=torch.Generator().manual_seed(seed))
    boxes = hot_boxes(heat, 0.7, min_size)
    assert boxes.min() >= -1e-6 and boxes.max() <= 1 + 1e-6
    assert (boxes[:, 2:] - boxes[:, :2]).min() >= min_size - 1e-6


@pytest.mark.parametrize(
    ("layout", "local_scale", "shape"),
    [
        (GridLayout(use_global=True, join_channels=False, max_side=None), 1, (2, 128, 64)),
        (GridLayout(use_global=True, join_channels=True, max_side=None), 1, (2, 64, 128)),
        (GridLayout(use_global=True, join_channels=True, max_side=None), 0.5, (2, 16, 128)),
        (GridLayout(use_global=True, join_channels=False, max_side=3), 0.5, (2, 18, 64)),
        (GridLayout(use_global=False, join_channels=False, max_side=None), 1, (2, 64, 64)),
    ],
)
def test_the_two_grids_are_joined(layout, local_scale, shape):
    model = glve(small_cnn(), small_cnn(), local_scale=local_scale)
    assert layout.sequence(model(torch.rand(2, 1, 128, 128)).grids).shape == shape


def test_frozen_stages_keep_their_batch_statistics():
    backbone = small_cnn()
    backbone.network.layer3.requires_grad_(False)
    backbone.train()(torch.rand(2, 1, 64, 64))
    assert backbone.network.layer3[1].num_batches_tracked == 0
    assert backbone.network.layer4[1].num_batches_tracked == 1


def test_the_crop_goes_to_the_likely_finding_and_not_to_the_sharpest_map():
    maps = torch.zeros(1, 2, 7, 7)
    maps[0, 0, 6, 0], maps[0, 1, 0, 6] = 20, 200
    heat = finding_heat(torch.tensor([[2.0, -3.0]]), maps)
    assert heat.sum() == pytest.approx(torch.tensor([2.0, -3.0]).sigmoid().sum())
    assert centred_boxes(heat, 0.6)[0].tolist() == pytest.approx([0, 0.4, 0.6, 1])
    assert centred_boxes(torch.ones(1, 7, 7), 0.6)[0].tolist() == pytest.approx([0.2, 0.2, 0.8, 0.8])


@given(st.integers(0, 10_000), st.floats(0.05, 1))
def test_a_findings_crop_is_inside_the_image_and_has_its_size(seed, size):
    boxes = centred_boxes(torch.rand(3, 7, 7, generator=torch.Generator().manual_seed(seed)), size)
    assert boxes.min() >= -1e-6 and boxes.max() <= 1 + 1e-6
    assert (boxes[:, 2:] - boxes[:, :2] - size).abs().max() < 1e-6


def test_each_branch_learns_from_its_own_logits_and_both_are_fused():
    torch.manual_seed(0)
    branches = [Branch([small_cnn()], [FindingHead(64, 3, frozen_backbone=False)]) for _ in range(2)]
    for branch in branches:
        nn.init.normal_(branch.heads[0].scores)
    extraction = Glve(*branches, CropRule("findings"), local_scale=1)(torch.rand(2, 1, 64, 64))
    whole, local = extraction.logits.unbind(dim=1)
    assert torch.allclose(extraction.fused_logits, (whole + local) / 2) and not torch.allclose(whole, local)
    local.sum().backward()
    learns = [any(weight.grad.any() for weight in branch.parameters()) for branch in branches]
    assert learns == [False, True]


@given(seed=st.integers(0, 1000), height=st.integers(1, 9), width=st.integers(1, 9), share=st.floats(0, 1))
def test_the_largest_region_is_the_one_that_scipy_finds(seed, height, width, share):
    masks = np.random.default_rng(seed).random((4, height, width)) < share
    for mask, found in zip(masks, largest_region(torch.from_numpy(masks)), strict=True):
        regions, count = ndimage.label(mask)
        largest = 1 + np.bincount(regions.ravel())[1:].argmax() if count else 0
        assert found.tolist() == (regions == largest).tolist()


def test_mixed_precision_leaves_the_crop_sharp():
    images, model = torch.rand(2, 1, 224, 224), glve(Brightness(), Brightness(), min_crop=0.4)
    model(images)
    exact = model.backbones[1].seen
    with torch.autocast("cpu", torch.bfloat16):
        model(images)
    assert torch.equal(model.backbones[1].seen, exact)
