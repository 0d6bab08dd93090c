"""Training's peak memory for a tenfold difference in the number of images. Each count runs in a process of its own."""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.records import ImageRef, Study
from glve_cedt.components.reader.pretraining import pretrain
from glve_cedt.components.writer.training import train
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.steps.runner import Steps
from glve_cedt.infra.storage.workspace import Workspace

SIDE = 256
COUNTS = (1_000, 10_000)
CHANGES = [f"extractor.resize={SIDE}", "pretrain.epochs=1", "train.epochs=1", "train.freeze_extractor=true"]


def peak_megabytes(count: int) -> float:
    """Of an epoch of pretraining and one of report training, on random pixels."""
    settings, random = load_settings("tiny", "glve-cedt", overrides=CHANGES), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workspace = Workspace(folder / "workspace")
        pixels = cache_pixels([], SIDE, workspace)
        images, studies = [], []
        for index in range(count):
            id, split = f"{index:064}", "train" if index % 10 else "val"
            pixels.path(id).parent.mkdir(parents=True, exist_ok=True)
            pixels.path(id).write_bytes(random.bytes(SIDE**2))
            image = ImageRef("", "frontal", id)
            images.append(Study(id, id, split, (image,), labels=(("mass", "present"),) * (index % 2)))
            studies.append(Study(id, id, split, (image,), "The lungs are clear."))

        steps = Steps(workspace, None, device="cpu")
        pretrained = steps.run("pretrain", partial(pretrain, images, settings.extractor, settings.pretrain)).output
        given = (studies, pretrained, None, settings.model, settings.train)
        steps.run("train", partial(train, *given, seed=0, synthetic=True))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for count, peak in zip(COUNTS, pool.map(peak_megabytes, COUNTS), strict=True):
            print(f"{count:>6,} images ({count * SIDE**2 / 1e6:.0f} MB of pixels): peak memory {peak:.0f} MB")
