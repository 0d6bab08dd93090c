"""`make gpu-check`: do the reader and the `paper` writer learn on this machine's GPU, and how busy do they keep it?

It needs no data, no weights and no network. Without a GPU it runs on the CPU at `tiny` size. Arguments are settings,
such as train.devices=2. The exit status is 1 if a check fails.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from baseline.phantom_studies import phantom_studies

from glve_cedt.components.data.datasets.phantoms import PHANTOM_FINDINGS
from glve_cedt.components.reader.training.fine_tuning import fine_tune
from glve_cedt.components.reader.training.starting_point import of_glve
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.generation import draft_studies
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.prompts import Prompt
from glve_cedt.components.writer.training import WriterJob, train
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, History, StepContext
from glve_cedt.infra.storage.workspace import Workspace

SIZES = {  # by preset: the training and validation studies, and the settings
    "paper": (2048, 128, ["finetune.epochs=4", "train.epochs=6", "train.warm_up=0.1"]),
    "tiny": (512, 64, ["finetune.epochs=4", "train.epochs=6"]),
}
FOLDS = 50  # so that the reader's one member trains on nearly all the studies, as the writers do
COMPARED = 8  # studies, on both the GPU and the CPU
LEAST_AUROC = 0.95
LEAST_LOSS_RATIO = 1.2  # with other studies' images to that with the right ones
MOST_DIFFERENCE = 1e-4  # relative. TF32 would give ten times as much.


class Check:
    def __init__(self, folder: Path, overrides: list[str]) -> None:
        self.folder, self.workspace, self.passed = folder, Workspace(folder / "workspace"), True
        self.device = choose_device(load_settings("paper", overrides=overrides).device)
        preset = "tiny" if self.device.type == "cpu" else "paper"
        self.count, validation, changes = SIZES[preset]
        self.guided, self.paper = (
            load_settings(preset, variant, overrides=["extractor.weights=random", *changes, *overrides])
            for variant in ("guided", "glve-cedt")
        )
        name = torch.cuda.get_device_name() if self.device.type == "cuda" else self.device.type
        print(f"{name}, PyTorch {torch.__version__}, the {preset} preset, {self.count:,} phantom studies", flush=True)
        self.studies = phantom_studies(folder, self.count, validation)

    def run(self) -> None:
        given = (self.studies, PHANTOM_FINDINGS, of_glve(self.guided.extractor), "all", self.guided.finetune)
        history = self.timed("reader", lambda context: fine_tune(*given, member=0, members=FOLDS, context=context))
        auroc = max(epoch["val_auroc"] for epoch in history)
        self.expect(auroc >= LEAST_AUROC, f"it learns: AUROC {auroc:.3f}")
        self.writer("writer, with its CNNs", self.paper, ())
        self.writer("writer, on cached features", self.guided, PHANTOM_FINDINGS)

    def writer(self, name: str, settings, findings) -> None:
        """The validation reports' own findings stand in for a reader's."""
        results, prompts = [], [Prompt.of_report(study, findings) for study in self.studies if study.split == "val"]

        def work(context: StepContext) -> History:
            given = (self.studies, None, findings, prompts, settings.model, settings.train)
            results.append(train(*given, seed=0, synthetic=True, context=context))
            return results[0].history

        self.timed(name, work)
        own, other = results[0].best["val_loss"], results[0].val_loss_shuffled
        self.expect(
            other >= LEAST_LOSS_RATIO * own, f"it learns: loss {own:.3f}, and {other:.3f} with the wrong images"
        )
        (cells, loss, drafts), (cpu_cells, cpu_loss, cpu_drafts) = (
            self.answers(name, settings, device) for device in (self.device, torch.device("cpu"))
        )
        difference = max(((cells - cpu_cells).norm() / cpu_cells.norm()).item(), abs(loss / cpu_loss - 1))
        same = sum(ours == theirs for ours, theirs in zip(drafts, cpu_drafts, strict=True))
        self.expect(
            difference <= MOST_DIFFERENCE and same == COMPARED,
            f"it agrees with the CPU: features and loss within {difference:.0e}, {same} of {COMPARED} reports the same",
        )

    def answers(self, name: str, settings, device: torch.device) -> tuple[torch.Tensor, float, list[str]]:
        model, studies = Writer.load(self.output(name).folder).to(device), self.studies[-COMPARED:]
        features = Features(model, studies, self.workspace, cached_as=None)
        [(cells, _)] = features.of(studies, name)
        prompts = [Prompt.of_report(study, model.findings) for study in studies]
        loss = WriterJob(name, model, features, studies, settings.train, prompts).mean_loss(studies, studies)
        return cells.cpu(), loss, [draft.text for draft in draft_studies(model, features, studies, prompts).values()]

    def timed(self, name: str, work: Callable[[StepContext], History]) -> History:
        folder, on_cuda = self.output(name).folder.parent, self.device.type == "cuda"
        places = (self.workspace, self.device.type, folder / "output", folder / "checkpoints")
        if on_cuda:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        started = time.monotonic()
        history = work(StepContext(*places, lambda _: None, devices=self.paper.train.devices))
        whole, later = time.monotonic() - started, history[1:]
        training, waiting = (sum(epoch[f"{part}_seconds"] for epoch in later) for part in ("training", "waiting"))
        checkpoint = sum(file.stat().st_size for file in max((folder / "checkpoints").iterdir()).iterdir()) // 10**6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        on_gpu = f", {torch.cuda.max_memory_reserved() / 1e9:.1f} GB on the GPU" if on_cuda else ""
        print(
            f"The {name}:\n"
            f"  after the first epoch, {self.count * len(later) / training:,.0f} studies a second, "
            f"and {waiting / training:.1%} of the time waiting for data\n"
            f"  {len(history)} epochs in {whole:.0f} s, with set-up, validation and checkpoints of {checkpoint:,} MB\n"
            f"  peak memory of this process: {peak / 1e9:.1f} GB{on_gpu}"
        )
        return history

    def output(self, name: str) -> Artifact:
        return Artifact(self.folder / name / "output", name)

    def expect(self, passed: bool, what: str) -> None:
        print(f"  {'passed' if passed else 'FAILED'}: {what}", flush=True)
        self.passed &= passed


if __name__ == "__main__":
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        check = Check(Path(folder), sys.argv[1:])
        check.run()
    print(f"{'All checks passed' if check.passed else 'A check FAILED'}, in {time.monotonic() - started:.0f} s.")
    sys.exit(not check.passed)
