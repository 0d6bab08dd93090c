"""Synthetic chest radiographs with bold findings, and reports that match them. For the demo and for tests."""

from collections.abc import Collection

import numpy as np
from PIL import Image

PHANTOM_FINDINGS = ("cardiomegaly", "pleural_effusion", "lung_lesion")

# finding: (its wordings when present, its wordings when absent), the usual one first
SENTENCES = {
    "cardiomegaly": (
        ("The heart is enlarged.", "There is marked cardiomegaly."),
        ("The heart size is normal.", "Heart size is within normal limits."),
    ),
    "pleural_effusion": (
        ("There is a large pleural effusion.", "A pleural effusion is present."),
        ("No pleural effusion.", "No pleural effusion is seen."),
    ),
    "lung_lesion": (
        ("There is a nodule in the upper lung.", "A round pulmonary nodule is seen."),
        ("The lungs are clear.", "Both lungs are clear."),
    ),
}

Bounds = tuple[float, float, float, float]  # left, top, right, bottom, in fractions of the image


def phantom_report(rng: np.random.Generator, findings: Collection[str]) -> str:
    sentences = []
    for name in PHANTOM_FINDINGS:
        when_present, when_absent = SENTENCES[name]
        usual, rare = when_present if name in findings else when_absent
        sentences.append(rare if rng.random() < 0.2 else usual)
    return " ".join([*sentences, "No pneumothorax."])


def draw_phantom(rng: np.random.Generator, findings: Collection[str], view: str, size: int) -> Image.Image:
    return draw_phantom_with_bounds(rng, findings, view, size)[0]


def draw_phantom_with_bounds(
    rng: np.random.Generator, findings: Collection[str], view: str, size: int
) -> tuple[Image.Image, dict[str, Bounds]]:
    """The image, and where each of its findings lies."""
    zoom = rng.uniform(0.95, 1.05)
    shift_x, shift_y = rng.uniform(-0.02, 0.02, 2)
    axis = (np.linspace(0, 1, size) - 0.5) / zoom + 0.5
    x, y = axis[None, :] + shift_x, axis[:, None] + shift_y

    def oval(centre_x: float, centre_y: float, radius_x: float, radius_y: float, power: int = 2) -> np.ndarray:
        distance = (abs((x - centre_x) / radius_x) ** power + abs((y - centre_y) / radius_y) ** power) ** (1 / power)
        return ((1 - distance) * min(radius_x, radius_y) / 0.02 + 0.5).clip(0, 1)

    enlarged = "cardiomegaly" in findings
    heart_width = rng.uniform(0.23, 0.26) if enlarged else rng.uniform(0.10, 0.12)
    if view == "frontal":
        body = np.maximum(oval(0.5, 0.64, 0.46, 0.58, power=4), oval(0.5, 0.05, 0.11, 0.2))
        lungs = np.maximum(oval(0.3, 0.5, 0.16, 0.35, power=3), oval(0.7, 0.5, 0.16, 0.35, power=3))
        spine = oval(0.5, 0.5, 0.04, 0.7, power=4)
        heart = oval(0.54, 0.62, heart_width, 0.17 if enlarged else 0.12)
        nodule_x = rng.choice([0.3, 0.7]) + rng.uniform(-0.03, 0.03)
    else:
        body = np.maximum(oval(0.52, 0.62, 0.34, 0.6, power=3), oval(0.56, 0.05, 0.16, 0.2))
        lungs = oval(0.5, 0.52, 0.25, 0.33, power=3)
        spine = oval(0.78, 0.5, 0.04, 0.7, power=4)
        heart = oval(0.4, 0.62, 0.8 * heart_width, 0.17 if enlarged else 0.11)
        nodule_x = rng.uniform(0.44, 0.58)
    effusion = lungs * ((y - rng.uniform(0.66, 0.70)) / 0.02).clip(0, 1)
    nodule_y = rng.uniform(0.28, 0.36)
    radius = rng.uniform(0.06, 0.075)
    nodule = oval(nodule_x, nodule_y, radius, radius)
    shapes = {"cardiomegaly": heart, "pleural_effusion": effusion, "lung_lesion": nodule}

    ribs = 0.04 * np.sin(55 * (y - 0.6 * (x - 0.5) ** 2) + rng.uniform(0, 6))
    layers = [(body, 0.55), (lungs, 0.17 + ribs), (spine * body, 0.7), (heart, 0.75)]
    layers += [(shapes[name], 0.95) for name in ("pleural_effusion", "lung_lesion") if name in findings]
    picture = np.full((size, size), 0.04)
    for mask, brightness in layers:
        picture += mask * (brightness - picture)
    picture = picture * rng.uniform(0.92, 1.05) + rng.normal(0, 0.015, picture.shape)
    image = Image.fromarray((picture.clip(0, 1) * 255).astype(np.uint8))
    return image, {name: _bounds(shapes[name]) for name in PHANTOM_FINDINGS if name in findings}


def _bounds(mask: np.ndarray) -> Bounds:
    rows, columns = np.nonzero(mask >= mask.max() / 2)
    left, top, right, bottom = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / len(mask)
    return float(left), float(top), float(right), float(bottom)
