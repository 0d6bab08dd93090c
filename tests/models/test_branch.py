"""Members that share their first stages answer as they do alone."""

import copy

import pytest
import torch

from glve_cedt.models.backbones import Backbone, backbone
from glve_cedt.models.glve import Branch, FindingHead


@pytest.mark.parametrize(
    ("name", "tuned", "shared"),
    [("small", "layer3", 2), ("small", "layer1", 0), ("resnet18", "layer3.1", 6), ("resnet18", "bn1", 1)],
)
def test_the_stages_before_the_first_tuned_one_run_once(name, tuned, shared):
    torch.manual_seed(0)
    first = Backbone(backbone(name), [0.5] * 3, [0.2] * 3)
    backbones = [first, copy.deepcopy(first), copy.deepcopy(first)]
    heads = [FindingHead(first.network.num_features, 2, frozen_backbone=False) for _ in backbones]
    for weights in (*backbones[2].network.get_submodule(tuned).parameters(), *(head.scores for head in heads)):
        torch.nn.init.normal_(weights)
    members, images, calls = Branch(backbones, heads).eval(), torch.rand(2, 1, 64, 64), []
    alone = members(images)

    members.share_equal_stages()
    for at, stage in enumerate(backbones[1].stages):
        stage.register_forward_hook(lambda *_, at=at: calls.append(at))
    assert all(map(torch.equal, members(images), alone))
    assert calls[0] == shared
