"""What a model's input check makes of folders of images: python benchmarks/input_check.py MODEL FOLDER ...

The first folder must hold chest films. They are also judged turned and inverted, beside new made images.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import glve_cedt
from glve_cedt.components.data.images.loading import SUFFIXES, load_image, to_square
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.reader.input_check.model import InputFaults
from glve_cedt.components.reader.input_check.non_chests import KINDS

CHANGED = 100  # films of the first folder


def main(model: str, *folders: str) -> None:
    check, random = glve_cedt.load(model).reader.input_check, np.random.default_rng(2**40)
    side, sets = check.layout.backbone.resize, {}
    for folder in folders:
        files = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES)
        sets[folder] = [Image.fromarray(to_square(load_image(path), side)) for path in files]
    films = sets[folders[0]][:CHANGED]
    sets["turned"] = [film.rotate(90 * (1 + at % 3)) for at, film in enumerate(films)]
    sets["inverted"] = list(map(ImageOps.invert, films))
    sets |= {f"made: {kind.__name__}": [kind(film, random) for film in films] for kind in KINDS}
    for name, images in sets.items():
        squares = [to_square(image, side) for image in images]
        flags = np.array([one for batch in in_batches(squares, 8) for one in check.judge(batch)])
        flags[:, 1:] &= ~flags[:, :1]  # a refused image gets no warning
        print(f"{name}, of {len(images)}:", ", ".join(map("{} {}".format, flags.sum(axis=0), InputFaults._fields)))


if __name__ == "__main__":
    if not sys.argv[2:]:
        sys.exit(print("Skipped: give a model and folders of images."))
    main(*sys.argv[1:])
