"""Which of a study's images is the frontal one, and which the lateral. A stated view mostly wins over a guess.

The guess is that of a CNN so small that NumPy runs it. benchmarks/views.py fits its weights, which lie beside this
file, and measures them.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import load_file

from glve_cedt.components.data.records import VIEWS
from glve_cedt.infra.errors import InputError

DOUBT = 3.0  # log-odds within which the classifier is unsure
NO_USABLE_VIEW = "no frontal or lateral view"
SPELLINGS = {
    "frontal": re.compile(r"\b(frontal|pa|ap|postero ?anterior|antero ?posterior)\b"),
    "lateral": re.compile(r"\b(lateral|lat|ll|rl)\b(?! decubitus)|^l$"),
}
OTHER_VIEW = re.compile(
    r"decub|obliq|swimmer|costal|exclude|coronal|sagittal|transverse|^axial\b|scout|topogram|locali[sz]er"
    r"|\b(lld|rld|[lr][apl]o|kub|ct|mri?)\b"
)
CHEST = re.compile(r"chest|thora(?!(cic|co ?lumbar) ?spine)|torax|lung|heart|pulm|cxr")
OTHER_PART = re.compile(
    r"abdom|pelvi|spine|skull|\b(abd|kub|head|neck|shoulder|humerus|elbow|forearm|wrist|hands?|fingers?|hips?|femur"
    r"|knees?|tibia|ankle|foot|feet|extremity)\b"
)


class Clues(NamedTuple):
    """What is known of one image's view."""

    name: str  # what warnings call the image
    lateral_odds: float  # from the pixels
    given: str = ""  # by a column, a form's field or an option
    header: str = ""  # by the DICOM file
    is_derived: bool = False  # whether the DICOM file calls it a processed copy

    @property
    def guess(self) -> str:
        return "lateral" if self.lateral_odds > 0 else "frontal"

    @property
    def stated(self) -> str:
        """Where two statements disagree, the pixels decide between them."""
        return self.guess if self.conflicting else (self.given or self.header)

    @property
    def conflicting(self) -> bool:
        return bool(self.given and self.header) and self.given != self.header

    @property
    def sure(self) -> bool:
        return abs(self.lateral_odds) >= DOUBT


class Choice(NamedTuple):
    positions: dict[str, int]  # by view, the frontal first
    warnings: list[str]


@lru_cache(maxsize=1024)
def view_named(words: str) -> str:
    """The view that a header or a cell names, such as `PA` or `left lateral`. It is empty if none or both are."""
    named = [view for view, spellings in SPELLINGS.items() if spellings.search(_plain(words))]
    return named[0] if len(named) == 1 else ""


@lru_cache(maxsize=4096)
def projection_named(words: str) -> str:
    if named := re.search(r"\b(pa|postero ?anterior|ap|antero ?posterior)\b", _plain(words)):
        return "PA" if named[0].startswith("p") else "AP"
    return ""


@lru_cache(maxsize=1024)
def is_other_view(words: str) -> bool:
    """Whether a header or a cell names something other than a frontal or lateral film of the chest."""
    return bool(OTHER_VIEW.search(_plain(words))) or names_other_part(words)


@lru_cache(maxsize=1024)
def stated(words: str) -> tuple[str, str]:
    """The view and the projection that a cell or a header names."""
    view = view_named(words)
    return view, projection_named(words) if view == "frontal" else ""


def preference(words: str) -> int:
    """A sort key for a study's images. PA comes before AP, since AP makes the heart look larger."""
    return [("frontal", "PA"), ("frontal", "AP"), ("frontal", ""), ("lateral", ""), ("", "")].index(stated(words))


def names_chest(words: str) -> bool:
    return bool(CHEST.search(_plain(words)))


def names_other_part(words: str) -> bool:
    return bool(OTHER_PART.search(_plain(words))) and not names_chest(words)


def are_two_views(lateral_odds: Sequence[float]) -> bool:
    """Whether the pixels clearly show both a frontal and a lateral view."""
    low, high = min(lateral_odds), max(lateral_odds)
    return low < 0 < high and high - low >= 2 * DOUBT


def _plain(words: str) -> str:
    return " ".join(re.findall("[a-z]+", words.lower()))


def check_image_count(count: int) -> None:
    if not 1 <= count <= len(VIEWS):
        raise InputError(f"A study is a frontal image, a lateral one or both, and {count} were given.")


def choose_views(images: Sequence[Clues]) -> Choice:
    """Choose one image for each view: an original before a derived one, a stated view before a guess, or the first."""
    views = [image.stated or image.guess for image in images]
    if len(set(views)) == 1 and are_two_views([image.lateral_odds for image in images]):
        views = [image.guess for image in images]  # some machines tag each image of a study as PA
    doubtful = [index for index, image in enumerate(images) if not (image.stated or image.sure)]
    if doubtful and len(set(views)) == 1 and len({image.lateral_odds for image in images}) > 1:
        # Nearly every study of two images has one of each view.
        least_sure = min(doubtful, key=lambda index: abs(images[index].lateral_odds))
        views[least_sure] = "lateral" if views[least_sure] == "frontal" else "frontal"
    ranked = sorted(range(len(images)), key=lambda index: (images[index].is_derived, not images[index].stated))
    positions = {view: next(i for i in ranked if views[i] == view) for view in VIEWS if view in views}
    warnings = [_warning(images[index], view) for view, index in positions.items()]
    return Choice(positions, [warning for warning in warnings if warning])


def _warning(image: Clues, view: str) -> str:
    if image.conflicting:
        return (
            f"{image.name} was given as {image.given}, but its DICOM header says {image.header}. "
            f"It was read as {view}, which is what it looks like."
        )
    if image.stated and image.stated != view:
        return (
            f"{image.name} was read as the {view} view that it looks like, though the study states only {image.stated}."
        )
    if image.stated and image.sure and image.guess != view:
        return f"{image.name} is stated to be {view} and was read so, but it looks like a {image.guess} view."
    if not (image.stated or image.sure):
        return f"{image.name} was read as a {view} view, but that is an unsure guess. State its view."
    return ""


WEIGHTS = Path(__file__).with_suffix(".safetensors")
SIZE = 32
WIDTHS = (16, 24, 32)  # of the convolutions, each 3 × 3 with a stride of 2
TRIM_SIZE, SAMPLED_SIZE = 96, 576
BORDER_RANGE = 12  # grey levels within which a row or column counts as blank


def thumbnail(image: Image.Image) -> np.ndarray:
    """A [SIZE, SIZE] copy from 0 to 1, without blank borders: exports pad a film to the shape of a screen."""
    if min(image.size) > 2 * SAMPLED_SIZE:  # a full-size film has pixels to spare
        image = image.resize((SAMPLED_SIZE, SAMPLED_SIZE), Image.Resampling.NEAREST)
    small = image.resize((TRIM_SIZE, TRIM_SIZE), Image.Resampling.BOX, reducing_gap=4)
    values = np.asarray(small)
    columns = np.flatnonzero(np.ptp(values, axis=0) > BORDER_RANGE)
    rows = np.flatnonzero(np.ptp(values, axis=1) > BORDER_RANGE)
    box = (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1) if len(columns) and len(rows) else None
    return np.asarray(small.resize((SIZE, SIZE), Image.Resampling.BOX, box), np.float32) / 255


def standardised(thumbnail: np.ndarray) -> np.ndarray:
    return (thumbnail - thumbnail.mean()) / (thumbnail.std() + 1e-3)


def lateral_odds(thumbnail: np.ndarray) -> float:
    """The log-odds of a lateral view, averaged with the mirror image's so that a patient may face either way."""
    weights = _weights()
    grid = standardised(thumbnail)
    cells = np.stack([grid.ravel(), grid[:, ::-1].ravel()])  # [2, rows × columns × channels]
    for layer, patches in enumerate(_patches()):
        cells = cells.take(patches, axis=1) @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"]
        cells = np.maximum(cells, 0).reshape(2, -1)
    return float((cells @ weights["head.weight"] + weights["head.bias"]).sum() / 2)


@cache
def _patches() -> list[np.ndarray]:
    """For each convolution, [output cells, channels × 3 × 3] indices into its flat input."""
    patches = []
    side = SIZE
    for channels in (1, *WIDTHS[:-1]):
        places = np.arange(side * side * channels).reshape(side, side, channels)
        windows = sliding_window_view(places, (3, 3), axis=(0, 1))[::2, ::2]
        side = len(windows)
        patches.append(windows.reshape(side * side, -1))
    return patches


@cache
def _weights() -> dict[str, np.ndarray]:
    return load_file(WEIGHTS)
