import shutil

import numpy as np
import pytest

from glve_cedt.components.data.datasets.demo import draw_phantom, write_demo_data


@pytest.fixture(scope="session")
def drawn_once(tmp_path_factory):
    return write_demo_data(tmp_path_factory.mktemp("drawn"), studies=20, labelled=20, seed=0)


@pytest.fixture
def iu(drawn_once, tmp_path):
    """Twenty studies in Open-i's layout."""
    return shutil.copytree(drawn_once[0], tmp_path / "data" / "iu-xray")


@pytest.fixture
def nih(drawn_once, tmp_path):
    """Twenty labelled images in NIH's layout."""
    return shutil.copytree(drawn_once[1], tmp_path / "other" / "chestxray14")


@pytest.fixture
def team(tmp_path):
    """Writes a table of studies beside the images f1..f10.png (frontal) and l1..l10.png (lateral)."""
    folder = tmp_path / "team"
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(1, 11):
        for view in ("frontal", "lateral"):
            draw_phantom(rng, [], view, 48).save(folder / f"{view[0]}{number}.png")

    def write(*rows, header="id,patient,frontal,lateral,report,split"):
        (folder / "studies.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return folder / "studies.csv"

    return write
