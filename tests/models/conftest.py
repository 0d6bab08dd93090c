from dataclasses import replace

import pytest
import torch

from glve_cedt.models.cedt import Cedt, CedtConfig

CONFIG = CedtConfig(16, 32, 3, 2, memory_slots=3, dropout=0.1, attention_dropout=0.1, feature_dropout=0.5)


@pytest.fixture(scope="session")
def cedt():
    def build(seed=0, **options):
        torch.manual_seed(seed)
        return Cedt(replace(CONFIG, **options), feature_width=8, vocabulary_size=12).double().eval()

    return build


@pytest.fixture(scope="session")
def studies():
    """Features of two views, and a mask that hides every other study's second view."""

    def draw(count):
        mask = torch.ones(count, 10, dtype=torch.bool)
        mask[1::2, 5:] = False
        return torch.randn(count, 10, 8, dtype=torch.double) * 3, mask

    return draw
