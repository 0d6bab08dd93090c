import numpy as np
import pytest
from PIL import ImageOps

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.data.datasets.iu_xray import read_annotation, study_number
from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.images.views import DOUBT, Clues, choose_views, lateral_odds, thumbnail, view_named
from glve_cedt.components.data.table_io import read_table


def odds(image, bars=0):
    return lateral_odds(thumbnail(ImageOps.expand(image, (bars, 0))))


@pytest.mark.parametrize("findings", [(), PHANTOM_FINDINGS, *((name,) for name in PHANTOM_FINDINGS)])
def test_phantoms_are_told_apart_in_a_mirror_and_between_bars(findings):
    rng = np.random.default_rng(3)
    frontal, lateral = (draw_phantom(rng, findings, view, 64) for view in ("frontal", "lateral"))
    assert max(odds(frontal), odds(frontal, bars=32)) < -DOUBT
    assert min(odds(lateral), odds(ImageOps.mirror(lateral), bars=32)) > DOUBT


@pytest.mark.parametrize(
    ("images", "frontal", "lateral", "warning"),
    [
        ([(8,), (9,)], None, 0, ""),
        ([(7,), (-5,), (-9,)], 1, 0, ""),
        ([(9,), (1,)], 1, 0, "unsure guess"),
        ([(-1,), (-9,)], 1, 0, "unsure guess"),
        ([(1, "frontal")], 0, None, ""),
        ([(-1, "", "lateral"), (2,)], 1, 0, "unsure guess"),
        ([(-9,), (-5, "frontal")], 1, None, ""),
        ([(9, "frontal"), (-9, "frontal")], 1, 0, "the study states only frontal"),
        ([(-9, "lateral"), (9, "lateral")], 0, 1, "the study states only lateral"),
        ([(1, "frontal"), (-1, "frontal")], 0, None, ""),
        ([(9, "frontal")], 0, None, "looks like a lateral"),
        ([(9, "frontal", "lateral")], None, 0, "header says lateral"),
    ],
)
def test_a_stated_view_wins_and_a_doubtful_image_takes_the_one_that_is_lacking(images, frontal, lateral, warning):
    choice = choose_views([Clues("It", *image) for image in images])
    assert (choice.positions.get("frontal"), choice.positions.get("lateral")) == (frontal, lateral)
    assert [warning in text for text in choice.warnings] == ([True] if warning else [])


def test_views_are_known_by_their_usual_names():
    assert set(map(view_named, ["PA", "ap", "AP AXIAL", "POSTERO_ANTERIOR", "antero-posterior"])) == {"frontal"}
    assert set(map(view_named, ["LL", "RL", "Lat", "L", "left lateral", "XTABLE LATERAL"])) == {"lateral"}
    assert set(map(view_named, ["", "None", "LAO", "PA and lateral", "left lateral decubitus"])) == {""}


def test_real_films_of_three_hospitals_are_told_apart_with_and_without_bars(shared_data):
    folder = shared_data / "iu-xray"
    wanted = {number for number, entry in read_annotation(folder / "annotation.json").items() if entry.split == "val"}
    films = {"Frontal": [], "Lateral": [], "children": [*shared_data.glob("guangzhou/images/*")]}
    films["nih"] = sorted(shared_data.glob("chestxray14/images/*"))[::10]
    for row in read_table(folder / "indiana_projections.csv", {"filename": (), "projection": ()}):
        path = folder / "NLMCXR_png" / f"CXR{row['filename'].replace('.dcm.png', '.jpg')}"
        if study_number(row["filename"]) in wanted and path.exists():
            films[row["projection"]].append(path)
    called_lateral = {  # for each set of films, the shares without and with bars
        name: np.mean([(odds(image) > 0, odds(image, bars=64) > 0) for image in map(load_image, paths)], axis=0)
        for name, paths in films.items()
    }
    assert called_lateral.pop("Lateral").min() >= 0.97
    assert np.max(list(called_lateral.values())) < 0.02
