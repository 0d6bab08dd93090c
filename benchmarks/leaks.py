"""Both errors of duplicate image detection: the copies that it misses, and the different films that it matches.

Usage: python benchmarks/leaks.py [DATA]. The default is ../shared/data beside the checkout.
"""

import io
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from baseline import DEFAULT_DATA
from PIL import Image, ImageOps

from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.images.scan import same_picture_groups, signature

FOLDERS = ("iu-xray/NLMCXR_png", "chestxray14/images", "guangzhou/images")
SAMPLE = 1000


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


COPIES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG, quality 90": lambda image: jpeg(image, 90),
    "JPEG, quality 50": lambda image: jpeg(image, 50),
    "JPEG, quality 20": lambda image: jpeg(image, 20),
    "enlarged to 512": lambda image: image.resize((512, 512), Image.Resampling.BICUBIC),
    "stretched to 300 × 250": lambda image: image.resize((300, 250), Image.Resampling.BILINEAR),
    "reduced to 224, JPEG 75": lambda image: jpeg(image.resize((224, 224), Image.Resampling.BILINEAR), 75),
    "reduced to 128, JPEG 75": lambda image: jpeg(image.resize((128, 128), Image.Resampling.LANCZOS), 75),
    "reduced to 200, nearest pixel": lambda image: image.resize((200, 200), Image.Resampling.NEAREST),
    "reduced to 64": lambda image: image.resize((64, 64), Image.Resampling.BOX),
    "contrast stretched": lambda image: ImageOps.autocontrast(image, 1),
    "gamma 0.8": lambda image: image.point(lambda level: round(255 * (level / 255) ** 0.8)),
    "cropped by 2 % a side": lambda image: ImageOps.crop(image, image.width // 50),
    "mirrored": ImageOps.mirror,
}


def count_found(copies: list[bytes], originals: list[int], signatures: list[bytes]) -> int:
    """Counts the copies that match their originals, which are given as indices into `signatures`."""
    groups = same_picture_groups([*signatures, *copies])
    return sum(groups[index] == group for index, group in zip(originals, groups[len(signatures) :], strict=True))


def main() -> None:
    data = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_DATA
    paths = [path for folder in FOLDERS for path in sorted((data / folder).glob("*.jpg"))]
    if not paths:
        print(f"Skipped: {data} has no images.")
        return
    signatures = [signature(load_image(path)) for path in paths]
    groups = defaultdict(list)
    for path, group in zip(paths, same_picture_groups(signatures), strict=True):
        groups[group].append(path.stem)
    print(f"Of {len(paths):,} files, these are taken for one picture. Look at them:")
    print("\n".join(f"  {' '.join(names)}" for names in groups.values() if len(names) > 1))

    sample = np.random.default_rng(0).permutation(len(paths))[:SAMPLE].tolist()
    for name, copy in COPIES.items():
        copies = [signature(copy(load_image(paths[index]))) for index in sample]
        print(f"{name:32}{count_found(copies, sample, signatures):5} of {SAMPLE} found")
    large = sorted(data.glob("chestxray14/originals/*.png"))
    stems = [path.stem for path in paths]
    places = [stems.index(path.stem) for path in large]
    count = count_found([signature(load_image(path)) for path in large], places, signatures)
    print(f"{'NIH’s 1024 × 1024 originals':32}{count:5} of {len(large)} found")


if __name__ == "__main__":
    main()
