"""Running a model's networks on studies that were given as image files."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.inference.stored_model import StoredModel
from glve_cedt.components.inference.study_images import PreparedStudy
from glve_cedt.components.reader.outputs import Outputs, first_images
from glve_cedt.models.glve import Extraction
from glve_cedt.models.reader import Evidence
from glve_cedt.models.views import join_views


class PreparedBatch:
    """Each network runs at most once, and only if its output is asked for."""

    def __init__(self, model: StoredModel, studies: Sequence[PreparedStudy]) -> None:
        self.model, self.studies = model, studies
        self.ids = [study.id for study in studies]
        self.present = np.array([np.isin(VIEWS, [image.view for image in study.images]) for study in studies])
        self.ages = [study.facts.age for study in studies]

    def faults(self) -> list[frozenset[str]]:
        return [study.faults for study in self.studies]

    def reader_outputs(self) -> Outputs:
        return Outputs.of(self.present, self._evidence)

    def writer_inputs(self) -> Iterator[tuple[Tensor, Tensor]]:
        extractor = self.model.writer.network.extractor
        features = torch.cat([extractor.sequence(extraction.grids) for extraction in self._extractions])
        yield join_views(features, torch.from_numpy(self.present).to(self.model.device))

    def maps(self) -> list[dict[str, np.ndarray]]:
        """For each study, the reader's heat maps that are good enough to show, over the frontal image."""
        if not self.model.reader:
            return [{} for _ in self.studies]
        description = self.model.reader.description
        columns = {finding: description.findings.index(finding) for finding in description.shown_maps}
        maps = torch.cat([evidence.maps for evidence in self._evidence]).cpu().numpy()[first_images(self.present)]
        return [
            {finding: frontal[column].copy() for finding, column in columns.items()} if has_frontal else {}
            for frontal, has_frontal in zip(maps, self.present[:, 0], strict=True)
        ]

    def views(self, side: int, with_crops: bool) -> list[list[View]]:
        """For each study, its images. With crops, each has GLVE's heat map and crop."""
        heat_maps_and_crops = self._heat_maps_and_crops() if with_crops else repeat((None, None))
        return [
            [
                View(image.view, image.position, image.squares[side], heat_map, crop)
                for image, (heat_map, crop) in zip(study.images, heat_maps_and_crops, strict=False)
            ]
            for study in self.studies
        ]

    def _heat_maps_and_crops(self) -> Iterator[tuple[np.ndarray, tuple[float, float, float, float] | None]]:
        for _, heat, boxes in self._extractions:
            crops = [None] * len(heat) if boxes is None else map(tuple, boxes.cpu().double().round(decimals=4).tolist())
            yield from zip(heat.cpu().numpy(), crops, strict=True)

    @cached_property
    def _evidence(self) -> list[Evidence]:
        assert self.model.reader
        ensemble = self.model.reader.ensemble
        backbone = ensemble.spec.backbone
        return [ensemble.network(images) for images in self._images(backbone.resize, backbone.image_size)]

    @cached_property
    def _extractions(self) -> list[Extraction]:
        writer = self.model.writer
        settings = writer.settings.extractor
        return [writer.network.extractor(images) for images in self._images(settings.resize, settings.image_size)]

    def _images(self, side: int, size: int) -> Sequence[Tensor]:
        squares = [image.squares[side] for study in self.studies for image in study.images]
        return whole(squares, size).to(self.model.device).split(inference_batch(self.model.device))
