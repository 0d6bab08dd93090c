"""A chest film as another hospital might have exported it."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

MARKS = ("L", "R", "AP", "PORTABLE", "ERECT")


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
