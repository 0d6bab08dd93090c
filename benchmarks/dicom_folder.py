"""Prediction for a folder of full-size DICOM films: python benchmarks/dicom_folder.py MODEL [COMMIT]

It times the folder from its files to its reports, without start-up. Against that stand the bare networks plus pydicom's
decoder on all cores and, with a COMMIT of this repository that can open the MODEL folder, that commit's code.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image

import glve_cedt
from glve_cedt.components.data.datasets.phantoms import draw_phantom
from glve_cedt.components.data.parallel import in_batches, map_in_threads
from glve_cedt.components.inference.prepared_batch import PreparedBatch
from glve_cedt.components.inference.study_images import GivenImage
from glve_cedt.infra.allocator import keep_freed_memory
from glve_cedt.infra.machine import SHORT_SPINS

FILMS, SIZE, BITS = 128, (2500, 3000), 14
# It runs in a process of its own, and uses only the command line, which every commit has.
TIMED = """
import sys, time
from glve_cedt.flows.cli.main import main
if __name__ == "__main__":
    for folder in sys.argv[2:]:
        sys.argv[1:] = ["predict", folder, "--no-input-check", "--model", {model!r}, "--out", folder + {out!r}]
        started = time.perf_counter()
        try:
            main()
        except SystemExit as end:
            assert not end.code
        print(time.perf_counter() - started)
"""


def write_films(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    folder.mkdir()
    noise = random.integers(64, size=SIZE[::-1], dtype=np.uint16)
    for number in range(count):
        greys = np.asarray(draw_phantom(random, (), "frontal", 256).resize(SIZE, Image.Resampling.BILINEAR))
        film = pydicom.Dataset()
        film.SOPClassUID = pydicom.uid.DigitalXRayImageStorageForPresentation
        film.StudyInstanceUID = f"1.2.3.{number}"
        film.Modality, film.BodyPartExamined, film.ViewPosition = "DX", "CHEST", "PA"
        film.WindowCenter, film.WindowWidth = 2 ** (BITS - 1), 2**BITS
        film.set_pixel_data(greys.astype(np.uint16) * 64 + noise, "MONOCHROME2", BITS)
        film.save_as(folder / f"{number}.dcm", enforce_file_format=True)


def command_seconds(model: str, root: Path, code: Path | None) -> float:
    """The time for all the films, less that for one, which is the model's loading. A first run does the imports."""
    script = TIMED.format(model=model, out="-earlier.csv" if code else ".csv")
    command = [sys.executable, "-P", "-c", script, "", *(str(root / name) for name in ("one", "one", "films"))]
    variables = {"GLVE_HOME": str(root / "workspace")} | ({"PYTHONPATH": str(code)} if code else {})
    # Importing the package here has set these, which an earlier commit must not inherit.
    inherited = {name: value for name, value in os.environ.items() if name not in SHORT_SPINS}
    printed = subprocess.run(command, env=inherited | variables, capture_output=True, text=True, check=True).stdout
    _, one, every = map(float, printed.splitlines()[1::2])
    return (every - one) * FILMS / (FILMS - 1)


def bare_seconds(model: str, films: list[Path]) -> tuple[float, float]:
    """The decoder's time, and the networks'."""
    started = time.perf_counter()
    list(map_in_threads(lambda path: pydicom.dcmread(path).pixel_array.shape, films, None))
    decoding = time.perf_counter() - started
    predictor = glve_cedt.load(model, input_check=False)
    studies = list(map_in_threads(lambda path: predictor.decoder([GivenImage(path)]), films, None))
    predictor.read_batch(studies[:8], with_crops=False)
    started = time.perf_counter()
    for batch in in_batches(studies, 32):
        predictor.predict(PreparedBatch(predictor.model, predictor.check(batch)))
    return decoding, time.perf_counter() - started


def code_of(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True, check=True)
    folder.mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    for part in ("components", "flows", "infra", "models"):
        shutil.move(folder / part, folder / "glve_cedt")
    return folder


def main(model: str, commit: str | None = None) -> None:
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        write_films(root / "films", FILMS)
        write_films(root / "one", 1)
        seconds = command_seconds(model, root, None)
        decoding, networks = bare_seconds(model, sorted((root / "films").iterdir()))
        print(f"{FILMS} films in {seconds:.1f} s, which is {seconds / (decoding + networks):.2f} times the bare")
        print(f"networks ({networks:.1f} s) and decoder ({decoding:.1f} s)", flush=True)
        if commit:
            earlier = command_seconds(model, root, code_of(commit, root / "earlier"))
            print(f"{commit} takes {earlier:.1f} s, which is {earlier / seconds:.2f} times as long")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        print("Skipped: give a model's folder.")
