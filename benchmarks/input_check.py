"""Counts the images that a model's input check refuses or warns of: python benchmarks/input_check.py MODEL FOLDER ...

The first folder must hold chest films. Turned and inverted copies of them are checked too, as are synthetic images.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import glve_cedt
from glve_cedt.components.data.images.loading import SUFFIXES, load_image, to_square
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.reader.input_check import InputFaults
from glve_cedt.components.reader.input_check_fitting import KINDS

CHANGED = 100  # how many films of the first folder are turned and inverted


def main(model: str, *folders: str) -> None:
    check = glve_cedt.load(model).model.reader.input_check
    side = check.spec.backbone.resize
    random = np.random.default_rng(2**40)
    sets = {}
    for folder in folders:
        files = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES)
        sets[folder] = [Image.fromarray(to_square(load_image(path), side)) for path in files]
    films = sets[folders[0]][:CHANGED]
    sets["turned"] = [film.rotate(90 * (1 + index % 3)) for index, film in enumerate(films)]
    sets["inverted"] = list(map(ImageOps.invert, films))
    sets |= {f"made: {kind.__name__}": [kind(film, random) for film in films] for kind in KINDS}
    for name, images in sets.items():
        squares = [to_square(image, side) for image in images]
        flags = np.array([faults for batch in in_batches(squares, 8) for faults in check.judge(batch)])
        flags[:, 1:] &= ~flags[:, :1]  # a refused image gets no warning
        counts = [f"{count} {fault}" for count, fault in zip(flags.sum(axis=0), InputFaults._fields, strict=True)]
        print(f"{name}, of {len(images)}: {', '.join(counts)}")


if __name__ == "__main__":
    if sys.argv[2:]:
        main(*sys.argv[1:])
    else:
        print("Skipped: give a model and folders of images.")
