"""Prediction for a folder of full-size DICOM films: python benchmarks/dicom_folder.py MODEL [COMMIT ITS_MODEL]

It times the folder from its files to its reports, without start-up. Against that stand the bare networks plus pydicom's
decoder on all cores and, if given, a COMMIT of this repository with a model folder that it can open.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pydicom
from baseline.predict_command import command_seconds
from PIL import Image

import glve_cedt
from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.data.parallel import in_batches, map_in_threads
from glve_cedt.components.inference.stored_model import PreparedBatch
from glve_cedt.components.inference.study_images import GivenImage
from glve_cedt.infra.machine import keep_freed_memory

FILMS, SIZE, BITS = 128, (2500, 3000), 14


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
        predictor.answer(PreparedBatch(predictor.model, predictor.check(batch)))
    return decoding, time.perf_counter() - started


def main(model: str, commit: str = "", its_model: str = "") -> None:
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        write_films(root / "films", FILMS)
        write_films(root / "one", 1)
        one, every = ([str(root / folder), "--no-input-check"] for folder in ("one", "films"))
        seconds = command_seconds(model, one, every, FILMS)
        decoding, networks = bare_seconds(model, sorted((root / "films").iterdir()))
        print(f"{FILMS} films in {seconds:.1f} s, which is {seconds / (decoding + networks):.2f} times the bare")
        print(f"networks ({networks:.1f} s) and decoder ({decoding:.1f} s)", flush=True)
        if commit:
            earlier = command_seconds(its_model, one, every, FILMS, commit)
            print(f"{commit} takes {earlier:.1f} s, which is {earlier / seconds:.2f} times as long")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        print("Skipped: give a model's folder.")
