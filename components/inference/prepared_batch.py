"""Running a model's networks on studies that were given as image files."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.inference.stored_model import StoredModel
from glve_cedt.components.inference.study_images import PreparedStudy
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.reader.maps import Bounds
from glve_cedt.components.reader.outputs import Outputs, first_images
from glve_cedt.models.glve import Extraction, Glve
from glve_cedt.models.views import join_views


class PreparedBatch:
    """Each network runs at most once, and only if its output is asked for."""

    def __init__(self, model: StoredModel, studies: Sequence[PreparedStudy]) -> None:
        self.model, self.studies = model, studies
        self.ids = [study.id for study in studies]
        self.present = np.array([np.isin(VIEWS, [image.view for image in study.images]) for study in studies])
        self.ages = [study.facts.age for study in studies]
        self._by_network: dict[Glve, list[Extraction]] = {}

    def faults(self) -> list[frozenset[str]]:
        return [study.faults for study in self.studies]

    def reader_outputs(self) -> Outputs:
        assert self.model.reader
        return Outputs.of(self.present, self.extractions(self.model.reader.ensemble))

    def writer_inputs(self) -> Iterator[tuple[Tensor, Tensor]]:
        writer = self.model.writer
        features = torch.cat([writer.layout.sequence(batch.grids) for batch in self.extractions(writer.extractor)])
        yield join_views(features, torch.from_numpy(self.present).to(self.model.device))

    def maps(self) -> list[dict[str, np.ndarray]]:
        """For each study, the reader's heat maps that are good enough to show, over the frontal image."""
        if not self.model.reader:
            return [{} for _ in self.studies]
        description = self.model.reader.description
        columns = {finding: description.findings.index(finding) for finding in description.shown_maps}
        batches = self.extractions(self.model.reader.ensemble)
        maps = torch.cat([batch.maps for batch in batches]).cpu().numpy()[first_images(self.present)]
        return [
            {finding: frontal[column].copy() for finding, column in columns.items()} if has_frontal else {}
            for frontal, has_frontal in zip(maps, self.present[:, 0], strict=True)
        ]

    def views(self, side: int, glve: Ensemble) -> list[list[View]]:
        """For each study, its images, with the heat maps and crops of `glve`."""
        shown = self._heat_maps_and_crops(glve)
        return [
            [View(image.view, image.position, image.squares[side], *next(shown)) for image in study.images]
            for study in self.studies
        ]

    def _heat_maps_and_crops(self, glve: Ensemble) -> Iterator[tuple[np.ndarray, Bounds | None]]:
        for *_, heat, boxes in self.extractions(glve):
            crops = [None] * len(heat) if boxes is None else map(tuple, boxes.cpu().double().round(decimals=4).tolist())
            yield from zip(heat.cpu().numpy(), crops, strict=True)

    def extractions(self, glve: Ensemble) -> list[Extraction]:
        if glve.network not in self._by_network:
            backbone, device = glve.spec.backbone, self.model.device
            squares = [image.squares[backbone.resize] for study in self.studies for image in study.images]
            batches = whole(squares, backbone.image_size).to(device).split(inference_batch(device))
            self._by_network[glve.network] = list(map(glve.network, batches))
        return self._by_network[glve.network]
