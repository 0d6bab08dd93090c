"""Studies a second for the whole `paper` model on a GPU: in float32, in mixed precision, and compiled.

Usage: python benchmarks/gpu.py [DEVICE [PRESET]]. It needs no data and no weights.
"""

import sys
import tempfile
from pathlib import Path

import torch
from baseline.stand_ins import training_job
from baseline.timing import seconds

from glve_cedt.components.training.precision import mixed_precision
from glve_cedt.components.writer.generation import draft_studies
from glve_cedt.components.writer.training import WriterJob
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.devices import choose_device

STUDIES, WORDS = 16, 59


def training_rate(job: WriterJob, precision: str) -> float:
    optimiser = torch.optim.Adam(job.trained.parameters(), amsgrad=True, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        with mixed_precision(job.features.device, precision):
            loss = job.loss(job.training)
        loss.backward()
        optimiser.step()

    job.trained.train()
    return STUDIES / seconds(step)


def main(name: str = "auto", preset: str = "paper") -> None:
    device = choose_device(name)
    if name == "auto" and device.type == "cpu":
        print("Skipped: there is no GPU.")
        return
    with tempfile.TemporaryDirectory() as folder:
        job = training_job(load_settings(preset, "glve-cedt"), Path(folder), STUDIES, WORDS, device)
        writing = STUDIES / seconds(lambda: draft_studies(job.model, job.features, job.training))
        print(f"Writing reports: {writing:.1f} studies a second")
        plain = training_rate(job, "float32")
        print(f"Training in float32: {plain:.1f} studies a second")
        mixed = training_rate(job, "auto")
        print(f"In mixed precision: {mixed:.1f} studies a second, {mixed / plain:.2f} times as many", flush=True)
        extractor = job.model.writer.extractor
        for cnn in (extractor.global_cnn, extractor.local_cnn):
            cnn.compile()
        compiled = training_rate(job, "auto")
        print(f"With the CNNs compiled too: {compiled:.1f} studies a second, {compiled / plain:.2f} times as many")


if __name__ == "__main__":
    main(*sys.argv[1:])
