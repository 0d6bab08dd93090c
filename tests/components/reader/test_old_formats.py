import pytest
import torch

from glve_cedt.components.reader.old_formats import LinearReader
from glve_cedt.components.text.tokeniser import Vocabulary
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.models.glve import join_views


@pytest.mark.parametrize("choice", ["concatenate=sequence", "concatenate=channels", "branches=global"])
@torch.no_grad()
def test_a_linear_reader_reads_the_global_cnn_of_the_views_that_a_study_has(choice):
    settings = load_settings("tiny", "glve-cedt", overrides=[f"extractor.{choice}"])
    writer = Writer.build(settings.model, Vocabulary(["."]), findings=["a", "b"])
    head, untrained = (torch.nn.Linear(2 * writer.extractor.spec.width, 2) for _ in range(2))
    thresholds = torch.tensor([[-torch.inf] * 2, [torch.inf] * 2, [torch.inf] * 2])  # frontal, lateral, both
    images, present = torch.rand(3, 1, 64, 64), torch.tensor([[True, True], [True, False]])
    grids = writer.extractor.network(images).grids

    def read():
        weights = head.state_dict(prefix="head.") | {"thresholds": thresholds}
        reader = LinearReader(untrained, weights, settings.extractor.branches, writer.layout.join_channels)
        return reader.read([join_views(writer.layout.sequence(grids), present)])

    probabilities, stated, assessed = read()

    cells = grids[0]
    frontal, lateral, alone = head(torch.cat([cells.mean(dim=1), cells.amax(dim=1) / 4], dim=1))[:, 0]
    expected = torch.stack([(2 * frontal + lateral) / 3, alone]).sigmoid().tolist()
    assert probabilities[:, 0] == pytest.approx(expected, abs=1e-4)
    assert stated.tolist() == assessed.tolist() == [[False, False], [True, True]]

    thresholds[2] = torch.nan  # both views were never validated together, so the frontal is read alone
    probabilities, stated, _ = read()
    assert probabilities[0, 0] == pytest.approx(frontal.sigmoid()) and stated[0, 0]
