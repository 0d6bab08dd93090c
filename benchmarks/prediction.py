"""Prediction for many studies, from their files to their reports, against the bare networks on the same batches.

Usage: python benchmarks/prediction.py [MODEL MANIFEST [COMMIT ITS_MODEL]], for a model folder on a manifest's
validation studies, and against a commit of this repository with a model folder of its own. Without arguments, it is a
`cpu` model with random weights on phantoms of 1024 × 1024 pixels.
"""

import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from baseline.predict_command import command_seconds
from baseline.stand_ins import random_model

from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.data.parallel import in_batches
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.stored_model import PreparedBatch
from glve_cedt.components.inference.study_images import GivenImage
from glve_cedt.components.serving.given_studies import GivenStudy, Studies
from glve_cedt.components.serving.many_studies import BATCH, read_each
from glve_cedt.infra.machine import keep_freed_memory
from glve_cedt.infra.settings_loading import load_settings

PHANTOMS, SIDE = 96, 1024


def bare_seconds(predictor: Predictor, studies: Studies) -> float:
    """The time of the networks, decoding and editing, on images that are decoded and checked already."""
    given = ([GivenImage(file.path, file.view) for file in study.files] for study in studies.values())
    prepared = list(map(predictor.prepare, given))
    started = time.perf_counter()
    for batch in in_batches(prepared, BATCH):
        predictor.answer(PreparedBatch(predictor.model, batch))
    return time.perf_counter() - started


def main(model: Path, studies: Studies) -> None:
    bare_seconds(Predictor(model), dict(islice(studies.items(), 4)))  # to warm up
    bare = bare_seconds(loaded(model), studies)
    predictor, started = loaded(model), time.perf_counter()
    batched = [answer.prediction.report for answer in read_each(predictor, studies)]
    seconds = time.perf_counter() - started
    print(f"{len(studies)} studies: {seconds:.1f} s, {seconds / bare:.2f} times the bare {bare:.1f} s", flush=True)
    predictor, started = loaded(model), time.perf_counter()
    singly = [predictor.report(**{file.view: file.path for file in study.files}) for study in studies.values()]
    same = sum(map(str.__eq__, singly, batched))
    print(f"One at a time: {(time.perf_counter() - started) / bare:.2f} times, with the same report for {same}")


def against_commit(model: str, studies: Studies, commit: str, its_model: str) -> None:
    rows = [{"id": id} | {file.view: file.path for file in study.files} for id, study in studies.items()]
    with tempfile.TemporaryDirectory() as folder:
        one, every = as_table(rows[:1], Path(folder, "one.csv")), as_table(rows, Path(folder, "every.csv"))
        now = command_seconds(model, one, every, len(rows))
        earlier = command_seconds(its_model, one, every, len(rows), commit)
    print(f"The command takes {now:.1f} s. {commit} takes {earlier:.1f} s, which is {earlier / now:.2f} times as long")


def as_table(rows: list[dict[str, str]], path: Path) -> list[str]:
    """Returns the command's arguments for it."""
    pd.DataFrame(rows).to_csv(path, index=False)
    return ["--studies", str(path)]


def loaded(model: Path) -> Predictor:
    """A new one each time, since the editor remembers its searches."""
    predictor = Predictor(model)
    predictor.load_networks()
    return predictor


def phantoms(folder: Path) -> Studies:
    random, studies = np.random.default_rng(0), {}
    for id in map(str, range(PHANTOMS)):
        studies[id] = GivenStudy([ImageFile(str(folder / f"{id}-{view}.png"), view) for view in VIEWS])
        for file in studies[id].files:
            draw_phantom(random, (), file.view, SIDE).save(file.path, compress_level=1)
    return studies


def validation_studies(manifest: Path) -> Studies:
    studies = (study for study in read_studies(read_manifest(manifest)) if study.split == "val")
    return {study.id: GivenStudy([ImageFile(image.uri, image.view) for image in study.images]) for study in studies}


if __name__ == "__main__":
    keep_freed_memory()  # as the command does
    if sys.argv[1:]:
        model, manifest, *earlier = sys.argv[1:]
        studies = validation_studies(Path(manifest))
        main(Path(model), studies)
        if earlier:
            against_commit(model, studies, *earlier)
    else:
        with tempfile.TemporaryDirectory() as name:
            random_model(load_settings("cpu", "glve-cedt")).save(Path(name, "model"))
            main(Path(name, "model"), phantoms(Path(name)))
