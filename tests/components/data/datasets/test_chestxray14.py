import shutil

import numpy as np
import pytest
from PIL import Image

from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import NIH_LABELS
from glve_cedt.infra.errors import InputError

TABLE = "Data_Entry_2017_v2020.csv"


def test_labels_and_boxes_match_the_pictures(nih, workspace):
    items = read_studies(ingest("chestxray14", nih, workspace))
    assert len(items) == 20
    for item in items:
        assert {NIH_LABELS[box.label] for box in item.boxes} == {n for n, state in item.labels if state == "present"}
    item, box = next((item, box) for item in items for box in item.boxes if box.label == "Nodule")
    left, top, right, bottom = (round(side * 128) for side in (box.left, box.top, box.right, box.bottom))
    assert np.asarray(load_image(item.images[0].uri))[top:bottom, left:right].mean() > 170


def test_the_kaggle_copy_with_the_older_table_is_the_same_data(nih, workspace):
    expected = ingest("chestxray14", nih, workspace).fingerprint
    header, *rows = (line.split(",") for line in (nih / TABLE).read_text().splitlines())
    older = [",".join([*header, "OriginalImage[Width", "Height]", ""])]
    older += [
        ",".join([name, labels, "000", patient.zfill(5), view, "1", "1"]) for name, labels, _, patient, view in rows
    ]
    (nih / TABLE).unlink()
    (nih / "Data_Entry_2017.csv").write_bytes("\r\n".join(older).encode())
    (nih / "images_001").mkdir()
    shutil.move(nih / "images", nih / "images_001")
    assert ingest("chestxray14", nih, workspace).fingerprint == expected


def test_images_match_by_name_and_bad_rows_are_counted(nih, workspace):
    first, second, third, *_ = sorted((nih / "images").iterdir())
    Image.open(first).save(first.with_suffix(".JPG"))
    first.unlink()
    second.unlink()
    third.write_bytes(b"")
    shutil.copy(nih / "images" / "00000004_000.png", nih / "images" / "00000021_000.png")
    repeated = (nih / TABLE).read_text().splitlines()[-1]
    with (nih / TABLE).open("a") as table:
        table.write(f"00000021_000.png,Flu,0,21,PA\n{repeated}\n")
    manifest = ingest("chestxray14", nih, workspace)
    assert manifest.rows == 18
    assert manifest.excluded == {"image missing": 1, "unreadable image": 1, "unknown label": 1, "repeated row": 1}


def test_the_official_lists_are_an_option(nih, workspace):
    with pytest.raises(InputError, match=r"lacks train_val_list\.txt"):
        ingest("chestxray14", nih, workspace, split="official")
    names = sorted(path.name for path in (nih / "images").iterdir())
    (nih / "test_list.txt").write_text("\n".join(names[:3]))
    (nih / "train_val_list.txt").write_text("\n".join(names[3:-1]))
    manifest = ingest("chestxray14", nih, workspace, split="official")
    assert [item.id for item in read_studies(manifest) if item.split == "test"] == names[:3]
    assert (manifest.excluded, manifest.published_split) == ({"not in the split": 1}, True)
    assert ingest("chestxray14", nih, workspace, split=nih / "test_list.txt") == manifest
    assert not ingest("chestxray14", nih, workspace).published_split


def test_without_the_label_table_it_says_where_to_get_it(nih, workspace):
    (nih / TABLE).unlink()
    with pytest.raises(InputError, match=r"no ChestX-ray14 label table.*nihcc"):
        ingest("chestxray14", nih, workspace)
