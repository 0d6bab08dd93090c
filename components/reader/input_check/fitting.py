"""Fitting the input check to the training films, augmented copies of them, and synthetic images of other things."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice, product

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.images.pixels import Pixels, cache_pixels
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import ImageRef
from glve_cedt.components.reader.input_check.model import OUTLINES, THUMBNAIL, InputCheck, InputCheckSpec
from glve_cedt.components.reader.input_check.non_chests import non_chest
from glve_cedt.components.reader.input_check.other_hospitals import reframed, reprocessed
from glve_cedt.components.reader.training.starting_point import StartingPoint, of_cnn, published
from glve_cedt.components.training.loader import Batch, BatchLoad, Loader
from glve_cedt.infra.config.settings import GLVE, Settings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, StepContext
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
