"""The demo's data: phantoms written in the layouts of Open-i and of NIH, and marked as synthetic."""

import io
import json
import zlib
from collections.abc import Iterable, Sequence
from itertools import count, islice
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from PIL import Image

from glve_cedt.components.data.datasets import phantoms
from glve_cedt.components.data.datasets.chestxray14 import BOX_GRID
from glve_cedt.components.data.ingestion.listing import SYNTHETIC_MARKER
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.splits import hash_split
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.provenance import code_version
from glve_cedt.infra.storage.files import atomic, digest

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
        SubElement(abstract, "AbstractText", Label="FINDINGS").text = phantoms.phantom_report(rng, findings)
        SubElement(abstract, "AbstractText", Label="IMPRESSION").text = "Synthetic phantom."
        mesh = SubElement(root, "MeSH")
        for code in [MESH[name] for name in findings] or ["normal"]:
            SubElement(mesh, "major").text = code
        # As in the real data, a name doesn't give the view away.
        views = rng.permutation(VIEWS) if rng.random() < WITH_LATERAL else VIEWS[:1]
        for index, view in enumerate(views, start=1):
            name = f"CXR{number}_IM-{number:04}-{index}001"
            SubElement(root, "parentImage", id=name)
            files[f"NLMCXR_png/{name}.png"] = _png(phantoms.draw_phantom(rng, findings, view, SIZE))
        files[f"ecgen-radiology/{number}.xml"] = tostring(root, encoding="utf-8", xml_declaration=True)
    return files


def _nih_files(numbers: Sequence[int], seed: int) -> dict[str, bytes]:
    files = {}
    table = ["Image Index,Finding Labels,Follow-up #,Patient ID,View Position"]
    boxes = ["Image Index,Finding Label,Bbox [x,y,w,h],,,"]
    for number in track(numbers, "Drawing synthetic labelled images", len(numbers)):
        rng = np.random.default_rng([seed, 1, number])
        image, bounds = phantoms.draw_phantom_with_bounds(rng, _pick_findings(rng), "frontal", SIZE)
        name = f"{number:08}_000.png"
        files[f"images/{name}"] = _png(image)
        table.append(f"{name},{'|'.join(NIH[finding] for finding in bounds) or 'No Finding'},0,{number},PA")
        for finding, (left, top, right, bottom) in bounds.items():
            sides = (f"{side * BOX_GRID:.1f}" for side in (left, top, right - left, bottom - top))
            boxes.append(",".join([name, NIH[finding], *sides]))
    tables = {"Data_Entry_2017_v2020.csv": table, "BBox_List_2017.csv": boxes}
    return files | {name: "\n".join([*lines, ""]).encode() for name, lines in tables.items()}


def _pick_findings(rng: np.random.Generator) -> list[str]:
    return [name for name in phantoms.PHANTOM_FINDINGS if rng.random() < PREVALENCE]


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
