import pytest
from fixtures.pipeline import steps, with_settings

from glve_cedt.flows.reproduce import reproduce
from glve_cedt.infra.config.presets import PAPER_VARIANTS

pytestmark = pytest.mark.usefixtures("prefect")


def test_reproduce_shares_pretraining_and_releases_nothing(job, workspace, registry_of):
    result = reproduce(**with_settings(job, "train.epochs=1", "evaluate.gallery=0", "train.freeze_extractor=true"))
    assert list(result.variants) == list(PAPER_VARIANTS)
    assert (len(steps(workspace, "pretrain")), len(steps(workspace, "train"))) == (1, 7)
    assert len(list(workspace.features.glob("*-16"))) == 4  # two branches, pretrained or not
    assert {path.suffix for path in result.tables} == {".md", ".csv", ".tex"}
    markdown = "".join(path.read_text() for path in result.tables if path.suffix == ".md")
    assert all(word in markdown for word in (*PAPER_VARIANTS, "5064", "synthetic", "Together they beat R2Gen"))
    registry = registry_of(workspace)
    assert not registry.versions("glve-cedt-demo") and not registry.versions("glve-extractor-demo")
