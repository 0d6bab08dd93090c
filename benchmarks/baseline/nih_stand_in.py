"""A folder of ChestX-ray14's size, made from a few of its films, each altered so that none is a duplicate.

The files have the real table's names, but not the findings that it gives them. Scores on them mean nothing.
"""

import csv
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from glve_cedt.components.data.parallel import map_in_processes

TABLE = "Data_Entry_2017_v2020.csv"
SHADING_SIDE = 32  # about the grid on which pictures are compared


def write_nih(root: Path, copy: Path, side: int, images: int | None = None) -> Path:
    """`copy` has NIH's table and some `images/`. By default there is a PNG file for each of the table's rows."""
    (root / "images").mkdir(parents=True)
    for table in copy.glob("*.csv"):
        shutil.copyfile(table, root / table.name)
    with (copy / TABLE).open() as table:
        names = [row["Image Index"] for row in csv.DictReader(table)][:images]
    films = sorted((copy / "images").iterdir())
    jobs = [(number, films[number % len(films)], root / "images" / name) for number, name in enumerate(names)]
    list(map_in_processes(partial(_write, side), jobs, "Writing the stand-in"))
    return root


def _write(side: int, job: tuple[int, Path, Path]) -> None:
    """Crops, shades and adds grain. The grain makes a file about as large as a real one, and as slow to decode."""
    number, film, target = job
    random = np.random.default_rng(number)
    with Image.open(film) as image:
        box = (random.uniform(0, 0.12, 4) * (1, 1, -1, -1) + (0, 0, 1, 1)) * (image.size * 2)
        cropped = image.convert("L").resize((side, side), Image.Resampling.BILINEAR, tuple(box))
    shading = Image.fromarray(random.integers(0, 40, (SHADING_SIDE, SHADING_SIDE), np.uint8))
    shading = shading.resize((side, side), Image.Resampling.BILINEAR)
    pixels = (
        np.asarray(cropped.point(lambda grey: grey * 0.8))
        + np.asarray(shading)
        + random.integers(0, 4, (side, side), np.uint8)
    )
    Image.fromarray(pixels).save(target, compress_level=1)
