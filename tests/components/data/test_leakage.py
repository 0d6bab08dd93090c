from dataclasses import replace

import numpy as np
import pytest
from fixtures import layouts
from PIL import Image

from glve_cedt.components.data.datasets.demo import draw_phantom
from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.images.scan import same_picture_groups, signature
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.leakage import mix
from glve_cedt.components.data.manifest import read_excluded, read_studies


def write_copy(original, path):
    load_image(original).resize((200, 190), Image.Resampling.BILINEAR).save(path, quality=85)
    return path


def test_chests_of_one_outline_and_blank_images_are_told_apart():
    random = np.random.default_rng(0)
    images = [draw_phantom(random, [], "frontal", 64) for _ in range(500)]
    images += [Image.new("L", (64, 64), level) for level in (0, 1)]
    groups = same_picture_groups([*map(signature, images), signature(images[0].resize((99, 99)))])
    assert len(set(groups)) == len(images) and groups[-1] == groups[0]


def test_real_films_match_their_originals_and_nothing_else(shared_data):
    films = sorted((shared_data / "chestxray14" / "images").iterdir())[:600]
    originals = sorted((shared_data / "chestxray14" / "originals").iterdir())
    paths = sorted({*films, *originals, *(films[0].with_stem(path.stem) for path in originals)})
    groups = same_picture_groups([signature(load_image(path)) for path in paths])
    assert len(set(groups)) == len({path.stem for path in paths}) == len(paths) - len(originals)


def test_a_copy_of_a_held_out_picture_takes_its_patient_out_of_another_sets_training(nih, team, workspace):
    labelled = ingest("chestxray14", nih, workspace)
    trained = next(study for study in read_studies(labelled) if study.split == "train")
    held_out = next(study for study in read_studies(labelled) if study.split == "test")
    table = team(
        "a,p,a.jpg,,Clear.,train", "b,p,f1.png,,Clear.,train", "c,q,c.jpg,,Clear.,test", "d,r,f2.png,,Clear.,train"
    )
    write_copy(held_out.images[0].uri, table.parent / "a.jpg")
    write_copy(trained.images[0].uri, table.parent / "c.jpg")
    mixture = mix([labelled, ingest("studies", table, workspace)], "findings", workspace)
    assert [study.id for study in read_studies(mixture.with_reports)] == ["c", "d"]
    assert mixture.with_reports.excluded == {"duplicate image": 1, "patient in another split": 1}
    assert [item.id for item in read_excluded(*mixture.with_labels)] == [trained.id]


def test_two_sets_studies_keep_their_ids_apart(team, workspace):
    first, second = (ingest("studies", team(row), workspace) for row in ("a,7,f1.png,,Clear.", "a,8,f2.png,,Clear."))
    mixed = mix([first, second], "findings", workspace).with_reports
    assert [study.id for study in read_studies(mixed)] == ["studies#2/a", "studies/a"]


def test_a_patient_whom_a_published_split_divides_stays_in_test(tmp_path, workspace):
    first, second, third = layouts.cases(3)
    cases = [replace(first, split="train"), replace(second, split="test", patient=first.patient), third]
    manifest = ingest("mimic-cxr", layouts.mimic_cxr(tmp_path / "set", cases), workspace)
    assert [(item.id, item.reason) for item in read_excluded(manifest)] == [("50000001", "patient in another split")]


@pytest.mark.parametrize(
    ("section", "reports"), [("findings", ["No mass."]), ("both", ["No mass. Cardiomegaly.", "Normal."])]
)
def test_the_section_decides_which_studies_teach_the_writer(team, workspace, section, reports):
    table = team("a,1,f1.png,,FINDINGS: No mass. IMPRESSION: Cardiomegaly.", "b,2,f2.png,,IMPRESSION: Normal.")
    mixture = mix([ingest("studies", table, workspace)], section, workspace)
    studies = read_studies(mixture.with_reports)
    assert [study.report for study in studies] == reports
    assert ("cardiomegaly" in dict(studies[0].report_labels)) == (section == "both")
    assert sum(manifest.rows for manifest in mixture.with_labels) == 2 - len(reports)
