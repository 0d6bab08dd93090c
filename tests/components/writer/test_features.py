import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from filelock import FileLock

from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.generation import draft_studies
from glve_cedt.components.writer.model import ReportModel
from glve_cedt.infra.storage.workspace import Workspace


@pytest.fixture
def features_in(train_in, phantom_studies, tmp_path):
    """Of a model that was trained with a frozen extractor in the folder `run`."""
    train_in("run", "train.freeze_extractor=true", "train.epochs=1")
    model = ReportModel.load(tmp_path / "run/output")

    def features(name, cached=True):
        return model, Features.of(model, phantom_studies, Workspace(tmp_path / name / "workspace"), cached)

    return features


def test_cached_features_give_the_reports_of_the_extractor(features_in, phantom_studies):
    (model, cached), (_, direct) = features_in("run"), features_in("run", cached=False)
    assert all(folder.is_dir() for folder in cached.folders), "the saved extractor must have filled the cache"
    cached.prepare(phantom_studies)
    for ours, theirs in zip(cached(phantom_studies), direct(phantom_studies), strict=True):
        assert torch.allclose(ours.float(), theirs.float(), atol=1e-5)
    assert draft_studies(model, cached, phantom_studies) == draft_studies(model, direct, phantom_studies)


def test_a_worker_extracts_what_no_other_has_taken_and_then_what_the_other_left(
    features_in, phantom_studies, monkeypatch
):
    (_, alone), (_, shared) = features_in("alone"), features_in("shared")
    alone.prepare(phantom_studies)
    monkeypatch.setattr("glve_cedt.components.writer.features.PORTION", 5)
    hashes = sorted({image.sha256 for study in phantom_studies for image in study.images})
    folder = shared.folders[-1]
    with ThreadPoolExecutor() as pool:
        with FileLock(shared.folders[0] / f"{hashes[0]}.lock"):
            worker = pool.submit(shared.prepare, phantom_studies)
            deadline = time.monotonic() + 60
            while not (folder / f"{hashes[-1]}.npy").exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            assert sorted(path.stem for path in folder.glob("*.npy")) == hashes[5:]
            assert not worker.done()
        worker.result()
    assert torch.equal(shared(phantom_studies)[0], alone(phantom_studies)[0])
