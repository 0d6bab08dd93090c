"""Synthetic chest radiographs with bold findings, and reports that match them. For the demo and for tests.

The demo's are written in the layouts of Open-i and of NIH, and marked as synthetic.
"""

import io
import json
import zlib
from collections.abc import Collection, Iterable, Sequence
from itertools import count, islice
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from PIL import Image

from glve_cedt.components.data.datasets.listing import SYNTHETIC_MARKER
from glve_cedt.components.data.datasets.public_sets import BOX_GRID
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.splits import hash_split
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import atomic, digest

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


SIZE = 128
PREVALENCE = 0.35
WITH_LATERAL = 0.85
MESH = {"cardiomegaly": "Cardiomegaly", "pleural_effusion": "Pleural Effusion", "lung_lesion": "Nodule/lung"}
NIH = {"cardiomegaly": "Cardiomegaly", "pleural_effusion": "Effusion", "lung_lesion": "Nodule"}


def write_demo_data(folder: Path, studies: int, labelled: int, seed: int, for_gate: int = 0) -> tuple[Path, Path]:
    """Write both data sets. Item i depends on (seed, i) alone, so a larger count only adds items.

    `for_gate` further studies get numbers that put them into the validation split, from which the gate's studies come.
    """
    in_validation = (number for number in count(studies + 1) if hash_split(str(number)) == "val")
    numbers = [*range(1, studies + 1), *islice(in_validation, for_gate)]
    iu, nih = folder / "iu-xray", folder / "chestxray14"
    for place, draw, items in ((iu, _open_i_files, numbers), (nih, _nih_files, range(1, labelled + 1))):
        recipe = digest(list(items), seed, code_version(__name__).fingerprint)
        if not _is_drawn(place, recipe):
            _write_files(place, draw(items, seed), recipe)
    return iu, nih


def _open_i_files(numbers: Sequence[int], seed: int) -> dict[str, bytes]:
    files = {}
    for number in track(numbers, "Drawing synthetic studies", len(numbers)):
        rng = np.random.default_rng([seed, 0, number])
        findings = _pick_findings(rng)
        root = Element("eCitation")
        SubElement(root, "uId", id=f"CXR{number}")
        abstract = SubElement(SubElement(SubElement(root, "MedlineCitation"), "Article"), "Abstract")
        SubElement(abstract, "AbstractText", Label="FINDINGS").text = phantom_report(rng, findings)
        SubElement(abstract, "AbstractText", Label="IMPRESSION").text = "Synthetic phantom."
        mesh = SubElement(root, "MeSH")
        for code in [MESH[name] for name in findings] or ["normal"]:
            SubElement(mesh, "major").text = code
        # As in the real data, a name doesn't give the view away.
        views = rng.permutation(VIEWS) if rng.random() < WITH_LATERAL else VIEWS[:1]
        for index, view in enumerate(views, start=1):
            name = f"CXR{number}_IM-{number:04}-{index}001"
            SubElement(root, "parentImage", id=name)
            files[f"NLMCXR_png/{name}.png"] = _png(draw_phantom(rng, findings, view, SIZE))
        files[f"ecgen-radiology/{number}.xml"] = tostring(root, encoding="utf-8", xml_declaration=True)
    return files


def _nih_files(numbers: Sequence[int], seed: int) -> dict[str, bytes]:
    files = {}
    table = ["Image Index,Finding Labels,Follow-up #,Patient ID,View Position"]
    boxes = ["Image Index,Finding Label,Bbox [x,y,w,h],,,"]
    for number in track(numbers, "Drawing synthetic labelled images", len(numbers)):
        rng = np.random.default_rng([seed, 1, number])
        image, bounds = draw_phantom_with_bounds(rng, _pick_findings(rng), "frontal", SIZE)
        name = f"{number:08}_000.png"
        files[f"images/{name}"] = _png(image)
        table.append(f"{name},{'|'.join(NIH[finding] for finding in bounds) or 'No Finding'},0,{number},PA")
        for finding, (left, top, right, bottom) in bounds.items():
            sides = (f"{side * BOX_GRID:.1f}" for side in (left, top, right - left, bottom - top))
            boxes.append(",".join([name, NIH[finding], *sides]))
    tables = {"Data_Entry_2017_v2020.csv": table, "BBox_List_2017.csv": boxes}
    return files | {name: "\n".join([*lines, ""]).encode() for name, lines in tables.items()}


def _pick_findings(rng: np.random.Generator) -> list[str]:
    return [name for name in PHANTOM_FINDINGS if rng.random() < PREVALENCE]


def _png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _is_drawn(folder: Path, recipe: str) -> bool:
    try:
        note = json.loads((folder / SYNTHETIC_MARKER).read_text())
        return note.get("drawn") == _checksum(recipe, ((folder / name).read_bytes() for name in note["files"]))
    except FileNotFoundError:
        return False


def _checksum(recipe: str, contents: Iterable[bytes]) -> str:
    return digest(recipe, [zlib.crc32(content) for content in contents])


def _write_files(folder: Path, files: dict[str, bytes], recipe: str) -> None:
    """Write only what differs, so that a second run's images count as unchanged. The marker lists the files."""
    marker = folder / SYNTHETIC_MARKER
    earlier = json.loads(marker.read_text())["files"] if marker.exists() else []
    for name in set(earlier) - set(files):
        (folder / name).unlink(missing_ok=True)
    drawn = _checksum(recipe, (files[name] for name in sorted(files)))
    note = {"note": "Drawn by glve demo. These are not patients.", "files": sorted(files), "drawn": drawn}
    for name, content in {SYNTHETIC_MARKER: json.dumps(note).encode(), **files}.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            with atomic(path) as partial:
                partial.write_bytes(content)
