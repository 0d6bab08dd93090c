import json
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from glve_cedt.components.data.ingestion.ingest import ingest
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.components.data.records import Exclusion
from glve_cedt.components.data.validation import validate
from glve_cedt.infra.errors import InputError


def failures(manifest, workspace):
    return {check.name: set(check.examples) for check in validate(manifest, workspace).checks if not check.success}


def test_good_data_passes_and_the_result_holds_no_report(iu, workspace):
    validation = validate(ingest("iu-xray", iu, workspace), workspace)
    validation.raise_if_failed()
    assert validation.to_json()["success"]
    assert "pneumothorax" not in json.dumps(validation.to_json())


def test_each_fault_is_found_with_its_ids(iu, workspace):
    studies = read_studies(ingest("iu-xray", iu, workspace))
    a, b, c, d, e, f, g = [study for study in studies if study.split == "train"][:7]
    held, other = [study for study in studies if study.split == "test"][:2]
    Path(d.images[0].uri).unlink()
    shutil.copy(e.images[0].uri, f.images[0].uri)
    faulty = [
        a,
        a,
        replace(b, report=" ", impression=""),
        replace(c, patient=held.patient),
        d,
        f,
        replace(g, images=other.images),
    ]
    assert failures(write_manifest("iu-xray", [*faulty, held, other], [], workspace), workspace) == {
        "no split is empty": {"val"},
        "ids are unique": {a.id},
        "every row has a report or labels": {b.id},
        "no patient is in two splits": {c.id, held.id},
        "images are readable": {d.id},
        "images are unchanged since ingestion": {f.id},
        "no image is in two splits": {g.id, other.id},
    }


def test_label_values_and_mass_damage(nih, workspace):
    first, second, *rest = read_studies(ingest("chestxray14", nih, workspace))
    records = [replace(first, labels=(("mass", "large"),)), replace(second, labels=()), *rest]
    manifest = write_manifest("chestxray14", records, [Exclusion("x", "unreadable image")] * 21, workspace)
    assert failures(manifest, workspace) == {
        "labels are present, absent or uncertain": {first.id},
        "every row has a report or labels": {second.id},
        "at most half of the source is damaged": {"21 of 41 items"},
    }


def test_an_empty_manifest_and_a_wrong_schema_fail(workspace):
    manifest = write_manifest("studies", [], [], workspace)
    assert failures(manifest, workspace) == {"no split is empty": {"train", "val", "test"}}
    pq.write_table(pq.read_table(manifest.path).drop_columns("report"), manifest.path)
    assert failures(manifest, workspace) == {"every column is there with its type": {"report"}}


def test_a_failure_names_the_expectation_and_examples(team, workspace):
    table = team("a,p,f1.png,,Clear.,train", "b,q,f2.png,,Clear.,val", "c,p,f3.png,,Clear.,test")
    with pytest.raises(InputError, match=r"no patient is in two splits.*expect_column.*: a, c"):
        validate(ingest("studies", table, workspace), workspace).raise_if_failed()
