"""The adapter for stored models of format 2, whose reader is one linear layer on the writer's own features.

That reader is not calibrated, so it never calls a finding absent, and the model has no grounded style.
"""

import math
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from glve_cedt.components.data.labels import PRESENT
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.reader.assessment import Assessments
from glve_cedt.components.reader.states import INDETERMINATE, NOT_ASSESSED
from glve_cedt.components.reader.view_sets import VIEW_SETS, across_views
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.tensors import WEIGHTS_FILE, read_tensors

STORED_VIEW_SETS = ("frontal", "lateral", "frontal and lateral")  # the rows of its thresholds


class Format2Reader(nn.Module):
    thresholds: Tensor  # [view sets, findings]: infinite if never stated, NaN if the views weren't validated

    def __init__(self, folder: Path, writer: Writer) -> None:
        super().__init__()
        self.findings = writer.findings
        self.branches = 2 if writer.settings.extractor.branches == "both" else 1
        self.branch_axis = -1 if writer.layout.join_channels else -2
        self.head = nn.Linear(2 * writer.extractor.spec.width, len(self.findings))
        self.register_buffer("thresholds", torch.empty(len(STORED_VIEW_SETS), len(self.findings)))
        weights = read_tensors(folder / WEIGHTS_FILE)
        try:
            self.load_state_dict({name: weights[name] for name in self.state_dict()})
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{folder / WEIGHTS_FILE} doesn't fit the description beside it.") from error
        self.tested_views = list(compress(STORED_VIEW_SETS, ~self.thresholds[:, 0].isnan()))

    def read(self, features: Tensor, mask: Tensor) -> Assessments:
        """From the transformer's input, whose first branch is the global CNN's. It runs on the CPU."""
        cells = features.unflatten(1, (len(VIEWS), -1)).chunk(self.branches, self.branch_axis)[0].float().cpu()
        by_view = self.head(torch.cat([cells.mean(dim=-2), cells.amax(dim=-2) / 4], dim=-1))
        view_sets = list(map(self._view_set, mask.unflatten(1, (len(VIEWS), -1))[:, :, 0].tolist()))
        used = np.array([VIEW_SETS[views] for views in view_sets])
        logits = torch.from_numpy(across_views(by_view.numpy(), used)).float()
        thresholds = self.thresholds[list(map(STORED_VIEW_SETS.index, view_sets))]
        stated, probabilities = (logits > thresholds).numpy(), logits.sigmoid()
        states = np.select([stated, thresholds.numpy() < math.inf], [PRESENT, INDETERMINATE], NOT_ASSESSED)
        known = probabilities.where(~thresholds.isnan(), math.nan).numpy()
        return Assessments(self.findings, known, states, stated, unverified=np.zeros_like(stated))

    def _view_set(self, present: list[bool]) -> str:
        """Two views that were never validated together give way to the first that was validated alone."""
        views = list(compress(VIEWS, present))
        choices = [" and ".join(views), *views]
        return next((choice for choice in choices if choice in self.tested_views), choices[0])
