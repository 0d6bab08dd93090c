"""The transformer's training step against the plain version's, and the share of a step spent fetching its data."""

import copy
import tempfile
from pathlib import Path

import torch
from baseline.plain_model import plain_model
from baseline.stand_ins import STUDIES, random_model, training_job, training_step, transformer_step
from baseline.timing import seconds

from glve_cedt.components.training.augmentation import augmented
from glve_cedt.infra.config.loading import load_settings

MEAN = 37  # tokens in IU X-ray's reports
CPU = torch.device("cpu")


def against_plain(preset: str) -> None:
    """Both get the same batch, so what batches of like length save is not counted."""
    writer = random_model(load_settings(preset, "glve-cedt")).writer

    def timed(model, precision: str, fused: bool = True) -> float:
        return seconds(transformer_step(model, writer.extractor.width, precision, fused), repeats=3)

    plain = timed(plain_model(writer.transformer), "float32", fused=False)
    print(f"{preset}, plain, float32: {plain:.2f} s")
    for precision in ("float32", "auto"):
        ours = timed(copy.deepcopy(writer.transformer), precision)
        print(f"{preset}, ours, {precision}: {ours:.2f} s, {plain / ours:.2f} times as fast", flush=True)


def waiting(frozen: bool) -> None:
    settings = load_settings("cpu", "glve-cedt", overrides=[f"train.freeze_extractor={frozen}"])
    with tempfile.TemporaryDirectory() as folder:
        job = training_job(settings, Path(folder), STUDIES, MEAN, CPU)

        def read_and_augment() -> None:
            images = [job.features.pixels[image.sha256] for study in job.training for image in study.images]
            augmented(images, settings.extractor.image_size, True, CPU)

        fetch = seconds((lambda: job.features(job.training)) if frozen else read_and_augment)
        whole = seconds(training_step(job.trained, lambda: job.loss(job.training), "auto"), repeats=3)
    source = "cached features" if frozen else "images"
    print(f"cpu, from {source}: {fetch * 1000:.0f} ms of a {whole:.2f} s step fetch data, {fetch / whole:.1%}")


if __name__ == "__main__":
    against_plain("cpu")
    against_plain("paper")
    waiting(frozen=True)
    waiting(frozen=False)
