"""Fitting the input check to the training films, and to images that are made from them or drawn.

Augmented copies stand for other hospitals' films. The images that are not chest X-rays are limbs, pelves, parts of
chest films, slices, scenes, pages and noise.
"""

import string
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, pairwise, product

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.images.scan import Pixels, cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import ImageRef
from glve_cedt.components.reader.input_check import OUTLINES, THUMBNAIL, InputCheck, InputCheckSpec
from glve_cedt.components.reader.starting_point import StartingPoint, of_cnn, published
from glve_cedt.components.training.loader import Batch, BatchLoad, Loader
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.settings import GLVE, Settings
from glve_cedt.infra.steps.folder import Artifact, StepContext
from glve_cedt.infra.storage.files import atomic

IMAGENET_SIZE = 224  # pixels a side
MIN_FILMS = 40  # with fewer, films are repeated, and augmented differently each time
PLAIN, FOREIGN, TURNED, INVERTED, NOT_CHEST = range(5)  # a FOREIGN film is augmented to look like another hospital's
FOR_EACH_FILM = (PLAIN, FOREIGN, FOREIGN, TURNED, INVERTED, NOT_CHEST, NOT_CHEST)
FAMILIAR_SHARE = 0.99  # At least this share of the PLAIN films get no warning, and at least half of the FOREIGN films.
PASSED_SHARE = 0.97  # At least this share of the FOREIGN films are not refused.
SHRINKAGE = 1 / 11  # of the covariance: the mean variance is mixed in with a tenth of the covariance's weight
INVERSE_PENALTY = 80  # scikit-learn's C, times the number of examples
DISTANCE_SCALE = 10  # lets the distance, a single input, weigh as much as a hundred channels
# The log-odds above which each fault is reported. Real non-chest images look more like a chest than synthetic ones do.
THRESHOLDS = {NOT_CHEST: -2.0, TURNED: 1.0, INVERTED: 1.0}
MIN_LIKENESS = 0.45  # If the CNN has random weights, an image is refused only for a lower likeness to the outlines.

MARKS = ("L", "R", "AP", "PORTABLE", "ERECT")

Random = np.random.Generator
DRAWN_SIDE = 192


def check_cnn(settings: Settings, resize: int) -> StartingPoint:
    """A CNN before any training on chest films, so it still knows other images, at the size that it knows them.

    It shares the reader's cached images, of the side `resize`, unless they are too small for it.
    """
    extractor = settings.extractor
    if settings.reader.check_backbone == GLVE:
        start = of_cnn(extractor, None if extractor.weights == "random" else IMAGENET_SIZE)
    else:
        start = published("reader.check_backbone", settings.reader.check_backbone, IMAGENET_SIZE, extractor)
    return replace(start, spec=replace(start.spec, resize=resize)) if resize >= start.spec.image_size else start


def fit_input_check(images: Sequence[ImageRef], start: StartingPoint, most_films: int, *, context: StepContext) -> None:
    """The step's output is the check. `start` is from `check_cnn`."""
    torch.manual_seed(0)
    backbone = start.load()
    check = InputCheck(InputCheckSpec(start.spec, backbone.grid_shape(start.spec.image_size)[1]))
    check.backbone = backbone
    _fit(check, images, most_films, not (start.extractor and start.extractor.weights == "random"), context)


def refit_input_check(reader: Artifact, images: Sequence[ImageRef], most_films: int, *, context: StepContext) -> None:
    """The step's output is a check on the stored `reader`'s CNN, to which these films are the familiar ones."""
    check = InputCheck.load(reader.folder)
    _fit(check, images, most_films, bool(check.classifiers.weight[0, :-2].any()), context)


def _fit(
    check: InputCheck, images: Sequence[ImageRef], most_films: int, pretrained: bool, context: StepContext
) -> None:
    device, spec = choose_device(context.device), check.spec.backbone
    chosen = sorted({image.sha256: image for image in images}.items())[:most_films]
    pixels = cache_pixels((image for _, image in chosen), spec.resize, context.workspace)
    count = max(len(chosen), min(MIN_FILMS, most_films))
    films = list(islice(cycle(sha256 for sha256, _ in chosen), count))
    examples = [(film, kind, seed) for seed, (film, kind) in enumerate(product(films, FOR_EACH_FILM))]
    batches = in_batches(examples, inference_batch(device))

    def batch_load(batch: Sequence[tuple[str, int, int]]) -> BatchLoad:
        return partial(_load_examples, pixels, batch, spec.image_size)

    loaded = Loader().tracked(batches, batch_load, device, description="Describing chest films and others")
    check.to(device)
    with torch.no_grad():
        features = torch.cat([check.features(batch["images"]) for batch in loaded])
        fit_to_features(check.cpu(), features.unflatten(0, (len(films), -1)), len(chosen), pretrained)
    with atomic(context.output) as folder:
        check.save(folder)


def fit_to_features(check: InputCheck, features: Tensor, distinct: int, pretrained: bool) -> None:
    """`features` is [films, FOR_EACH_FILM, features]. After `distinct` films, they repeat."""
    kinds = torch.tensor(FOR_EACH_FILM)
    upright = (kinds == PLAIN) | (kinds == FOREIGN)
    check.outlines.copy_(_outlines(features[:, kinds != NOT_CHEST, -(THUMBNAIL**2) :].flatten(0, 1)))
    # A film is nearer to a Gaussian that was fitted to it than a new film is. So the distances of each half of the
    # films are measured from a Gaussian of the other half. A film's repeats stay in its half.
    halves = torch.arange(len(features)) % max(2, distinct) % 2
    inputs = torch.empty(*features.shape[:2], check.classifiers.in_features)
    for half in (halves == 0, halves == 1):
        _fit_gaussian(check, features[~half][:, upright])
        inputs[half] = check.classifier_inputs(features[half].flatten(0, 1)).unflatten(0, (-1, len(kinds)))
    _fit_gaussian(check, features[:, upright])
    for row, (fault, threshold) in enumerate(THRESHOLDS.items()):
        used = (kinds != NOT_CHEST) | (kinds == fault)  # only the first classifier learns from the non-chest images
        weights, bias = _logistic(inputs[:, used].flatten(0, 1), (kinds[used] == fault).repeat(len(features)))
        check.classifiers.weight[row] = weights
        check.classifiers.bias[row] = bias - threshold
    if pretrained:
        check.classifiers.bias[0] += _room_to_refuse(check, inputs[:, kinds == PLAIN], inputs[:, kinds == FOREIGN])
    else:  # the first classifier becomes MIN_LIKENESS - likeness
        check.classifiers.weight[0] = 0
        check.classifiers.weight[0, -2] = -1
        check.classifiers.bias[0] = MIN_LIKENESS
    plain = check.strangeness(inputs[:, kinds == PLAIN].flatten(0, 1))
    foreign = check.strangeness(inputs[:, kinds == FOREIGN].flatten(0, 1))
    check.familiar.copy_(plain.quantile(FAMILIAR_SHARE, dim=0).maximum(foreign.quantile(0.5, dim=0)))


def _room_to_refuse(check: InputCheck, plain: Tensor, foreign: Tensor) -> Tensor:
    """How far the threshold for NOT_CHEST can fall, and still pass every plain film and nearly all foreign ones."""
    highest = check.classifiers(plain)[..., 0].max().maximum(check.classifiers(foreign)[..., 0].quantile(PASSED_SHARE))
    return (-highest).clamp_min(0)


def _outlines(thumbnails: Tensor) -> Tensor:
    from sklearn.cluster import KMeans  # slow to import

    centres = KMeans(OUTLINES, n_init=1, random_state=0).fit(thumbnails.numpy()).cluster_centers_
    return F.normalize(torch.from_numpy(centres))


def _fit_gaussian(check: InputCheck, features: Tensor) -> None:
    from sklearn.covariance import shrunk_covariance  # slow to import

    pooled = check.pooled(features.flatten(0, 1)).double()
    covariance = shrunk_covariance(pooled.T.cov().numpy(), SHRINKAGE)
    variances, axes = torch.linalg.eigh(torch.from_numpy(covariance))
    check.centre.copy_(pooled.mean(dim=0))
    check.whitening.copy_(axes / (variances + 1e-12).sqrt())


def _logistic(inputs: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression to standardised inputs, and return its weights and bias for the raw inputs."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    centre = inputs.mean(dim=0)
    channels, thumbnail, distance = inputs.std(dim=0).tensor_split([-2 - THUMBNAIL**2, -1])
    scale = torch.cat([channels.mean().expand_as(channels), thumbnail, distance / DISTANCE_SCALE]) + 1e-9
    regression = LogisticRegression(C=INVERSE_PENALTY / len(inputs), max_iter=1000)
    regression.fit(((inputs - centre) / scale).numpy(), truth.numpy())
    weights = torch.from_numpy(regression.coef_[0]).float() / scale
    return weights, float(regression.intercept_[0]) - weights @ centre


def _load_examples(pixels: Pixels, examples: Sequence[tuple[str, int, int]], size: int) -> Batch:
    made = (example(Image.fromarray(pixels[film]), kind, np.random.default_rng(seed)) for film, kind, seed in examples)
    return {"images": whole([np.asarray(image) for image in made], size)}


def example(film: Image.Image, kind: int, random: np.random.Generator) -> Image.Image:
    if kind == PLAIN:
        return film
    if kind == NOT_CHEST:
        image = non_chest(film, random)
        image = reprocessed(image, random) if random.random() < 0.7 else image
        return ImageOps.invert(image) if random.random() < 0.1 else image
    if kind == FOREIGN or random.random() < 0.6:
        film = reprocessed(reframed(film, random), random)
    if kind == TURNED:
        return film.rotate(90 * int(random.integers(1, 4)))
    return ImageOps.invert(film) if kind == INVERTED else film


def reframed(film: Image.Image, random: np.random.Generator) -> Image.Image:
    """Tilt a square film, and perhaps crop it, set it in a border and mirror it."""
    side = film.width
    blank = int(random.choice([0, 0, 0, 40, 255]))
    film = film.rotate(random.normal(0, 5), Image.Resampling.BILINEAR)
    left, top, right, bottom = (random.uniform(0, 0.17, 4) * side).astype(int).tolist()
    if random.random() < 0.7:
        film = film.crop((left, top, side - right, side - bottom))
    if random.random() < 0.3:
        across, down = (random.uniform(0, 0.25, 2) * side * random.integers(2, size=2)).astype(int).tolist()
        film = ImageOps.expand(film, (across, down), blank)
    return (ImageOps.mirror(film) if random.random() < 0.5 else film).resize((side, side), Image.Resampling.BILINEAR)


def reprocessed(film: Image.Image, random: np.random.Generator) -> Image.Image:
    """Change the film's contrast, sharpness and noise, and perhaps burn in a mark."""
    contrast = random.integers(4)  # 0 and 1 leave it as it is
    if contrast == 2:
        film = ImageOps.autocontrast(film)
    elif contrast == 3:
        film = Image.blend(film, ImageOps.equalize(film), 0.7)
    side = film.width
    blur = ImageFilter.GaussianBlur(random.uniform(0, side / 200))
    film = film.filter(ImageFilter.UnsharpMask(side / 60, 100, 0) if random.random() < 0.3 else blur)
    greys = (np.asarray(film) / 255) ** np.exp(random.uniform(-0.5, 0.5))
    greys = random.uniform(-0.1, 0.15) + random.uniform(0.65, 1.15) * greys
    film = as_film(greys + random.normal(0, random.uniform(0, 0.015), greys.shape))
    if random.random() < 0.5:
        place = (random.choice([0.05, 0.8]) * side, random.uniform(0.02, 0.3) * side)
        ImageDraw.Draw(film).text(place, str(random.choice(MARKS)), 255, font_size=random.uniform(0.03, 0.08) * side)
    return film


def as_film(greys: np.ndarray) -> Image.Image:
    return Image.fromarray((greys.clip(0, 1) * 255).astype(np.uint8))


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
