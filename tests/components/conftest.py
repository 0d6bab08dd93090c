import numpy as np
import pytest

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS, phantom_report, write_demo_data
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.report_scores import evaluate
from glve_cedt.components.evaluation.scorer import Method
from glve_cedt.infra.storage.workspace import Workspace

CODES = {"cardiomegaly": "Cardiomegaly", "pleural_effusion": "Pleural Effusion", "lung_lesion": "Nodule/lung"}


@pytest.fixture(scope="session")
def studies():
    random = np.random.default_rng(0)
    result = []
    for index, split in enumerate(["train"] * 60 + ["val"] * 20 + ["test"] * 80):
        findings = [finding for finding in PHANTOM_FINDINGS if random.random() < 0.3]
        mesh = tuple(CODES[finding] for finding in findings) or ("normal",)
        result.append(Study(f"s{index:03}", f"p{index}", split, (), phantom_report(random, findings), mesh=mesh))
    return result


@pytest.fixture(scope="session")
def perfect(studies):
    return {study.id: study.report for study in studies if study.split == "test"}


@pytest.fixture(scope="session")
def flawed(perfect):
    """Every fourth study has its neighbour's report."""
    ids = list(perfect)
    return {id: perfect[ids[index - (index % 4 == 0)]] for index, id in enumerate(ids)}


@pytest.fixture(scope="session")
def without_java():
    return ("bleu", "rouge", "cider", "clinical", "diversity")


@pytest.fixture(scope="session")
def scored(studies, without_java):
    def scored(predictions, studies=studies, **options):
        return evaluate(predictions, studies, "test", Method(**{"metrics": without_java, "resamples": 200} | options))

    return scored


@pytest.fixture(scope="session")
def phantom_studies(tmp_path_factory):
    root = tmp_path_factory.mktemp("phantoms")
    workspace = Workspace(root / "workspace")
    return read_studies(ingest("iu-xray", str(write_demo_data(root, 40, 0, seed=0)[0]), workspace))
