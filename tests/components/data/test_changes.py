import json

import pytest
from PIL import Image

from glve_cedt.components.data.ingest import describe_changes, ingest


def test_studies_findings_and_images_are_compared(team, workspace):
    kept = "a,1,f1.png,l1.png,No pleural effusion.,train"
    table = team(kept, "b,2,f2.png,,Clear lungs.,train", "c,3,f3.png,,Clear lungs.,train")
    old = ingest("studies", table, workspace)
    Image.open(table.parent / "f4.png").point(lambda value: value // 2).save(table.parent / "dark.png")
    new = ingest("studies", team(kept, "b,2,f2.png,,Clear lungs.,test", "d,4,dark.png,,Cardiomegaly.,val"), workspace)

    changes = describe_changes(old, new, workspace)
    assert (changes.added, changes.removed, changes.changed, changes.moved) == (("d",), ("c",), ("b",), ("b",))
    assert changes.after.findings["cardiomegaly"] == pytest.approx(1 / 3)
    assert changes.incoming.findings["cardiomegaly"] == 0.5
    assert changes.incoming.images["brightness"] < changes.before.images["brightness"] - 0.05
    assert changes.text().startswith("1 added; 1 removed; 1 changed; 1 in another split.")
    assert "lungs" not in json.dumps(changes.to_json())


def test_first_and_merely_moved_data(nih, workspace, tmp_path):
    old = ingest("chestxray14", nih, workspace)
    first = describe_changes(None, old, workspace)
    assert first.text().startswith("20 added")
    assert set(first.after.findings) == {"cardiomegaly", "pleural_effusion", "nodule"}
    moved = describe_changes(old, ingest("chestxray14", nih.rename(tmp_path / "moved"), workspace), workspace)
    assert moved.text() == "Nothing changed."
    assert moved.before == moved.after
