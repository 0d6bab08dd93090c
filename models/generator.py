"""The writer's network: GLVE turns a study's views into features, and CEDT turns those into words."""

from torch import nn

from glve_cedt.models.cedt import Cedt
from glve_cedt.models.glve import Glve


class ReportGenerator(nn.Module):
    def __init__(self, extractor: Glve, transformer: Cedt) -> None:
        super().__init__()
        self.extractor = extractor
        self.transformer = transformer
