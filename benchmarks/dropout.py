"""All the dropout in one of the transformer's training steps, on a CPU: ours against PyTorch's.

Whole steps vary by more than the two differ, so a step's dropout calls are recorded and then timed on their own.
"""

from functools import partial

import torch
from baseline.stand_ins import random_model, transformer_step
from baseline.timing import seconds

from glve_cedt.infra.config.loading import load_settings
from glve_cedt.models.dropout import Dropout


def replay(calls: list[tuple[float, torch.Tensor]], kind: type[torch.nn.Dropout]) -> None:
    for rate, x in calls:
        torch.autograd.grad(kind(rate)(x), x, x)


def measure(preset: str, precision: str) -> None:
    writer, calls = random_model(load_settings(preset, "glve-cedt")).network, []
    step = transformer_step(writer.transformer, writer.extractor.width, precision)
    whole = seconds(step, repeats=3)
    for module in writer.modules():
        if isinstance(module, Dropout) and module.p:
            module.register_forward_hook(
                lambda own, given, _: calls.append((own.p, given[0].detach().requires_grad_()))
            )
    step()
    ours, theirs = (seconds(partial(replay, calls, kind), repeats=15) for kind in (Dropout, torch.nn.Dropout))
    print(
        f"{preset}, {precision}: ours {ours * 1000:.0f} ms and PyTorch's {theirs * 1000:.0f} ms, "
        f"which would add {(theirs - ours) / whole:.0%} to a step of {whole:.2f} s"
    )


if __name__ == "__main__":
    for preset in ("cpu", "paper"):
        for precision in ("float32", "auto"):
            measure(preset, precision)
