"""Fits the view classifier on distorted copies, because hospitals frame, expose and pad their films differently."""

from itertools import pairwise

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file
from torch import nn

from glve_cedt.components.data.images import views as classifier

COPIES = 30
EPOCHS = 12
BATCH = 256


def distorted(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = image.width
    fill = int(rng.choice([0, 0, 255, rng.integers(256)]))
    image = image.rotate(rng.normal(0, 6), Image.Resampling.BILINEAR, fillcolor=fill)
    if rng.random() < 0.8:  # from a crop to the lungs alone, to a small chest on a large plate
        left, top, right, bottom = rng.uniform(-0.12, 0.2, 4) * side * (1, 0.8, 1, 1.3)
        image = image.transform(image.size, Image.Transform.EXTENT, (left, top, side - right, side - bottom))
    values = (np.asarray(image) / 255) ** np.exp(rng.normal(0, 0.4))
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    values = values * (1 + rng.normal(0, 0.08) * x + rng.normal(0, 0.12) * y)
    for _ in range(rng.poisson(0.8)):  # a marker, a shield, an arm, or an opaque lung
        centre, radii = rng.uniform(-1, 1, 2), rng.uniform(0.05, 0.55, 2)
        blob = np.exp(-((((x - centre[0]) / radii[0]) ** 2 + ((y - centre[1]) / radii[1]) ** 2) ** 2))
        values += blob * rng.uniform(0.3, 1) * (rng.uniform(0.4, 1) - values)
    image = Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))
    return ImageOps.equalize(image) if rng.random() < 0.2 else image


def fit(examples: list[tuple[Image.Image, bool]]) -> None:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    copies = [distorted(image, rng) if copy else image for copy in range(COPIES) for image, _ in examples]
    thumbnails = [classifier.standardised(classifier.thumbnail(image)) for image in copies]
    images = torch.from_numpy(np.stack(thumbnails))[:, None]
    labels = torch.tensor([float(lateral) for _, lateral in examples] * COPIES)

    widths = (1, *classifier.WIDTHS)
    convolutions = [nn.Conv2d(inputs, outputs, 3, stride=2) for inputs, outputs in pairwise(widths)]
    body = nn.Sequential(*(layer for convolution in convolutions for layer in (convolution, nn.ReLU())))
    head = nn.Linear(body(images[:1]).numel(), 1)
    optimiser = torch.optim.AdamW([*body.parameters(), *head.parameters()], weight_decay=0.05)
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(labels)).split(BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=len(batches))
    for step, batch in enumerate(batches):
        grids = body(images[batch].flip(3) if step % 2 else images[batch])
        logits = head(grids.permute(0, 2, 3, 1).flatten(1))[:, 0]
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, labels[batch]).backward()
        optimiser.step()
        schedule.step()

    weights = {}
    for name, layer in {**dict(enumerate(convolutions)), "head": head}.items():
        weights |= {f"{name}.weight": layer.weight.flatten(1).T.contiguous(), f"{name}.bias": layer.bias}
    save_file(weights, classifier.WEIGHTS)
