"""A folder in MIMIC-CXR's layout and of its size, with small stand-in images and made-up reports that all differ."""

import gzip
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom, phantom_report
from glve_cedt.components.data.splits import hash_split
from glve_cedt.components.text.labeller.labels import FINDINGS

STUDIES, IMAGES, PATIENTS = 227_835, 377_110, 65_379
SIDE = 64
REPORT = (
    "FINAL REPORT\nEXAMINATION:  CHEST (PA AND LAT)\nINDICATION:  ___ with cough for {number} hours.\n"
    "COMPARISON:  ___.\nFINDINGS:\n{findings} A line ends {number} mm above the carina. The mediastinal and hilar "
    "contours are as they were {days} days ago. There is no acute bony abnormality.\nIMPRESSION:\n"
    "No change in {days} days, apart from a line that has moved by {number} mm."
)


def write_mimic(root: Path, studies: int) -> Path:
    random = np.random.default_rng(0)
    chests = {
        view: [np.asarray(draw_phantom(random, [], view, SIDE)) for _ in range(200)] for view in ("frontal", "lateral")
    }
    tables = {
        "metadata": ["dicom_id,subject_id,study_id,ViewPosition,StudyDate"],
        "split": ["dicom_id,subject_id,study_id,split"],
        "chexpert": [",".join(["subject_id,study_id", *FINDINGS])],
    }
    for number in range(studies):
        patient = str(10_000_000 + number * PATIENTS // STUDIES)
        study = 50_000_000 + number
        folder = root / "files" / f"p{patient[:2]}" / f"p{patient}" / f"s{study}"
        folder.mkdir(parents=True)
        findings = phantom_report(random, [name for name in PHANTOM_FINDINGS if random.random() < 0.3])
        lines = REPORT.format(number=number, days=number % 997, findings=findings).split("\n")
        folder.with_suffix(".txt").write_text(textwrap.indent("\n\n".join(map(textwrap.fill, lines)), " "))
        labels = random.choice(["", "1.0", "0.0", "-1.0"], len(FINDINGS), p=[0.8, 0.12, 0.05, 0.03])
        tables["chexpert"].append(",".join([f"{patient},{study}", *labels]))
        count = (number + 1) * IMAGES // STUDIES - number * IMAGES // STUDIES  # one or two views
        for view, position in [("frontal", "PA"), ("lateral", "LL")][:count]:
            name = "-".join(random.bytes(4).hex() for _ in range(5))
            pixels = chests[view][number % 200] * 0.8 + random.integers(0, 50, (SIDE, SIDE))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{name}.jpg")
            tables["metadata"].append(f"{name},{patient},{study},{position},{2110 + number % 90}0506")
            tables["split"].append(f"{name},{patient},{study},{hash_split(patient, 96, 2, 2)}")
    for name, lines in tables.items():
        (root / f"mimic-cxr-2.0.0-{name}.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
    return root
