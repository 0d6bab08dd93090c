"""Time and memory of `glve ingest` at MIMIC-CXR's size and at a tenth of it, and the rate on real 1024 × 1024 PNGs.

Usage: python benchmarks/ingestion.py [DATA]. The first part needs no data: it writes small, distinct stand-in images
and whole reports. The rate needs DATA/chestxray14/originals; the default is ../shared/data beside the checkout.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import psutil
from baseline import DEFAULT_DATA
from baseline.mimic_stand_in import STUDIES, write_mimic
from PIL import Image

from glve_cedt.components.data.images.pixels import cache_pixels
from glve_cedt.components.data.ingestion.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.infra.storage.workspace import Workspace

REAL_COPIES = 600


def time_ingestion(folder: Path) -> str:
    """Memory is the peak of the sum over the command and its worker processes."""
    command = [sys.executable, "-m", "glve_cedt", "ingest", "mimic-cxr", folder]
    started = time.perf_counter()
    peak = 0
    environment = os.environ | {"GLVE_HOME": str(folder.with_suffix(".glve"))}
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as glve:
        while glve.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [glve, *glve.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in processes))
            time.sleep(0.25)
        assert glve.returncode == 0
        return f"{time.perf_counter() - started:4.0f} s, peak {peak / 1e9:.2f} GB. {glve.stdout.readline().strip()}"


def measure_real_images(folder: Path, originals: list[Path]) -> None:
    folder.mkdir()
    for number, original in zip(range(REAL_COPIES), cycle(originals)):
        with Image.open(original) as image:
            image.paste("white", (number, 0, number + 1, 4))  # the pixel cache stores equal images only once
            image.save(folder / f"{number}.png", compress_level=3)
    rows = (f"{number},{number},{number}.png,0,train" for number in range(REAL_COPIES))
    (folder / "studies.csv").write_text("\n".join(["id,patient,frontal,pneumonia,split", *rows]))
    workspace = Workspace(folder / ".glve")
    started = time.perf_counter()
    manifest = ingest("studies", str(folder), workspace)
    ingested = time.perf_counter()
    cache_pixels((study.images[0] for study in read_studies(manifest)), 256, workspace)
    resized = manifest.rows / (time.perf_counter() - ingested)
    read = REAL_COPIES / (ingested - started)
    print(f"Real 1024 × 1024 PNGs: {read:.0f} a second ingested, {resized:.0f} a second resized into the cache")


def main() -> None:
    data = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_DATA
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        for studies in (STUDIES // 10, STUDIES):
            folder = write_mimic(Path(scratch) / str(studies), studies)
            for run in ("first", "second"):
                print(f"{studies:7,} studies, {run:6} run: {time_ingestion(folder)}", flush=True)
        if originals := sorted(data.glob("chestxray14/originals/*.png")):
            measure_real_images(Path(scratch) / "real", originals)
        else:
            print(f"Skipped the real images: {data} has no chestxray14/originals.")


if __name__ == "__main__":
    main()
