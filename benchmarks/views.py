"""The view classifier's error rates. With --fit, its weights are fitted again and overwritten first.

Usage: python benchmarks/views.py [DATA] [--fit]. DATA holds iu-xray/ (with annotation.json and
indiana_projections.csv), chestxray14/ and guangzhou/; the default is ../shared/data beside the checkout.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from baseline import DEFAULT_DATA
from baseline.view_fitting import fit
from PIL import Image, ImageOps

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.data.datasets.iu_xray import read_annotation, study_number
from glve_cedt.components.data.datasets.listing import image_stem
from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.images.views import DOUBT, TRIM_SIZE, lateral_odds, thumbnail
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.splits import hash_split
from glve_cedt.components.data.table_io import read_table

Example = tuple[Image.Image, bool]  # an image, and whether it is lateral


def iu_images(folder: Path) -> dict[str, list[Example]]:
    rows = read_table(folder / "indiana_projections.csv", {"filename": (), "projection": ()})
    lateral = {image_stem(row["filename"]): row["projection"] == "Lateral" for row in rows}
    annotation = read_annotation(folder / "annotation.json")
    splits = defaultdict(list)
    for path in sorted((folder / "NLMCXR_png").glob("CXR*")):
        name = image_stem(path.name).replace("cxr1_1_", "1_").removeprefix("cxr")
        if name not in lateral:
            continue
        if entry := annotation.get(study_number(name)):
            splits[entry.split].append((load_image(path), lateral[name]))
    return splits


def nih_images(folder: Path) -> dict[str, list[Example]]:
    splits = defaultdict(list)
    for path in sorted(folder.glob("images/*")):
        patient = str(int(path.name.partition("_")[0]))
        splits[hash_split(patient)].append((load_image(path), False))
    return splits


def phantoms(count: int, seed: int) -> list[Example]:
    rng = np.random.default_rng(seed)
    studies = [[name for name in PHANTOM_FINDINGS if rng.random() < 0.5] for _ in range(count)]
    return [(draw_phantom(rng, findings, view, 64), view == "lateral") for findings in studies for view in VIEWS]


def with_side_bars(examples: list[Example]) -> list[Example]:
    return [(ImageOps.expand(image, (image.width // 4, 0)), lateral) for image, lateral in examples]


def measure(name: str, examples: list[Example]) -> None:
    for view in VIEWS:
        is_lateral = view == "lateral"
        odds = np.array([lateral_odds(thumbnail(image)) for image, lateral in examples if lateral == is_lateral])
        if len(odds):
            wrong = (odds > 0) != is_lateral
            unsure = abs(odds) < DOUBT
            print(
                f"{name:32} {len(odds):5} {view}: {wrong.mean():6.2%} wrong, {unsure.mean():6.2%} with a warning, "
                f"{(wrong & ~unsure).mean():6.2%} wrong without one"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DEFAULT_DATA)
    parser.add_argument("--fit", action="store_true", help="fit the weights, and measure on validation data alone")
    arguments = parser.parse_args()
    if not (arguments.data / "iu-xray").is_dir():
        print(f"Skipped: {arguments.data} has no iu-xray folder.", file=sys.stderr)
        return
    iu = iu_images(arguments.data / "iu-xray")
    nih = nih_images(arguments.data / "chestxray14")
    split = "val" if arguments.fit else "test"
    sets = {f"IU X-ray, {split}": iu[split], f"ChestX-ray14, {split}": nih[split], "phantoms": phantoms(500, seed=1)}
    if arguments.fit:
        examples = iu["train"] + nih["train"] + phantoms(200, seed=0)
        fit([(image.resize((TRIM_SIZE, TRIM_SIZE), Image.Resampling.BOX), lateral) for image, lateral in examples])
    else:
        sets["Guangzhou"] = [(load_image(path), False) for path in (arguments.data / "guangzhou").glob("images/*")]
    for name, examples in sets.items():
        measure(name, examples)
        measure(f"{name}, side bars", with_side_bars(examples))


if __name__ == "__main__":
    main()
