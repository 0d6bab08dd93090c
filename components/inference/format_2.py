"""The adapter for stored models of format 2, whose reader is one linear layer on the writer's own features.

That reader is not calibrated, so it never calls a finding absent, and the model has no grounded style.
"""

import math
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from glve_cedt.components.data.labels import PRESENT
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.reader.assessment import INDETERMINATE, NOT_ASSESSED, Assessments
from glve_cedt.components.reader.view_sets import VIEW_SETS
from glve_cedt.components.writer.model import Writer, WriterDescription
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors
from glve_cedt.models.linear_reader import LinearReader


class Format2Reader:
    def __init__(self, folder: Path, writer: Writer) -> None:
        self.findings, self.extractor = writer.findings, writer.network.extractor
        self.network = LinearReader(self.extractor.cnn_width, len(self.findings))
        weights = read_tensors(folder / WEIGHTS_FILE)
        try:
            self.network.load_state_dict({name: weights[name] for name in self.network.state_dict()})
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{folder / WEIGHTS_FILE} doesn't fit the description beside it.") from error
        is_tested = self.network.is_validated(torch.tensor(list(VIEW_SETS.values())))
        self.tested_views = list(compress(VIEW_SETS, is_tested))
        self.network.to(self.extractor.mean.device)

    @staticmethod
    def is_in(description: WriterDescription) -> bool:
        return description.format_version == 2 and bool(description.findings)

    def read(self, features: Tensor, mask: Tensor) -> tuple[Assessments, list[Prompt]]:
        """From the transformer's input, which includes the cells of the global CNN."""
        cells = self.extractor.global_part(features.unflatten(1, (len(VIEWS), -1))).float()
        present = mask.unflatten(1, (len(VIEWS), -1))[:, :, 0]
        logits, thresholds = (tensor.cpu() for tensor in self.network(cells, present))
        stated, probabilities = (logits > thresholds).numpy(), logits.sigmoid()
        prompts = [
            Prompt(frozenset(compress(self.findings, row)), expected)
            for row, expected in zip(stated, probabilities.sum(dim=1).tolist(), strict=True)
        ]
        states = np.select([stated, thresholds.numpy() < math.inf], [PRESENT, INDETERMINATE], NOT_ASSESSED)
        return Assessments(self.findings, probabilities.where(~thresholds.isnan(), math.nan).numpy(), states), prompts
