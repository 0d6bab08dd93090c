"""Time and memory of ingesting and validating ChestX-ray14 at full size, and the rate on real 1024 × 1024 PNGs.

Usage: python benchmarks/ingestion.py [DATA]. The full-size part needs no data: it writes 112,120 small, distinct
stand-in images. The rate needs DATA/chestxray14/originals; the default is ../shared/data beside the checkout.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_labelled_images
from glve_cedt.components.data.records import NIH_LABELS
from glve_cedt.components.data.validation import validate
from glve_cedt.infra.storage.workspace import Workspace

FULL_SIZE = 112_120
REAL_COPIES = 600


def write_table(folder: Path, rows: int) -> list[Path]:
    """A label table with four images a patient, about as NIH has; returns where the images belong."""
    (folder / "images").mkdir(parents=True)
    names = [f"{row // 4 + 1:08}_{row % 4:03}.png" for row in range(rows)]
    labels = cycle(("No Finding", "Cardiomegaly|Effusion", *NIH_LABELS))
    lines = [f"{name},{next(labels)},{int(name[:8])}" for name in names]
    (folder / "Data_Entry_2017_v2020.csv").write_text("\n".join(["Image Index,Finding Labels,Patient ID", *lines]))
    return [folder / "images" / name for name in names]


def ingest_and_validate(folder: Path, rows: int) -> str:
    opened = []
    sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".png") and opened.append(1))
    workspace = Workspace(folder / ".glve")
    started, cpu = time.perf_counter(), time.process_time()
    manifest = ingest("chestxray14", str(folder), workspace)
    validate(manifest, workspace).raise_if_failed()
    assert manifest.rows == rows
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    load = os.getloadavg()[0]
    return f"{seconds:6.1f} s, {cpu:6.1f} CPU s, peak {peak:5.0f} MB, {len(opened)} images opened, load {load:.1f}"


def measure_stand_ins(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    for path in write_table(folder, rows):
        Image.fromarray(rng.integers(0, 256, (32, 32), np.uint8)).save(path, compress_level=1)
    for run in ("first", "second"):
        # A process for each run, so that its peak memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(
                f"{rows:7} rows, {run:6} run: {process.submit(ingest_and_validate, folder, rows).result()}", flush=True
            )


def measure_real_images(folder: Path, originals: list[Path]) -> None:
    paths = write_table(folder, REAL_COPIES)
    for number, (path, original) in enumerate(zip(paths, islice(cycle(originals), REAL_COPIES), strict=True)):
        with Image.open(original) as image:
            image.paste("white", (number, 0, number + 1, 4))  # or the copies would be excluded as duplicates
            image.save(path, compress_level=3)
    workspace = Workspace(folder / ".glve")
    started = time.perf_counter()
    manifest = ingest("chestxray14", str(folder), workspace)
    ingested = time.perf_counter()
    cache_pixels((item.image for item in read_labelled_images(manifest)), 256, workspace)
    rates = REAL_COPIES / (ingested - started), manifest.rows / (time.perf_counter() - ingested)
    print(f"Real 1024 × 1024 PNGs: {rates[0]:.0f} a second ingested, {rates[1]:.0f} a second resized into the cache")


def main() -> None:
    data = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2] / "shared" / "data"
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (FULL_SIZE // 10, FULL_SIZE):
            measure_stand_ins(Path(scratch) / str(rows), rows)
        if originals := sorted(data.glob("chestxray14/originals/*.png")):
            measure_real_images(Path(scratch) / "real", originals)
        else:
            print(f"Skipped the real images: {data} has no chestxray14/originals.")


if __name__ == "__main__":
    main()
