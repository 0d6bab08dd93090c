"""Which learning rate and warm-up train every seed of the paper's variants at `cpu` size, judged on validation.

Usage: python benchmarks/warm_up.py DATA [VARIANT:SEED:RATE:WARM_UP ...]    DATA holds iu-xray/ and chestxray14/

It works in GLVE_HOME, and reuses what is there. Each training takes minutes, so it runs only if DATA is given.
"""

import sys
from functools import partial
from pathlib import Path

from glve_cedt.components.data.ingestion.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.training.starting_weights import starting_weights_id
from glve_cedt.components.writer.extractor import for_pretraining
from glve_cedt.components.writer.pretraining import pretrain
from glve_cedt.components.writer.training import train
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.config.presets import PAPER_VARIANTS
from glve_cedt.infra.steps.runner import Steps
from glve_cedt.infra.storage.workspace import Workspace

SCHEDULES = ("2e-3:0", "2e-3:0.1", "1e-3:0")
TRIALS = [f"{variant}:{seed}:{one}" for variant in PAPER_VARIANTS for seed in range(3) for one in SCHEDULES]


def main(data: Path, trials: list[str]) -> None:
    steps = Steps(Workspace.current(), None)
    studies, labelled = (
        [study for study in read_studies(ingest(kind, str(data / kind), steps.workspace)) if study.split != "test"]
        for kind in ("iu-xray", "chestxray14")
    )
    for trial in trials:
        variant, seed, rate, warm_up = trial.split(":")
        settings = load_settings("cpu", variant, overrides=[f"train.learning_rate={rate}", f"train.warm_up={warm_up}"])
        extractor, weights = for_pretraining(settings.extractor), None
        if settings.extractor.pretrained:
            call = partial(pretrain, labelled, extractor, settings.pretrain)
            weights = steps.run("pretrain", "Pretraining", call, environment=starting_weights_id(extractor)).output
        call = partial(train, studies, weights, (), (), settings.model, settings.train, seed=int(seed), synthetic=False)
        result = steps.run("train", trial, call).result
        losses = " ".join(f"{epoch['val_loss']:.3f}" for epoch in result.history)
        print(f"{trial}: validation loss {losses}; {result.val_loss_shuffled:.3f} with the wrong images", flush=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(print("Skipped: give the data's folder."))
    main(Path(sys.argv[1]), sys.argv[2:] or TRIALS)
