"""How often the view is told right from the image alone. With --fit, write fresh weights first.

Usage: python benchmarks/views.py [DATA] [--fit]. DATA holds iu-xray/ (with annotation.json and
indiana_projections.csv), chestxray14/ and guangzhou/; the default is ../shared/data beside the checkout.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from glve_cedt.components.data.datasets.iu_reports import read_annotation, study_number
from glve_cedt.components.data.datasets.phantoms import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.images.view_classifier import TRIM_SIZE, lateral_odds, thumbnail
from glve_cedt.components.data.images.views import DOUBT
from glve_cedt.components.data.ingestion.listing import image_stem
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.splits import hash_split
from glve_cedt.components.data.tables.table import read_table

Example = tuple[Image.Image, bool]  # an image, and whether it is lateral


def iu_images(folder: Path) -> dict[str, list[Example]]:
    rows = read_table(folder / "indiana_projections.csv", {"filename": (), "projection": ()})
    lateral = {image_stem(row["filename"]): row["projection"] == "Lateral" for row in rows}
    annotation, splits = read_annotation(folder / "annotation.json"), defaultdict(list)
    for path in sorted((folder / "NLMCXR_png").glob("CXR*")):
        name = image_stem(path.name).replace("cxr1_1_", "1_").removeprefix("cxr")
        if name in lateral and (entry := annotation.get(study_number(name))):
            splits[entry.split].append((load_image(path), lateral[name]))
    return splits


def nih_images(folder: Path) -> dict[str, list[Example]]:
    splits = defaultdict(list)
    for path in sorted(folder.glob("images/*")):
        splits[hash_split(str(int(path.name.partition("_")[0])))].append((load_image(path), False))
    return splits


def phantoms(count: int, seed: int) -> list[Example]:
    rng = np.random.default_rng(seed)
    studies = [[name for name in PHANTOM_FINDINGS if rng.random() < 0.5] for _ in range(count)]
    return [(draw_phantom(rng, findings, view, 64), view == "lateral") for findings in studies for view in VIEWS]


def with_side_bars(examples: list[Example]) -> list[Example]:
    return [(ImageOps.expand(image, (image.width // 4, 0)), lateral) for image, lateral in examples]


def measure(name: str, examples: list[Example]) -> None:
    for view in VIEWS:
        odds = np.array([lateral_odds(thumbnail(image)) for image, lateral in examples if VIEWS[lateral] == view])
        if len(odds):
            wrong, unsure = (odds > 0) != (view == "lateral"), abs(odds) < DOUBT
            print(
                f"{name:32} {len(odds):5} {view}: {wrong.mean():6.2%} wrong, {unsure.mean():6.2%} with a warning, "
                f"{(wrong & ~unsure).mean():6.2%} wrong without one"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--fit", action="store_true", help="and measure on the validation splits alone")
    arguments = parser.parse_args()
    if not (arguments.data / "iu-xray").is_dir():
        print(f"Skipped: {arguments.data} has no iu-xray folder.", file=sys.stderr)
        return
    iu, nih = iu_images(arguments.data / "iu-xray"), nih_images(arguments.data / "chestxray14")
    split = "val" if arguments.fit else "test"
    sets = {f"IU X-ray, {split}": iu[split], f"ChestX-ray14, {split}": nih[split], "phantoms": phantoms(500, seed=1)}
    if arguments.fit:
        from baseline.view_fitting import fit

        examples = iu["train"] + nih["train"] + phantoms(200, seed=0)
        fit([(image.resize((TRIM_SIZE, TRIM_SIZE), Image.Resampling.BOX), lateral) for image, lateral in examples])
    else:
        sets["Guangzhou"] = [(load_image(path), False) for path in (arguments.data / "guangzhou").glob("images/*")]
    for name, examples in sets.items():
        measure(name, examples)
        measure(f"{name}, side bars", with_side_bars(examples))


if __name__ == "__main__":
    main()
