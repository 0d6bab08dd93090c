"""Phantom studies for training, made without ingestion so that its libraries need not be installed."""

from pathlib import Path

import numpy as np

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom, phantom_report
from glve_cedt.components.data.records import VIEWS, ImageRef, Study
from glve_cedt.infra.storage.files import sha256

SIDE = 128
# Sentences that say nothing, so that the reports are as long as real ones: 25 to 60 tokens.
FILLERS = (
    "The trachea is in the midline.",
    "The mediastinal contours are normal.",
    "The bones are intact.",
    "The soft tissues are unremarkable.",
    "There is no free air below the diaphragm.",
    "The hila are normal.",
)


def phantom_studies(folder: Path, training: int, validation: int) -> list[Study]:
    """One study in ten has no lateral view."""
    random = np.random.default_rng(0)
    studies = []
    for index, split in enumerate(["train"] * training + ["val"] * validation):
        findings = [name for name in sorted(PHANTOM_FINDINGS) if random.random() < 0.35]
        images = []
        for view in VIEWS if index % 10 else ["frontal"]:
            path = folder / f"{index}-{view}.png"
            draw_phantom(random, findings, view, SIDE).save(path, compress_level=1)
            images.append(ImageRef(str(path), view, sha256(path)))
        report = " ".join([phantom_report(random, findings), *FILLERS[: random.integers(1, len(FILLERS) + 1)]])
        labels = tuple((name, "present") for name in findings)
        studies.append(Study(str(index), str(index), split, tuple(images), report, report_labels=labels))
    return studies
