"""Training's peak memory for a tenfold difference in the number of images. Each count runs in a process of its own."""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from glve_cedt.components.data.images.pixels import Pixels
from glve_cedt.components.data.records import ImageRef, LabelledImage, Study
from glve_cedt.components.reader.pretraining import pretrain
from glve_cedt.components.writer.training import train
from glve_cedt.infra.config.loading import load_settings

SIDE = 256
COUNTS = (1_000, 10_000)
CHANGES = [f"extractor.resize={SIDE}", "pretrain.epochs=1", "train.epochs=1", "train.freeze_extractor=true"]


def peak_megabytes(count: int) -> float:
    """Of an epoch of pretraining and one of report training, on random pixels."""
    settings, random = load_settings("tiny", "glve-cedt", overrides=CHANGES), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pixels = Pixels(folder / "pixels", SIDE)
        images, studies = [], []
        for index in range(count):
            id, split = f"{index:064}", "train" if index % 10 else "val"
            pixels.path(id).parent.mkdir(parents=True, exist_ok=True)
            pixels.path(id).write_bytes(random.bytes(SIDE**2))
            image = ImageRef("", "frontal", id)
            images.append(LabelledImage(id, id, split, image, (index % 2,) * 14))
            studies.append(Study(id, id, split, (image,), "The lungs are clear."))

        def places(step: str) -> dict:
            paths = {"output": folder / step, "checkpoints": folder / f"{step}-checkpoints"}
            return {**paths, "device": torch.device("cpu"), "on_epoch": lambda history: None}

        pretrain(images, pixels, settings.extractor, settings.pretrain, **places("pretrain"))
        rest = {"seed": 0, "pretrained": folder / "pretrain", "synthetic": True, "cache": folder}
        train(studies, pixels, settings.model, settings.train, **rest, **places("train"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for count, peak in zip(COUNTS, pool.map(peak_megabytes, COUNTS), strict=True):
            print(f"{count:>6,} images ({count * SIDE**2 / 1e6:.0f} MB of pixels): peak memory {peak:.0f} MB")
