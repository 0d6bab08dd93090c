"""Prediction for many studies, from their files to their reports, against the bare networks on the same batches.

Usage: python benchmarks/prediction.py [MODEL MANIFEST], for a model folder on a manifest's validation studies. Without
them, it is a `cpu` model with random weights on phantoms of 1024 × 1024 pixels.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from baseline.stand_ins import random_model

from glve_cedt.components.data.datasets.phantoms import draw_phantom
from glve_cedt.components.data.images.batches import inference_batch, whole
from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.study_images import GivenImage
from glve_cedt.components.serving.batch.many_studies import BATCH, read_each
from glve_cedt.components.writer.drafting import draft_batch
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.models.views import join_views

PHANTOMS, SIDE = 96, 1024


@torch.no_grad()
def bare_seconds(predictor: Predictor, studies: list[list[GivenImage]]) -> float:
    model, reader, total = predictor.model, predictor.reader, 0.0
    extractor, settings = model.network.extractor, model.settings.extractor
    for batch in in_batches(list(map(predictor.prepare, studies)), BATCH):
        images = [one for study in batch for one in study.images]
        present = torch.tensor([[view in [one.view for one in study.images] for view in VIEWS] for study in batch])
        started, prompts = time.perf_counter(), []
        if reader:
            readings = reader.read([one.squares[reader.backbone.resize] for one in images], present.numpy())
            prompts = [Prompt.of(one.assessment, model.findings) for one in readings]
        pixels = whole([one.squares[settings.resize] for one in images], settings.image_size)
        cells = [extractor.sequence(extractor(some).grids) for some in pixels.split(inference_batch(pixels.device))]
        if predictor.style == "conventional":
            draft_batch(model, *join_views(torch.cat(cells), present), prompts)
        total += time.perf_counter() - started
    return total


def main(model: Path, studies: dict[str, list[GivenImage]]) -> None:
    predictor, each = Predictor(model), list(studies.values())
    bare_seconds(predictor, each[:4])
    bare, started = bare_seconds(predictor, each), time.perf_counter()
    batched = [prediction.report for prediction in read_each(predictor, each)]
    ours = time.perf_counter() - started
    print(f"{len(each)} studies: {ours:.1f} s, {ours / bare:.2f} times the bare networks' {bare:.1f} s", flush=True)
    predictor, started = Predictor(model), time.perf_counter()
    same = sum(predictor.read_study(study).report == report for study, report in zip(each, batched, strict=True))
    print(f"One at a time: {(time.perf_counter() - started) / bare:.2f} times, with the same report for {same}")


def phantoms(folder: Path) -> dict[str, list[GivenImage]]:
    random = np.random.default_rng(0)
    studies = {str(id): [GivenImage(folder / f"{id}-{view}.png", view) for view in VIEWS] for id in range(PHANTOMS)}
    for path, view in (image for study in studies.values() for image in study):
        draw_phantom(random, (), view, SIDE).save(path, compress_level=1)
    return studies


if __name__ == "__main__":
    if sys.argv[1:]:
        validation = (study for study in read_studies(read_manifest(Path(sys.argv[2]))) if study.split == "val")
        main(
            Path(sys.argv[1]),
            {one.id: [GivenImage(image.uri, image.view) for image in one.images] for one in validation},
        )
    else:
        with tempfile.TemporaryDirectory() as name:
            random_model(load_settings("cpu", "glve-cedt")).save(Path(name, "model"))
            main(Path(name, "model"), phantoms(Path(name)))
