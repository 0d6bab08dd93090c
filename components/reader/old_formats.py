"""The readers, writers and extractors of earlier releases, converted as they are opened.

- `reader.json`: format 1 has other thresholds. 2 has no unverified rules and no zones, which have defaults.
- `members.json`: format 1 has only a global branch, and doesn't name it in the weights.
- `extractor.json`: format 1 has other names for the weights.
- `model.json`: format 1 has no findings and no phrase bank. 2 has a linear reader among its weights, and 3 a calibrated
  one in a folder of its own. 4 has learned the grounded style. Up to 4, each has a GLVE among its weights, named as
  in an extractor of format 1. In 5, a writer with a reader has none, and attends to the reader's grids.

Descriptions are read without PyTorch, so this module works through the methods of the tensors that it is given.
"""

import re
from collections.abc import Iterable
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.reader.logits import VIEW_SETS, across_views

if TYPE_CHECKING:
    from torch import Tensor, nn

Weights = dict[str, "Tensor"]

WITH_A_LINEAR_READER = 2  # the format of `model.json`
STORED_VIEW_SETS = ("frontal", "lateral", "frontal and lateral")  # the rows of its thresholds


def upgrade_reader(stored: dict[str, Any]) -> None:
    """Format 1's threshold for `present` is now the conventional style's. Its bands are the default ones, unchecked.

    It doesn't record how many studies a denial rules out. With normally distributed logits, that is at least half of
    those without the finding just where the AUROC passes the test below.
    """
    if stored["format_version"] > 1:
        return
    calibration = stored["calibration"]
    for rules in calibration["rules"].values():
        for rule in rules.values():
            rule["conventional_above"] = rule.pop("present_above")
            if 2**0.5 * ndtri(rule["auroc"]) < ndtri(1 - calibration["max_miss"]):
                rule.update(absent_below=None, bound_holds_on=())


def member_weights(weights: Weights) -> Weights:
    is_format_1 = "heads.0.scores" in weights
    return {f"global_branch.{name}": value for name, value in weights.items()} if is_format_1 else weights


def extractor_weights(weights: Weights) -> Weights:
    """Format 1 names each branch's CNN, and normalises the images once for both."""
    if "extractor.mean" not in weights:
        return weights
    normalisation = {name: weights.pop(f"extractor.{name}") for name in ("mean", "std")}
    renamed = {}
    for name, value in weights.items():
        cnn = re.match(r"(extractor\.\w+)_cnn\.(.+)", name)
        if cnn:
            backbone = f"{cnn[1]}_branch.backbones.0"
            renamed[f"{backbone}.network.{cnn[2]}"] = value
            renamed |= {f"{backbone}.{moment}": values for moment, values in normalisation.items()}
        else:
            renamed[name] = value
    return renamed


def writer_weights(weights: Weights) -> Weights:
    """Without those of a LinearReader."""
    own = {name: value for name, value in weights.items() if not name.startswith(("head.", "thresholds"))}
    return extractor_weights(own)


class LinearReader:
    """The reader of a model of format 2: one linear layer on the writer's own features, which runs on the CPU.

    It is not calibrated, so it never calls a finding absent, and the model has no grounded style.
    """

    def __init__(self, head: "nn.Linear", weights: Weights, branches: str, join_channels: bool) -> None:
        """It loads the model's `weights` into the `head`. The last two arguments are as the writer has them."""
        head.load_state_dict({name: weights[f"head.{name}"] for name in head.state_dict()})
        self.head = head
        self.branches = 2 if branches == "both" else 1
        self.branch_axis = -1 if join_channels else -2
        self.thresholds = weights["thresholds"].numpy().reshape(len(STORED_VIEW_SETS), head.out_features)
        self.tested_views = list(compress(STORED_VIEW_SETS, ~np.isnan(self.thresholds[:, 0])))

    def read(self, batches: Iterable[tuple["Tensor", "Tensor"]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the transformer's inputs to [studies, findings]: the probabilities, what is stated, what is assessed.

        A threshold is infinite if its finding is never stated, and NaN if its views weren't validated.
        """
        by_batch = (self._read_batch(features, mask) for features, mask in batches)
        logits, probabilities, thresholds = map(np.concatenate, zip(*by_batch, strict=True))
        return np.where(np.isnan(thresholds), np.nan, probabilities), logits > thresholds, thresholds < np.inf

    def _read_batch(self, features: "Tensor", mask: "Tensor") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first branch in the `features` is the global CNN's."""
        cells = features.unflatten(1, (len(VIEWS), -1)).chunk(self.branches, self.branch_axis)[0].float().cpu()
        pooled = cells.new_tensor(np.concatenate([cells.mean(dim=-2), cells.amax(dim=-2) / 4], axis=-1))
        view_sets = list(map(self._view_set, mask.unflatten(1, (len(VIEWS), -1))[:, :, 0].tolist()))
        used = np.array([VIEW_SETS[views] for views in view_sets])
        logits = cells.new_tensor(across_views(self.head(pooled).numpy(), used))
        return logits.numpy(), logits.sigmoid().numpy(), self.thresholds[list(map(STORED_VIEW_SETS.index, view_sets))]

    def _view_set(self, present: list[bool]) -> str:
        """Two views that were never validated together give way to the first that was validated alone."""
        views = list(compress(VIEWS, present))
        choices = [" and ".join(views), *views]
        return next((choice for choice in choices if choice in self.tested_views), choices[0])
