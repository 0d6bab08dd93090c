"""How often the view is told right from the image, by the Kaggle table. With --fit, print fresh weights.

Usage: python benchmarks/views.py [DATA] [--fit]. DATA holds iu-xray/ (with annotation.json and
indiana_projections.csv) and chestxray14/; the default is ../shared/data beside the checkout.
"""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from glve_cedt.components.data.datasets.iu_reports import read_annotation, study_number
from glve_cedt.components.data.datasets.phantoms import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.data.images import views
from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.sources.listing import image_stem
from glve_cedt.components.data.sources.tables import read_table
from glve_cedt.components.data.splits import hash_split

Example = tuple[np.ndarray, bool]  # a thumbnail, and whether it is lateral


def iu_studies(folder: Path) -> dict[str, list[list[Example]]]:
    rows = read_table(folder / "indiana_projections.csv", {"filename": (), "projection": ()})
    lateral = {image_stem(row["filename"]): row["projection"] == "Lateral" for row in rows}
    studies = defaultdict(list)
    for path in sorted((folder / "NLMCXR_png").glob("CXR*")):
        name = image_stem(path.name).replace("cxr1_1_", "1_").removeprefix("cxr")
        if name in lateral:
            studies[study_number(name)].append((views.thumbnail(load_image(path)), lateral[name]))
    annotation = read_annotation(folder / "annotation.json")
    splits = defaultdict(list)
    for number, examples in studies.items():
        splits[annotation[number].split if number in annotation else "in no split"].append(examples)
    return splits


def nih_frontals(folder: Path) -> dict[str, list[list[Example]]]:
    splits = defaultdict(list)
    for path in sorted(folder.glob("images/*")):
        patient = str(int(path.name.partition("_")[0]))
        splits[hash_split(patient)].append([(views.thumbnail(load_image(path)), False)])
    return splits


def phantoms(count: int, seed: int) -> list[list[Example]]:
    rng = np.random.default_rng(seed)
    studies = [[name for name in PHANTOM_FINDINGS if rng.random() < 0.5] for _ in range(count)]
    return [[(views.thumbnail(draw_phantom(rng, s, view, 64)), view == "lateral") for view in VIEWS] for s in studies]


def fit(studies: list[list[Example]]) -> None:
    from sklearn.linear_model import LogisticRegression

    features, labels = [], []
    for thumbnail, lateral in (example for study in studies for example in study):
        # Other hospitals frame the chest more tightly or more loosely than Indiana does.
        for framed in (thumbnail, thumbnail[2:-2, 2:-2], np.pad(thumbnail, 3), np.pad(thumbnail, ((0, 0), (3, 3)))):
            image = Image.fromarray((framed * 255).round().astype(np.uint8))
            features.append(views.features(views.thumbnail(image.resize((128, 128), Image.Resampling.BILINEAR))))
            labels.append(lateral)
    model = LogisticRegression(C=30, max_iter=2000).fit(features, labels)
    print(f"BIAS = {model.intercept_[0]:.2f}\nWEIGHTS = (")
    for row in model.coef_.reshape(views.ROWS, views.COLUMNS):
        print(f"    ({', '.join(f'{weight:6.2f}' for weight in row)}),")
    print(")")


def measure(name: str, studies: list[list[Example]]) -> None:
    tally: Counter[str] = Counter()
    for study in studies:
        odds, truth = [views.lateral_odds(thumbnail) for thumbnail, _ in study], [lateral for _, lateral in study]
        tally["images"] += sum((value > 0) == lateral for value, lateral in zip(odds, truth, strict=True))
        chosen = [None if place is None else truth[place] for place in views.choose_views(odds)]
        tally["studies"] += chosen == [view if view in truth else None for view in (False, True)]
    images = sum(map(len, studies))
    print(
        f"{name:22} {tally['images'] / images:7.2%} of {images} images alone, "
        f"{tally['studies'] / len(studies):7.2%} of {len(studies)} studies wholly right"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.data / "iu-xray").is_dir():
        print(f"Skipped: {arguments.data} has no iu-xray folder.", file=sys.stderr)
        return
    iu, nih = iu_studies(arguments.data / "iu-xray"), nih_frontals(arguments.data / "chestxray14")
    if arguments.fit:
        fit(iu["train"] + nih["train"][::3] + phantoms(600, seed=0))
        return
    for dataset, splits in {"IU X-ray": iu, "ChestX-ray14": nih}.items():
        for name, studies in sorted(splits.items()):
            measure(f"{dataset}, {name}", studies)
    measure("phantoms", phantoms(1000, seed=1))


if __name__ == "__main__":
    main()
