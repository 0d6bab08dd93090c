"""Beam search at `paper` size on the CPU, against the plain search and against its own matrix products."""

import time

import torch
from baseline.plain_search import plain_search
from baseline.stand_ins import CELLS, STUDIES, TOKENS, random_model
from baseline.timing import seconds
from torch.utils._python_dispatch import TorchDispatchMode

from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.models import END
from glve_cedt.models.cedt import beam_search

OPTIONS = {"beams": 3, "max_tokens": TOKENS, "length_penalty": 0.0}


class ProductClock(TorchDispatchMode):
    """Adds up the time inside matrix products, fused attention included."""

    seconds = 0.0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        started = time.perf_counter()
        result = operation(*arguments, **(options or {}))
        name = operation.overloadpacket.__name__
        if name.endswith("mm") or "attention" in name:
            self.seconds += time.perf_counter() - started
        return result


def main() -> None:
    writer = random_model(load_settings("paper", "glve-cedt"))
    model = writer.transformer
    model.logits.bias.data[END] = -100  # every report takes all 60 tokens
    features = torch.rand(STUDIES, CELLS, writer.extractor.spec.width)
    mask = torch.ones(STUDIES, CELLS, dtype=torch.bool)

    cached = seconds(lambda: beam_search(model, features, mask, **OPTIONS), repeats=3)
    with ProductClock() as products:
        tokens = beam_search(model, features, mask, **OPTIONS)
    print(
        f"Cached: {cached:.2f} s, {cached / products.seconds:.2f} times its matrix products ({products.seconds:.2f} s)"
    )
    started = time.perf_counter()
    expected = plain_search(model, features, mask, **OPTIONS)
    plain = time.perf_counter() - started
    print(f"Plain: {plain:.0f} s, {plain / cached:.1f} times as long")
    same = sum(report == plain_report for report, plain_report in zip(tokens, expected, strict=True))
    print(f"The same tokens for {same} of {STUDIES} studies")


if __name__ == "__main__":
    main()
