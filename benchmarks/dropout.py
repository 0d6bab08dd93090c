"""The transformer's training step on a CPU with our dropout, against the same step with PyTorch's."""

import copy
import statistics

import torch
from baseline.stand_ins import random_model, transformer_step
from baseline.timing import seconds

from glve_cedt.infra.config.loading import load_settings
from glve_cedt.models.dropout import Dropout

ROUNDS = 5  # the two take turns, so that a change in the machine's load falls on both


def main() -> None:
    for preset in ("cpu", "paper"):
        ours = random_model(load_settings(preset, "glve-cedt")).writer
        theirs = copy.deepcopy(ours)
        for module in theirs.modules():
            if isinstance(module, Dropout):
                module.__class__ = torch.nn.Dropout
        for precision in ("float32", "auto"):
            steps = [transformer_step(one.transformer, one.extractor.width, precision) for one in (ours, theirs)]
            rounds = [[seconds(step, repeats=1) for step in steps] for _ in range(ROUNDS)]
            quick, plain = map(statistics.median, zip(*rounds, strict=True))
            print(f"{preset}, {precision}: {quick:.2f} s, and {plain:.2f} s with PyTorch's: {plain / quick:.2f} times")


if __name__ == "__main__":
    main()
