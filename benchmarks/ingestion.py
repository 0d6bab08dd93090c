"""Time and memory of `glve ingest` at MIMIC-CXR's size and at a tenth of it, and on 11,000 PNG files against Pillow.

Usage: python benchmarks/ingestion.py [DATA]. The first part needs no data: it writes small, distinct stand-in images
and whole reports. The second alters the films of DATA/chestxray14; the default is ../shared/data beside the checkout.
Name `mimic` or `png` after DATA to run one part.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from baseline import DEFAULT_DATA
from baseline.mimic_stand_in import STUDIES, write_mimic
from baseline.nih_stand_in import write_nih
from PIL import Image

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingest import ingest_source
from glve_cedt.components.data.parallel import map_in_processes
from glve_cedt.infra.storage.workspace import Workspace

PNG_FILES, PNG_SIDE = 11_000, 1024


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


def decode(path: Path) -> None:
    with Image.open(path) as image:
        image.load()


def measure_png(folder: Path) -> None:
    """Pillow gets the same processes as ingestion, and both find the files in the system's cache."""
    files, workspace = sorted(folder.glob("images/*.png")), Workspace(folder.with_suffix(".glve"))
    size = sum(len(path.read_bytes()) for path in files) / len(files)
    started = time.perf_counter()
    list(map_in_processes(decode, files, "Decoding"))
    bare = time.perf_counter() - started
    manifest = ingest_source(DataSource("chestxray14", str(folder)), workspace, sides=None)
    ours = time.perf_counter() - started - bare
    assert manifest.rows == len(list(workspace.cache.glob("pixels/*/*/*"))) == len(files)
    print(
        f"{len(files):,} PNG files of {PNG_SIDE} pixels and {size / 1000:.0f} kB: Pillow decodes them in {bare:.1f} s."
    )
    print(f"Ingesting and caching them takes {ours:.1f} s, which is {ours / bare:.2f} times that.")


def main() -> None:
    data = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_DATA
    parts = sys.argv[2:] or ["mimic", "png"]
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        for studies in (STUDIES // 10, STUDIES) if "mimic" in parts else ():
            folder = write_mimic(Path(scratch) / str(studies), studies)
            for run in ("first", "second"):
                print(f"{studies:7,} studies, {run:6} run: {time_ingestion(folder)}", flush=True)
        if "png" in parts and (data / "chestxray14").is_dir():
            measure_png(write_nih(Path(scratch) / "nih", data / "chestxray14", PNG_SIDE, PNG_FILES))
        elif "png" in parts:
            print(f"Skipped the PNG files: {data} has no chestxray14.")


if __name__ == "__main__":
    main()
