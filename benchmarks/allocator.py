"""A training step of the `cpu` reader on a CPU, with glibc's usual allocator and then with freed memory kept."""

import torch
from baseline.timing import seconds

from glve_cedt.components.reader.training.starting_point import of_glve
from glve_cedt.infra.allocator import keep_freed_memory
from glve_cedt.infra.config.loading import load_settings

SIDE = 256  # of the images in the last epochs

if __name__ == "__main__":
    settings = load_settings("cpu", "guided")
    backbone = of_glve(settings.extractor).spec.build()
    backbone.tune(last_layers_only=True, size=SIDE)
    images = torch.rand(settings.finetune.batch_size, 1, SIDE, SIDE)

    def step() -> None:
        backbone.train()(images).mean().backward()

    usual = seconds(step, repeats=5)
    keep_freed_memory()
    kept = seconds(step, repeats=5)
    print(f"usual {usual:.2f} s, with freed memory kept {kept:.2f} s: {kept / usual:.2f} × as long")
