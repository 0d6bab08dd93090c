"""The CNNs that GLVE is built from: one of timm's ResNets, or a small one for the demo.

Each maps images [N, 3, H, W] to a grid [N, num_features, h, w], and calls its last stage `layer4`.
"""

from collections import OrderedDict

from torch import nn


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
    """Builds a CNN with random weights."""
    if name == "small":
        return SmallCnn()
    import timm  # the import takes seconds, and the small CNN doesn't need it

    return timm.create_model(name, num_classes=0, global_pool="")
