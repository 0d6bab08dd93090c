"""Memory and the time of a step for 2,000 and for 200,000 stand-in studies. Each count runs in a process of its own.

The networks are `tiny`, so that what grows with the data shows. The larger count takes 13 minutes and 5 GB of disk.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
from baseline.stand_ins import stand_in_studies

from glve_cedt.components.reader.ensemble import LocalSpec
from glve_cedt.components.reader.fine_tuning import MemberDesign, fine_tune
from glve_cedt.components.reader.starting_point import of_cnn
from glve_cedt.components.training import checkpoints
from glve_cedt.components.writer.training import train
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.steps.folder import StepContext
from glve_cedt.infra.steps.provenance import StepIdentity
from glve_cedt.infra.storage.workspace import Workspace

COUNTS = (2_000, 200_000)
WORDS, VALIDATION, TIMED_STEPS = 50, 100, 80
CHANGES = ["extractor.resize=64", "train.freeze_extractor=true"]
LABELS = tuple((f"finding {number}", "present") for number in range(20))


class EnoughSteps(Exception):
    """Stops a training once enough of its steps have been timed."""


def step_milliseconds(call: partial, workspace: Workspace, name: str) -> float:
    """Times the steps between two checkpoints of the first epoch, including the time that checkpoints take."""
    folder = workspace.steps / name
    states = []

    def on_checkpoint() -> None:
        states.append(json.loads((max(folder.glob("epoch-*")) / "state.json").read_text())["epoch_so_far"])
        if states[-1]["steps"] - states[0]["steps"] >= TIMED_STEPS:
            raise EnoughSteps

    StepIdentity.of(call)  # the step runner does this too, so its memory counts
    with suppress(EnoughSteps):
        call(context=StepContext(workspace, "cpu", folder / "output", folder, lambda _: None, on_checkpoint))
    return 1000 * (states[-1]["seconds"] - states[0]["seconds"]) / (states[-1]["steps"] - states[0]["steps"])


def measure(count: int) -> tuple[float, float, float]:
    """Returns the milliseconds of a reader's step and of a writer's, and the peak memory in bytes."""
    samples = []

    def watch() -> None:
        """Samples the memory of this process and its workers. Shared pages count once where the system reports them."""
        while True:
            with suppress(psutil.Error):
                memory = [process.memory_full_info() for process in (psutil.Process(), *psutil.Process().children())]
                samples.append(sum(getattr(usage, "pss", usage.rss) for usage in memory))
            time.sleep(2)

    threading.Thread(target=watch, daemon=True).start()
    settings = load_settings("tiny", "glve-cedt", overrides=CHANGES)
    checkpoints.MOST_SECONDS_APART = 1
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        studies = [
            replace(study, split="val" if index < VALIDATION else "train", report_labels=LABELS[index % 20 :])
            for index, study in enumerate(stand_in_studies(settings, workspace, count, WORDS))
        ]
        findings = [name for name, _ in LABELS]
        design = MemberDesign(of_cnn(settings.extractor), LocalSpec("own"), "all")
        reader = partial(fine_tune, studies, findings, design, settings.finetune, member=0, members=5)
        writer = partial(train, studies, None, (), (), settings.model, settings.train, seed=0, synthetic=True)
        return (
            step_milliseconds(reader, workspace, "reader"),
            step_milliseconds(writer, workspace, "writer"),
            max(samples),
        )


def main() -> None:
    results = [json.loads(subprocess.check_output([sys.executable, __file__, str(count)])) for count in COUNTS]
    first_reader, first_writer, _ = results[0]
    for count, (reader, writer, peak) in zip(COUNTS, results, strict=True):
        print(
            f"{count:>7,} studies: peak memory {peak / 1e9:.2f} GB; a step of the reader {reader:.0f} ms "
            f"({reader / first_reader:.2f} times), of the writer {writer:.0f} ms ({writer / first_writer:.2f} times)"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(int(sys.argv[1]))))
    else:
        main()
