"""A whole reader, as it is stored: its members, their calibration and the input check."""

from functools import cached_property
from pathlib import Path

import torch

from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.reader.input_check.model import InputCheck


class Reader:
    """Each network is loaded when it is first used."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.description = ReaderDescription.load(folder)

    @cached_property
    def ensemble(self) -> Ensemble:
        ensemble = Ensemble.load(self.folder)
        ensemble.network.to(self.device)
        return ensemble

    @cached_property
    def input_check(self) -> InputCheck:
        return InputCheck.load(self.folder)
