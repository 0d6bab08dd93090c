import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image

from glve_cedt.components.data import manifest as manifests
from glve_cedt.components.data.images.loading import load_image, to_square
from glve_cedt.components.data.images.scan import Pixels, cache_pixels, scan_images
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_excluded, read_manifest, read_studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

KILLED_INGESTION = """
import os, signal, sys
from glve_cedt.components.data.ingest import ingest
from glve_cedt.infra.storage.workspace import Workspace
source, fatal_event, fatal_path = sys.argv[1:]
def die(event, arguments):
    if event == fatal_event and fatal_path in f"{arguments[:2]}":
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die)
ingest("iu-xray", source, Workspace.current())
"""


@pytest.fixture
def images_read(monkeypatch):
    paths, read_bytes = [], Path.read_bytes

    def read_and_note(path):
        if path.suffix == ".png":
            paths.append(path)
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", read_and_note)
    return paths


def test_ingestion_killed_at_each_stage_ends_as_an_unbroken_one(iu, workspace, tmp_path):
    archive = shutil.make_archive(tmp_path / "iu", "gztar", iu)
    for event, path in [("open", "CXR15_"), ("open", "CXR9_"), ("os.rename", ".excluded.parquet")]:
        process = subprocess.run([sys.executable, "-c", KILLED_INGESTION, archive, event, path], check=False)
        assert process.returncode == -signal.SIGKILL
    resumed = ingest("iu-xray", archive, workspace)
    assert resumed.fingerprint == ingest("iu-xray", iu, Workspace(tmp_path / "unbroken")).fingerprint
    assert read_excluded(resumed) == []
    assert not list(workspace.cache.rglob("*.partial"))


def test_a_second_run_opens_only_the_images_that_changed(iu, workspace, images_read):
    first = ingest("iu-xray", iu, workspace)
    images_read.clear()
    assert ingest("iu-xray", iu, workspace) == first
    assert images_read == []
    changed = Path(read_studies(first)[0].images[0].uri)
    load_image(changed).rotate(1).save(changed)
    images_read.clear()
    assert ingest("iu-xray", iu, workspace).fingerprint != first.fingerprint
    assert images_read == [changed]


def test_pixels_are_decoded_once_and_a_cut_off_entry_is_redone(iu, workspace, images_read):
    images = [image for study in read_studies(ingest("iu-xray", iu, workspace)) for image in study.images]
    cache_pixels(images, 24, workspace).path(images[0].sha256).write_bytes(b"cut")
    images_read.clear()
    pixels = cache_pixels(images, 24, workspace)
    assert images_read == [Path(images[0].uri)]
    assert all((pixels[image.sha256] == to_square(load_image(image.uri), 24)).all() for image in images)

    shutil.copy(images[1].uri, images[0].uri)
    with pytest.raises(InputError, match="has changed since"):
        cache_pixels(images, 16, workspace)


def test_newer_and_foreign_manifests_are_refused(iu, workspace, monkeypatch, tmp_path):
    manifest = ingest("iu-xray", iu, workspace)
    pq.write_table(pq.read_table(manifest.path).replace_schema_metadata(None), tmp_path / "foreign.parquet")
    for path in (tmp_path / "foreign.parquet", iu / "SYNTHETIC.json", manifests.excluded_path(manifest.path)):
        with pytest.raises(InputError, match="not a manifest"):
            read_manifest(path)
    monkeypatch.setattr(manifests, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="Upgrade"):
        read_manifest(manifest.path)


def test_the_real_iu_copy_gives_the_published_split(shared_data, workspace):
    manifest = ingest("iu-xray", shared_data / "iu-xray", workspace)
    assert manifest.splits == {"train": 2069, "val": 296, "test": 590}
    assert manifest.rows + sum(manifest.excluded.values()) == 3955
    assert sum(study.images[0].view == "lateral" for study in read_studies(manifest)) == 8


def test_links_that_lead_nowhere_or_in_a_circle_are_passed_over(iu, workspace):
    expected = ingest("iu-xray", iu, workspace)
    for name, target in {"itself": "itself", "broken": "nowhere", "back": "."}.items():
        (iu / name).symlink_to(target)
    assert ingest("iu-xray", iu, workspace) == expected


def test_before_any_preset_is_known_only_large_images_are_cached(workspace, tmp_path):
    for side in (100, 300):
        Image.effect_noise((side, side), 50).save(tmp_path / f"{side}.png")
    facts = scan_images(map(str, sorted(tmp_path.glob("*.png"))), workspace, sides=None)
    assert [image.sha256 in Pixels.of(workspace, 256) for image in facts.values()] == [False, True]
