import pytest
import torch

from glve_cedt.components.inference.format_2 import Format2Reader
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, write_tensors
from glve_cedt.models.linear_reader import LinearReader
from glve_cedt.models.views import join_views


@pytest.mark.parametrize("choice", ["concatenate=sequence", "concatenate=channels", "branches=global"])
@torch.no_grad()
def test_its_reader_reads_the_global_cnn_of_the_views_that_a_study_has(choice, tmp_path):
    settings = load_settings("tiny", "guided", overrides=[f"extractor.{choice}"])
    writer = Writer.build(settings.model, Vocabulary(["."]), findings=["a", "b"])
    extractor, linear = writer.network.extractor, LinearReader(writer.network.extractor.cnn_width, 2)
    linear.thresholds[0] = -torch.inf
    write_tensors(tmp_path / WEIGHTS_FILE, linear.state_dict())
    images, present = torch.rand(3, 1, 64, 64), torch.tensor([[True, True], [True, False]])
    features = join_views(extractor.sequence(extractor(images).grids), present)

    assessments, prompts = Format2Reader(tmp_path, writer).read(*features)

    cells = extractor.global_cells(images)
    frontal, lateral, alone = linear.head(torch.cat([cells.mean(dim=1), cells.amax(dim=1) / 4], dim=1))[:, 0]
    expected = torch.stack([(2 * frontal + lateral) / 3, alone]).sigmoid().tolist()
    assert assessments.probabilities[:, 0] == pytest.approx(expected, abs=1e-4)
    assert assessments.states[:, 0].tolist() == ["not_assessed", "present"]
    assert [prompt.findings for prompt in prompts] == [set(), {"a", "b"}]
