"""How well a pretrained GLVE predicts ChestX-ray14's labels, and whether its crop goes where the findings are."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from glve_cedt.components.data.records import NIH_LABELS, Box, Study, nih_labels
from glve_cedt.components.reader.logits import auroc
from glve_cedt.components.training.loader import StudyImages
from glve_cedt.components.writer.pretraining import load_pretrained
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.folder import Artifact, StepContext

COVERED_SHARE = 0.5


@dataclass(frozen=True)
class ExtractorScores:
    auroc: dict[str, float | None]  # None where the split has only one class
    positives: dict[str, int]
    boxes: int
    crop_coverage: float | None  # the share of the boxes of which the crop covers at least COVERED_SHARE
    centre_coverage: float | None  # the same, with each crop moved to the centre of its image

    def metrics(self) -> dict[str, float]:
        known = {f"auroc_{label.lower()}": value for label, value in self.auroc.items() if value is not None}
        mean = {"auroc_mean": fmean(known.values())} if known else {}
        coverage = {"crop_coverage": self.crop_coverage, "centre_coverage": self.centre_coverage}
        return known | mean | {name: value for name, value in coverage.items() if value is not None}


@torch.no_grad()
def score_extractor(pretrained: Artifact, studies: Sequence[Study], *, context: StepContext) -> ExtractorScores:
    network, findings, backbone = load_pretrained(pretrained.folder)
    images = StudyImages(studies, backbone.resize, backbone.image_size, context.workspace)
    device = choose_device(context.device)
    logits: list[list[float]] = []
    crops: list[list[float]] = []
    for extraction in map(network.to(device), images.of(studies, device, description="Classifying held-out images")):
        logits += extraction.fused_logits[:, 0].tolist()
        crops += [] if extraction.boxes is None else extraction.boxes.tolist()
    scores = np.array(logits)[:, list(map(findings.index, NIH_LABELS.values()))]
    truth = np.array([nih_labels(study.labels) for study in studies])
    pairs = [(crop, box) for study, crop in zip(studies, crops, strict=False) for box in study.boxes]
    return ExtractorScores(
        auroc=dict(zip(NIH_LABELS, map(auroc, truth.T, scores.T), strict=True)),
        positives=dict(zip(NIH_LABELS, truth.sum(axis=0).tolist(), strict=True)),
        boxes=len(pairs),
        crop_coverage=fmean(covers(crop, box) for crop, box in pairs) if pairs else None,
        centre_coverage=fmean(covers(centred(crop), box) for crop, box in pairs) if pairs else None,
    )


def covers(crop: Sequence[float], box: Box) -> bool:
    left, top, right, bottom = crop
    width = max(0, min(right, box.right) - max(left, box.left))
    height = max(0, min(bottom, box.bottom) - max(top, box.top))
    return width * height >= COVERED_SHARE * (box.right - box.left) * (box.bottom - box.top)


def centred(crop: Sequence[float]) -> tuple[float, float, float, float]:
    width, height = crop[2] - crop[0], crop[3] - crop[1]
    return (1 - width) / 2, (1 - height) / 2, (1 + width) / 2, (1 + height) / 2
