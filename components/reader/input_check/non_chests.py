"""Synthetic images that are not chest X-rays: limbs, pelves, parts of chest films, slices, scenes, pages and noise."""

import string
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from glve_cedt.components.reader.input_check.other_hospitals import as_film

Random = np.random.Generator
DRAWN_SIDE = 192


def non_chest(film: Image.Image, random: Random) -> Image.Image:
    """An image of a random kind, at the size of the chest film `film`, from which a `detail` is cut."""
    kinds = [kind for kind, weight in KINDS.items() for _ in range(weight)]
    make = kinds[random.integers(len(kinds))]
    return make(film, random).resize(film.size, Image.Resampling.BILINEAR)


def detail(film: Image.Image, random: Random) -> Image.Image:
    """A small crop of the film, such as a shoulder, the neck or the abdomen: real bones without a pair of lungs."""
    width, height = random.uniform(0.15, 0.4, 2)
    left, top = random.beta(0.4, 0.4, 2) * (1 - width, 1 - height)
    box = np.array([left, top, left + width, top + height]) * film.width
    part = ImageOps.autocontrast(film.resize(film.size, Image.Resampling.BICUBIC, tuple(box)))
    return _collimated(part, random) if random.random() < 0.5 else part


def limb(film: Image.Image, random: Random) -> Image.Image:
    """One or two views of an arm, a leg or a hand: bones with a cortex, inside soft tissue."""
    count = 2 if random.random() < 0.25 else 1
    views = [_hand(random) if random.random() < 0.35 else _joint(random) for _ in range(count)]
    return _collimated(as_film(np.hstack(views)), random)


def shoulder(film: Image.Image, random: Random) -> Image.Image:
    """One side of the film, with an arm beside it. It shows one lung, so nothing can be denied of the other."""
    film = ImageOps.mirror(film) if random.random() < 0.5 else film
    box = np.array([random.uniform(0.42, 0.58), 0, 1, random.uniform(0.65, 1)]) * film.width
    width, top = int(random.uniform(0.4, 0.8) * DRAWN_SIDE), int(random.uniform(0, 0.3) * DRAWN_SIDE)
    side = film.resize((width, DRAWN_SIDE - top), Image.Resampling.BILINEAR, tuple(box))
    head = np.array([width, top]) / DRAWN_SIDE + random.uniform((-0.05, 0.05), (0.05, 0.15))
    elbow = head + 0.7 * _direction(np.pi - random.choice([0.2, 1.7]) * random.random())
    arm = _exposed(_flesh(head, elbow, 0.11), _bone(head, elbow, 0.03, random), random)
    greys = arm * random.uniform(0.4, 0.9)
    greys[top:, :width] = np.maximum(greys[top:, :width], np.asarray(side) / 255)
    return as_film(greys[:, ::-1] if random.random() < 0.5 else greys)


def pelvis(film: Image.Image, random: Random) -> Image.Image:
    """A trunk with a spine, as in a chest film, and below it the pelvic ring and both femurs."""
    scale = random.uniform(0.65, 1.25)
    centre = random.uniform((0.4, 0.3), (0.6, 0.6))

    def at(across: float, down: float) -> np.ndarray:
        return centre + scale * np.array([across, down])

    flesh = _flesh(at(0, -1), at(0, 0), scale * random.uniform(0.3, 0.4)) * (1 + 0.12 * _clouds(random, 2))
    bones = sum(0.7 * _bone(at(-0.02, -down), at(0.02, -down), 0.03 * scale, random) for down in np.arange(0, 1, 0.085))
    for side in (-1, 1):
        knee = at(side * random.uniform(0.12, 0.5), 1)
        flesh = np.maximum(flesh, 0.8 * _flesh(at(side * 0.19, 0.2), knee, 0.17 * scale))
        bones += 0.35 * _flesh(at(side * 0.16, -0.1), at(side * 0.15, 0), 0.11 * scale)  # the iliac wing
        ring = [at(side * across, down) for across, down in ((0.05, -0.03), (0.14, 0.1), (0.03, 0.22), (0.1, 0.3))]
        femur = [at(side * 0.17, 0.17), at(side * 0.25, 0.25), knee]
        for start, end in (*pairwise(ring), *pairwise(femur)):
            bones += 0.8 * _bone(start, end, random.uniform(0.018, 0.032) * scale, random)
    return _collimated(as_film(random.uniform(0.5, 1) * _exposed(flesh, np.asarray(bones), random)), random)


def cross_section(film: Image.Image, random: Random) -> Image.Image:
    """Ovals inside an oval, as in CT and MRI."""
    image = Image.new("L", (DRAWN_SIDE, DRAWN_SIDE))
    draw = ImageDraw.Draw(image)
    half = random.uniform(0.3, 0.48, 2)  # of the outer oval's width and height
    draw.ellipse(_pixels(0.5 - half, 0.5 + half), _grey(random), 255, int(random.integers(5)))
    for _ in range(random.integers(3, 25)):
        centre, radii = 0.5 + half * random.uniform(-0.55, 0.55, 2), half * random.uniform(0.03, 0.35, 2)
        draw.ellipse(_pixels(centre - radii, centre + radii), _grey(random))
    return as_film(np.asarray(image) / 255 * (1 + 0.15 * _clouds(random, 1)))


def scene(film: Image.Image, random: Random) -> Image.Image:
    """Overlapping shapes of all sizes have the statistics of a photograph."""
    image = Image.new("L", (DRAWN_SIDE, DRAWN_SIDE), _grey(random))
    draw = ImageDraw.Draw(image)
    for size in np.sort(0.02 / random.uniform(0.04, 1, random.integers(5, 400)))[::-1]:
        centre, radii = random.random(2), size * random.uniform(0.2, 1, 2)
        shape = draw.ellipse if random.random() < 0.5 else draw.rectangle
        shape(_pixels(centre - radii, centre + radii), _grey(random))
    return as_film(np.asarray(image) / 255 + random.uniform(0, 0.15) * _clouds(random, 1))


def page(film: Image.Image, random: Random) -> Image.Image:
    paper = int(random.choice([0, 255]))
    height = int(random.integers(6, 24))
    image = Image.new("L", (DRAWN_SIDE, DRAWN_SIDE), paper)
    lines = ("".join(random.choice([*string.ascii_letters, *" " * 12], random.integers(60))) for _ in range(30))
    ImageDraw.Draw(image).text((height, height), "\n".join(lines), 255 - paper, font_size=height)
    return image


def noise(film: Image.Image, random: Random) -> Image.Image:
    """A blank image, smooth noise or white noise."""
    pattern = _clouds(random, random.uniform(0, 3), film.width)
    return as_film(random.uniform(-0.1, 1.1) + random.choice([0, 0.02, 0.1, 0.3]) * pattern)


# The weight with which each kind is drawn.
KINDS: dict[Callable[[Image.Image, Random], Image.Image], int] = {
    limb: 5,
    pelvis: 3,
    shoulder: 3,
    detail: 4,
    cross_section: 1,
    scene: 1,
    page: 1,
    noise: 2,
}


def _joint(random: Random) -> np.ndarray:
    """Two or three shafts that meet."""
    joint = random.uniform((0.35, 0.15), (0.65, 0.85))
    bend = random.choice([0.15, 0.9])
    radius = random.uniform(0.025, 0.12)
    flesh, bones = np.zeros((2, DRAWN_SIDE, DRAWN_SIDE))
    for angle, shafts in ((random.normal(0, 0.1), 1), (np.pi + random.normal(0, bend), random.integers(1, 3))):
        along, across = _direction(angle), _direction(angle + np.pi / 2)
        end = joint + along * random.uniform(0.6, 1)
        flesh = np.maximum(flesh, _flesh(joint, end, radius * random.uniform(2.2, 3.5)))
        for offset in np.array([0] if shafts == 1 else [-0.7, 0.9]) * radius:
            start = joint + along * radius * random.uniform(1, 1.5) + across * offset
            bones += _bone(start, end + across * offset, radius * random.uniform(0.8, 1) / shafts**0.7, random)
    return _exposed(flesh, bones, random)


def _hand(random: Random) -> np.ndarray:
    """A hand or a foot: five rays of small bones from a wrist."""
    scale = random.uniform(0.7, 1.3)
    spread = random.uniform(0.06, 0.28)
    wrist = random.uniform((0.4, 0.6), (0.6, 0.9))
    up, right = scale * _direction(0), scale * _direction(np.pi / 2)
    flesh = _flesh(wrist + 0.15 * up, wrist - up, 0.14 * scale)
    bones = np.zeros_like(flesh)
    for side in (wrist - 0.045 * right, wrist + 0.045 * right):
        bones += _bone(side - 0.1 * up, side - up, 0.028 * scale, random)
    for centre in wrist + scale * random.uniform(-0.06, 0.04, (7, 2)):
        bones += 0.6 * _bone(centre, centre + 0.01, 0.017 * scale, random)
    for finger in range(-2, 3):
        along = _direction(spread * (-4 if finger == -2 else finger))  # the thumb spreads twice as far
        base = wrist + 0.03 * finger * right
        joints = base + along * scale * (1 - 0.07 * finger**2) * np.array([[0.05], [0.3], [0.46], [0.56], [0.63]])
        flesh = np.maximum(flesh, 0.7 * _flesh(base, joints[-1], 0.04 * scale))
        for start, end in pairwise(joints):
            bones += _bone(start + along * 0.022 * scale, end - along * 0.022 * scale, 0.013 * scale, random)
    return _exposed(flesh, bones, random)


def _flesh(start: np.ndarray, end: np.ndarray, radius: float) -> np.ndarray:
    return _chord(_distances(start, end)[0] / radius)


def _bone(start: np.ndarray, end: np.ndarray, radius: float, random: Random) -> np.ndarray:
    """A hollow shaft that flares into solid ends."""
    distance, from_end = _distances(start, end)
    flare = np.exp(-((from_end / (2.5 * radius)) ** 2))
    outer = distance / (radius * (1 + random.uniform(0.3, 0.8) * flare) * (1 + 0.06 * _clouds(random, 2.5)))
    marrow = random.uniform(0.5, 0.8)
    return _chord(outer) ** 0.5 * (0.9 - 0.2 * flare) - 0.5 * marrow * (1 - flare) * _chord(outer / marrow)


def _exposed(flesh: np.ndarray, bones: np.ndarray, random: Random) -> np.ndarray:
    trabeculae = 1 + random.uniform(0.02, 0.12) * _clouds(random, 1)
    absorbed = random.uniform(0.2, 0.9) * flesh + random.uniform(0.5, 1.2) * bones * trabeculae
    return random.uniform(0, 0.25) + random.uniform(0.8, 1.2) * (1 - np.exp(-absorbed))


def _distances(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance from a line segment, and its distance along the segment from the nearer end."""
    offsets = np.stack(np.meshgrid(*[np.linspace(0, 1, DRAWN_SIDE)] * 2), axis=-1) - start
    length = float(np.linalg.norm(end - start))
    along = (offsets @ (end - start) / length).clip(0, length)
    aside = offsets - along[..., None] * (end - start) / length
    return np.hypot(aside[..., 0], aside[..., 1]), np.minimum(along, length - along)


def _chord(distance: np.ndarray) -> np.ndarray:
    """How much of a cylinder of radius 1 a ray goes through."""
    return np.sqrt((1 - distance**2).clip(0))


def _direction(angle: float) -> np.ndarray:
    return np.array([np.sin(angle), -np.cos(angle)])


def _clouds(random: Random, smoothness: float, side: int = DRAWN_SIDE) -> np.ndarray:
    """Noise with a deviation of 1, whose amplitude falls with this power of the frequency."""
    frequencies = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 1 / side
    field = np.fft.irfft2(np.fft.rfft2(random.normal(size=(side, side))) / frequencies**smoothness, (side, side))
    return (field - field.mean()) / field.std()


def _collimated(image: Image.Image, random: Random) -> Image.Image:
    """Rotate the image, and add the borders that a narrowed beam leaves."""
    angle = random.uniform(0, 360) if random.random() < 0.4 else random.normal(0, 8)
    image = image.filter(ImageFilter.GaussianBlur(0.5)).rotate(angle, Image.Resampling.BILINEAR)
    across, down = (random.uniform(0, 0.5, 2) * image.height * random.integers(2, size=2)).astype(int).tolist()
    return ImageOps.expand(image, (across, down // 2), int(random.choice([0, 0, 0, 255])))


def _pixels(*corners: np.ndarray) -> list[float]:
    return (np.concatenate(corners) * DRAWN_SIDE).tolist()


def _grey(random: Random) -> int:
    return int(random.integers(256))
