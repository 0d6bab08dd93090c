import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from filelock import FileLock

from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.training.loader import FeatureArray, read_features
from glve_cedt.components.writer.features import FOR_SCORING, FOR_TRAINING, Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.storage.workspace import Workspace


def model_with(*overrides):
    torch.manual_seed(0)
    return Writer.build(load_settings("tiny", "glve-cedt", overrides=overrides).model, Vocabulary([]))


def all_of(features, studies):
    return [torch.cat(parts) for parts in zip(*features.of(studies, ""), strict=True)]


@pytest.mark.parametrize("joined", ["sequence", "channels"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(FOR_SCORING, 1e-5), (FOR_TRAINING, 1e-3)])
def test_cached_features_are_the_extractors(phantom_studies, workspace, joined, dtype, tolerance):
    of = partial(Features, model_with(f"extractor.concatenate={joined}"), phantom_studies, workspace)
    (cached, mask), (direct, same_mask) = (all_of(of(cached_as), phantom_studies) for cached_as in (dtype, None))
    assert cached.dtype == dtype and torch.equal(mask, same_mask) and not mask.all()
    assert torch.allclose(cached.float(), direct, rtol=tolerance, atol=1e-6)


def test_a_branch_has_one_array_that_grows_with_new_studies_and_is_shared(phantom_studies, workspace):
    for model, count in [(model_with("extractor.branches=global"), 10), (model_with(), 20), (model_with(), 40)]:
        cache = Features(model, phantom_studies[:count], workspace, FOR_TRAINING).cache
    images = sum(len(study.images) for study in phantom_studies)
    sizes = [path.stat().st_size for path in workspace.features.glob("*/values")]
    assert sizes == [images * cache.arrays[0].row_bytes] * 2


@pytest.mark.parametrize("cut_short", ["images", "values"])
def test_rows_that_a_crash_cut_short_dont_count(tmp_path, cut_short):
    array, cells = FeatureArray(tmp_path, (2, 3), torch.float16), torch.rand(4, 2, 3).half()
    array.append(["a" * 64, "b" * 64], cells[:2])
    (tmp_path / cut_short).write_bytes((tmp_path / cut_short).read_bytes()[:-5])
    array.append(["c" * 64, "d" * 64], cells[2:])
    assert array.rows() == {"a" * 64: 0, "c" * 64: 1, "d" * 64: 2}
    read = read_features([array], [[2, 0, 1]], [[True, True], [False, True]])["cells"][:, 0]
    assert torch.equal(read, torch.stack([cells[3], cells[0], 0 * cells[0], cells[2]]))


def test_a_cache_that_the_disk_cant_hold_is_refused_before_it_is_filled(phantom_studies, workspace, monkeypatch):
    monkeypatch.setattr(FeatureArray, "row_bytes", 10**15)
    with pytest.raises(GlveError, match=r"too little: [\d.]+ PB for cached features.*GLVE_HOME"):
        Features(model_with(), phantom_studies, workspace, FOR_TRAINING)
    assert not workspace.features.exists()


def test_a_worker_extracts_what_no_other_has_taken_and_then_what_the_other_left(phantom_studies, tmp_path):
    alone = Features(model_with(), phantom_studies, Workspace(tmp_path / "alone"), FOR_TRAINING)
    arrays = Features(model_with(), [], Workspace(tmp_path / "shared"), FOR_TRAINING).cache.arrays
    hashes = {image.sha256 for study in phantom_studies for image in study.images}
    free = {one for one in hashes if one[0] != min(hashes)[0]}
    with ThreadPoolExecutor() as pool:
        with FileLock(arrays[0].folder / f"{min(hashes)[0]}.lock"):
            worker = pool.submit(Features, model_with(), phantom_studies, Workspace(tmp_path / "shared"), FOR_TRAINING)
            deadline = time.monotonic() + 60
            while len(arrays[-1].rows()) < len(free) and time.monotonic() < deadline:
                time.sleep(0.05)
            assert set(arrays[-1].rows()) == free and not worker.done()
        shared = worker.result()
    assert torch.equal(all_of(shared, phantom_studies)[0], all_of(alone, phantom_studies)[0])


def test_too_many_features_are_computed_for_each_batch_and_never_cached(phantom_studies, workspace, monkeypatch):
    monkeypatch.setattr("glve_cedt.components.writer.features.LARGEST_CACHE", 1000)
    features, studies = Features(model_with(), phantom_studies, workspace, FOR_TRAINING), phantom_studies[:2]
    cells, _ = features(features.batch_load(studies, augmentation=lambda images: pytest.fail("It is frozen."))())
    assert not cells.requires_grad and not workspace.features.exists()
    torch.testing.assert_close(cells, all_of(features, studies)[0])
