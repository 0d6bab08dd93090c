"""`glve --help` against importing PyTorch, and one study's report from a warm `cpu` model against a cold one."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from baseline.stand_ins import random_model
from baseline.timing import seconds

import glve_cedt
from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.data.records import VIEWS
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.models import END

SIDE = 1024


def command_seconds(*arguments: object) -> float:
    return seconds(partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True), repeats=3)


def main() -> None:
    usage = command_seconds("-m", "glve_cedt", "--help")
    pytorch = command_seconds("-c", "import torch")
    print(f"glve --help: {usage:.2f} s, {usage / pytorch:.2f} times an import of PyTorch ({pytorch:.2f} s)")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        random = np.random.default_rng(0)
        model = random_model(load_settings("cpu", "glve-cedt"))
        model.transformer.logits.bias.data[END] = -100  # the report takes all 60 tokens
        model.save(folder / "model")
        images = [folder / f"{view}.png" for view in VIEWS]
        for view, path in zip(VIEWS, images, strict=True):
            draw_phantom(random, (), view, SIDE).save(path)
        predictor = glve_cedt.load(folder / "model")
        warm = seconds(lambda: predictor.report(*images))
        cold = command_seconds("-m", "glve_cedt", "predict", *images, "--model", folder / "model")
    print(f"A report from a warm model: {warm:.2f} s, {warm / cold:.2f} times `glve predict` from cold ({cold:.1f} s)")


if __name__ == "__main__":
    main()
