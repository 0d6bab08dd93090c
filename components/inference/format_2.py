"""What the reader inside a model of format 2 finds. It is not calibrated, so it never calls a finding absent."""

import math
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from glve_cedt.components.data.labels import PRESENT
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, Assessment, Assessments
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.prompts import Prompt


@torch.no_grad()
def read_linearly(model: Writer, features: Tensor, mask: Tensor) -> tuple[list[Prompt], list[Assessment]]:
    """From the writer's input, which includes the cells of the global CNN that the two share."""
    assert model.linear_reader
    by_view, present = features.unflatten(1, (len(VIEWS), -1)), mask.unflatten(1, (len(VIEWS), -1))[:, :, 0]
    logits, thresholds = model.linear_reader(model.network.extractor.global_part(by_view).float(), present)
    stated, probabilities = (logits > thresholds).cpu().numpy(), logits.sigmoid().cpu()
    prompts = [
        Prompt(frozenset(compress(model.findings, row)), expected)
        for row, expected in zip(stated, probabilities.sum(dim=1).tolist(), strict=True)
    ]
    states = np.select([stated, thresholds.cpu().numpy() < math.inf], [PRESENT, INDETERMINATE], NOT_ASSESSED)
    known = probabilities.where(~thresholds.cpu().isnan(), math.nan).numpy()
    return prompts, Assessments(model.findings, known, states).each()
