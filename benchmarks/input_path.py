"""A batch of cached `paper` features: from a float32 file for each image and branch, against our arrays and loader."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from glve_cedt.components.training.loader import Loader
from glve_cedt.components.writer.feature_array import FeatureArray, read_features
from glve_cedt.models.views import join_views

IMAGES, CELLS, WIDTH, STUDIES, BATCHES = 256, 49, 2048, 16, 64
PRESENT = [[True, True]] * STUDIES
STEP_SECONDS = 0.05  # for which the training process is away, as when a GPU computes
CPU = torch.device("cpu")


def from_files(folders: list[Path], rows: list[int]) -> None:
    grids = [torch.from_numpy(np.stack([np.load(folder / f"{row}.npy") for row in rows])) for folder in folders]
    join_views(torch.cat(grids, dim=1), torch.tensor(PRESENT))


def milliseconds(batches) -> float:
    """The median time that `next` takes."""
    times = []
    for _ in range(BATCHES):
        started = time.perf_counter()
        next(batches)
        times.append(time.perf_counter() - started)
        time.sleep(STEP_SECONDS)
    return 1000 * statistics.median(times)


def main(root: Path) -> None:
    arrays = [FeatureArray(root / branch, (CELLS, WIDTH), torch.float16) for branch in ("global", "local")]
    for array in arrays:
        cells = torch.rand(IMAGES, CELLS, WIDTH)
        array.append([f"{row:064}" for row in range(IMAGES)], cells)
        for row in range(IMAGES):
            np.save(array.folder / f"{row}.npy", cells[row].numpy())
    batches = torch.randint(IMAGES, (BATCHES, 2 * STUDIES)).tolist()
    readings = [partial(read_features, arrays, [rows, rows], PRESENT) for rows in batches]

    files = milliseconds(from_files([array.folder for array in arrays], rows) for rows in batches)
    print(f"From a file for each image and branch: {files:.1f} ms")
    ours = milliseconds(reading() for reading in readings)
    print(f"From the arrays: {ours:.1f} ms, {ours / files:.2f} times as long")
    waited = milliseconds(Loader()(readings, BATCHES, CPU))
    print(f"With a worker, the training process's own time: {waited:.1f} ms, {waited / files:.2f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
