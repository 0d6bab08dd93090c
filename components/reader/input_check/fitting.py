"""Fitting the input check to the training films, changed copies of them, and made images that are no chest X-ray."""

from collections.abc import Sequence
from functools import partial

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
from glve_cedt.components.reader.training.starting_point import StartingPoint
from glve_cedt.components.training.loader import Batch, Loader
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.context import StepContext
from glve_cedt.infra.storage.files import atomic

LEAST_FILMS = 40  # fewer are each changed several times
PLAIN, FOREIGN, TURNED, INVERTED, NOT_CHEST = range(5)
FOR_EACH_FILM = (PLAIN, FOREIGN, FOREIGN, TURNED, INVERTED, NOT_CHEST, NOT_CHEST)
FAMILIAR_SHARE = 0.99  # of the training data's own films get no warning, nor do half of their changed copies
SHRINKAGE = 0.1  # of the covariance
FREEDOM = 80  # scikit-learn's C, times the number of examples
DISTANCE_SCALE = 10  # lets the one distance weigh as much as a hundred channels
# The log-odds above which each is said. Real images of other things look more like a chest than made ones do.
ODDS = {NOT_CHEST: -2.0, TURNED: 1.0, INVERTED: 1.0}
LEAST_LIKENESS = 0.45  # to a chest's outline. It is all that a CNN with random weights is trusted to refuse by.


def fit_input_check(images: Sequence[ImageRef], start: StartingPoint, most_films: int, *, context: StepContext) -> None:
    """The step's output is the check. `start` is a CNN that no chest film has tuned, so it knows other things."""
    torch.manual_seed(0)
    backbone, device = start.load(), choose_device(context.device)
    check = InputCheck(InputCheckSpec(start.spec, backbone.grid_shape(start.spec.image_size)[1]))
    check.backbone = backbone
    chosen = sorted({image.sha256: image for image in images}.items())[:most_films]
    pixels = cache_pixels((image for _, image in chosen), start.spec.resize, context.workspace)
    films = [chosen[at % len(chosen)][0] for at in range(max(len(chosen), min(LEAST_FILMS, most_films)))]
    examples = [
        (film, kind, seed) for seed, (film, kind) in enumerate((one, kind) for one in films for kind in FOR_EACH_FILM)
    ]
    batches = in_batches(examples, inference_batch(device))
    readings = (partial(_read_examples, pixels, batch, start.spec.image_size) for batch in batches)
    loaded = track(Loader()(readings, len(batches), device), "Describing chest films and others", len(batches))
    check.to(device)
    pretrained = not (start.extractor and start.extractor.weights == "random")
    with torch.no_grad():
        features = torch.cat([check.features(batch["images"]) for batch in loaded])
        fit_to_features(check.cpu(), features.unflatten(0, (len(films), -1)), len(chosen), pretrained)
    with atomic(context.output) as folder:
        check.save(folder)


def fit_to_features(check: InputCheck, features: Tensor, distinct: int, pretrained: bool) -> None:
    """`features` is [films, FOR_EACH_FILM, features]. After `distinct` films, they repeat."""
    kinds, halves = torch.tensor(FOR_EACH_FILM), torch.arange(len(features)) % max(2, distinct) % 2
    check.outlines.copy_(_outlines(features[:, kinds != NOT_CHEST, -(THUMBNAIL**2) :].flatten(0, 1)))
    # A film is nearer to a Gaussian that was fitted to it than a new film is, so each half is judged by the other's.
    inputs = torch.empty(*features.shape[:2], check.classifiers.in_features)
    for half in (halves == 0, halves == 1):
        _fit_gaussian(check, features[~half][:, kinds <= FOREIGN])
        inputs[half] = check.classifier_inputs(features[half].flatten(0, 1)).unflatten(0, (-1, len(kinds)))
    _fit_gaussian(check, features[:, kinds <= FOREIGN])
    for row, (kind, odds) in enumerate(ODDS.items()):
        used = (kinds != NOT_CHEST) | (kind == NOT_CHEST)
        weights, bias = _logistic(inputs[:, used].flatten(0, 1), (kinds[used] == kind).repeat(len(features)))
        check.classifiers.weight[row], check.classifiers.bias[row] = weights, bias - odds
    if not pretrained:
        check.classifiers.weight[0], check.classifiers.bias[0] = 0, LEAST_LIKENESS
        check.classifiers.weight[0, -2] = -1
    plain, foreign = (check.strangeness(inputs[:, kinds == kind].flatten(0, 1)) for kind in (PLAIN, FOREIGN))
    check.familiar.copy_(plain.quantile(FAMILIAR_SHARE, dim=0).maximum(foreign.quantile(0.5, dim=0)))


def _outlines(thumbnails: Tensor) -> Tensor:
    from sklearn.cluster import KMeans  # slow to import

    centres = KMeans(OUTLINES, n_init=1, random_state=0).fit(thumbnails.numpy()).cluster_centers_
    return F.normalize(torch.from_numpy(centres))


def _fit_gaussian(check: InputCheck, features: Tensor) -> None:
    pooled = check.pooled(features.flatten(0, 1)).double()
    variances, axes = torch.linalg.eigh(pooled.T.cov())
    check.centre.copy_(pooled.mean(dim=0))
    check.whitening.copy_(axes / (variances.clamp_min(0) + SHRINKAGE * variances.mean() + 1e-12).sqrt())


def _logistic(inputs: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    from sklearn.linear_model import LogisticRegression  # slow to import

    centre, (channels, thumbnail, distance) = (
        inputs.mean(dim=0),
        inputs.std(dim=0).tensor_split([-2 - THUMBNAIL**2, -1]),
    )
    scale = torch.cat([channels.mean().expand_as(channels), thumbnail, distance / DISTANCE_SCALE]) + 1e-9
    regression = LogisticRegression(C=FREEDOM / len(inputs), max_iter=1000)
    regression.fit(((inputs - centre) / scale).numpy(), truth.numpy())
    weights = torch.from_numpy(regression.coef_[0]).float() / scale
    return weights, float(regression.intercept_[0]) - weights @ centre


def _read_examples(pixels: Pixels, examples: Sequence[tuple[str, int, int]], size: int) -> Batch:
    made = (example(Image.fromarray(pixels[film]), kind, np.random.default_rng(seed)) for film, kind, seed in examples)
    return {"images": whole([np.asarray(one) for one in made], size)}


def example(film: Image.Image, kind: int, random: np.random.Generator) -> Image.Image:
    if kind == PLAIN:
        return film
    if kind == NOT_CHEST:
        image = non_chest(film, random)
        image = reprocessed(image, random) if random.random() < 0.7 else image
        return ImageOps.invert(image) if random.random() < 0.1 else image
    film = reprocessed(reframed(film, random), random) if kind == FOREIGN or random.random() < 0.6 else film
    if kind == TURNED:
        return film.rotate(90 * int(random.integers(1, 4)))
    return ImageOps.invert(film) if kind == INVERTED else film
