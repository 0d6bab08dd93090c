import numpy as np
import pytest
from PIL import ImageOps

from glve_cedt.components.data.datasets.iu_reports import read_annotation, study_number
from glve_cedt.components.data.datasets.phantoms import PHANTOM_FINDINGS, draw_phantom
from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.images.views import choose_views, order_views
from glve_cedt.components.data.sources.tables import read_table


@pytest.mark.parametrize("findings", [(), PHANTOM_FINDINGS, *((name,) for name in PHANTOM_FINDINGS)])
def test_phantoms_are_ordered_however_they_come(findings):
    rng = np.random.default_rng(3)
    frontal, lateral = (draw_phantom(rng, findings, view, 64) for view in ("frontal", "lateral"))
    assert order_views([lateral, frontal]) == order_views([frontal, lateral]) == (frontal, lateral)
    assert order_views([frontal]) == order_views([frontal, frontal]) == (frontal, None)
    assert order_views([ImageOps.mirror(lateral)])[0] is None


@pytest.mark.parametrize(
    ("odds", "places"),
    [([], (None, None)), ([9, 1], (1, 0)), ([-1, -9], (1, 0)), ([8, 9], (None, 0)), ([7, -5, -9], (1, 0))],
)
def test_a_doubtful_image_takes_the_view_that_the_study_lacks(odds, places):
    assert choose_views(odds) == places


def test_real_validation_images_are_98_percent_right(shared_data):
    folder = shared_data / "iu-xray"
    wanted = {number for number, entry in read_annotation(folder / "annotation.json").items() if entry.split == "val"}
    right = []
    for row in read_table(folder / "indiana_projections.csv", {"filename": (), "projection": ()}):
        path = folder / "NLMCXR_png" / f"CXR{row['filename'].replace('.dcm.png', '.jpg')}"
        if study_number(row["filename"]) in wanted and path.exists():
            right.append((order_views([load_image(path)])[0] is None) == (row["projection"] == "Lateral"))
    assert len(right) > 590
    assert np.mean(right) >= 0.98
