import pytest
import torch

from glve_cedt.components.inference.stored_model import Format2Reader
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, write_tensors
from glve_cedt.models.glve import join_views


@pytest.mark.parametrize("choice", ["concatenate=sequence", "concatenate=channels", "branches=global"])
@torch.no_grad()
def test_its_reader_reads_the_global_cnn_of_the_views_that_a_study_has(choice, tmp_path):
    settings = load_settings("tiny", "glve-cedt", overrides=[f"extractor.{choice}"])
    writer = Writer.build(settings.model, Vocabulary(["."]), findings=["a", "b"])
    head = torch.nn.Linear(2 * writer.extractor.spec.width, 2)
    thresholds = torch.tensor([[-torch.inf] * 2, [torch.inf] * 2, [torch.inf] * 2])  # frontal, lateral, both
    write_tensors(tmp_path / WEIGHTS_FILE, head.state_dict(prefix="head.") | {"thresholds": thresholds})
    images, present = torch.rand(3, 1, 64, 64), torch.tensor([[True, True], [True, False]])
    grids = writer.extractor.network(images).grids
    features = join_views(writer.layout.sequence(grids), present)

    assessments = Format2Reader(tmp_path, writer).read(*features)

    cells = grids[0]
    frontal, lateral, alone = head(torch.cat([cells.mean(dim=1), cells.amax(dim=1) / 4], dim=1))[:, 0]
    expected = torch.stack([(2 * frontal + lateral) / 3, alone]).sigmoid().tolist()
    assert assessments.probabilities[:, 0] == pytest.approx(expected, abs=1e-4)
    assert assessments.states[:, 0].tolist() == ["not_assessed", "present"]
    assert list(map(assessments.conventional_findings, (0, 1))) == [set(), {"a", "b"}]

    thresholds[2] = torch.nan  # both views were never validated together, so the frontal is read alone
    write_tensors(tmp_path / WEIGHTS_FILE, head.state_dict(prefix="head.") | {"thresholds": thresholds})
    assessments = Format2Reader(tmp_path, writer).read(*features)
    assert (assessments.probabilities[0, 0], assessments.states[0, 0]) == (pytest.approx(frontal.sigmoid()), "present")
