"""Which of a study's images is the frontal one, and which the lateral. A stated view mostly wins over a guess."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.tables.attributes import projection_named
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
