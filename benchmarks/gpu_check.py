"""`make gpu-check`: do the reader and the `paper` writer learn on this machine's GPU, and how busy do they keep it?

It needs no data, no weights and no network. Without a GPU it runs on the CPU at `tiny` size. Arguments are settings,
such as train.devices=2. The exit status is 1 if a check fails.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from baseline.phantom_studies import phantom_studies

from glve_cedt.components.data.datasets.phantoms import PHANTOM_FINDINGS
from glve_cedt.components.reader.training.fine_tuning import fine_tune
from glve_cedt.components.reader.training.starting_point import of_glve
from glve_cedt.components.writer.drafting import Prompt, draft_batch
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.model import Writer
from glve_cedt.components.writer.training import WriterJob, train
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import History, StepContext
from glve_cedt.infra.storage.workspace import Workspace

SIZES = {  # by preset: the training and validation studies, and the settings
    "paper": (2048, 128, ["finetune.epochs=4", "train.epochs=6", "train.warm_up=0.1"]),
    "tiny": (512, 64, ["finetune.epochs=4", "train.epochs=6"]),
}
FOLDS = 50  # so that the reader's one member trains on nearly all the studies, as the writers do
COMPARED = 8  # studies, on both the GPU and the CPU
LEAST_AUROC = 0.95
LEAST_LOSS_RATIO = 1.2  # of the loss with shuffled images to the loss with the right ones
MOST_DIFFERENCE = 1e-4  # relative to the CPU's result. TF32 would differ ten times as much.


class Check:
    def __init__(self, folder: Path, overrides: list[str]) -> None:
        self.folder = folder
        self.workspace = Workspace(folder / "workspace")
        self.passed = True
        self.device = choose_device(load_settings("paper", overrides=overrides).device)
        preset = "tiny" if self.device.type == "cpu" else "paper"
        self.count, validation, changes = SIZES[preset]
        overrides = ["extractor.weights=random", *changes, *overrides]
        self.guided = load_settings(preset, "guided", overrides=overrides)
        self.paper = load_settings(preset, "glve-cedt", overrides=overrides)
        name = torch.cuda.get_device_name() if self.device.type == "cuda" else self.device.type
        print(f"{name}, PyTorch {torch.__version__}, the {preset} preset, {self.count:,} phantom studies", flush=True)
        self.studies = phantom_studies(folder, self.count, validation)

    def reader(self) -> None:
        start, recipe = of_glve(self.guided.extractor), self.guided.finetune
        context = self.begin("reader")
        history = fine_tune(
            self.studies, PHANTOM_FINDINGS, start, "all", recipe, member=0, members=FOLDS, context=context
        )
        self.print_costs("reader", history, context)
        auroc = max(epoch["val_auroc"] for epoch in history)
        self.expect(auroc >= LEAST_AUROC, f"it learns: AUROC {auroc:.3f}")

    def writer(self, name: str, settings: Settings, findings: Sequence[str]) -> None:
        """The findings of the validation reports stand in for a reader's predictions."""
        studies = self.studies
        prompts = [Prompt.of_report(study, findings) for study in studies if study.split == "val"]
        context = self.begin(name)
        result = train(
            studies, None, findings, prompts, settings.model, settings.train, seed=0, synthetic=True, context=context
        )
        self.print_costs(name, result.history, context)
        loss, shuffled = result.best["val_loss"], result.val_loss_shuffled
        self.expect(
            shuffled >= LEAST_LOSS_RATIO * loss, f"it learns: loss {loss:.3f}, and {shuffled:.3f} with the wrong images"
        )
        self.compare_with_cpu(name, settings, context.output)

    def compare_with_cpu(self, name: str, settings: Settings, folder: Path) -> None:
        cells, loss, drafts = self.answers(name, settings, Writer.load(folder).to(self.device))
        cpu_cells, cpu_loss, cpu_drafts = self.answers(name, settings, Writer.load(folder).to(torch.device("cpu")))
        difference = max(((cells - cpu_cells).norm() / cpu_cells.norm()).item(), abs(loss / cpu_loss - 1))
        same = sum(draft == cpu_draft for draft, cpu_draft in zip(drafts, cpu_drafts, strict=True))
        self.expect(
            difference <= MOST_DIFFERENCE and same == COMPARED,
            f"it agrees with the CPU: features and loss within {difference:.0e}, {same} of {COMPARED} reports the same",
        )

    def answers(self, name: str, settings: Settings, model: Writer) -> tuple[torch.Tensor, float, list[str]]:
        """Returns the writer's features, loss and drafts for the last few studies."""
        studies = self.studies[-COMPARED:]
        features = Features(model, studies, self.workspace, cached_as=None)
        [(cells, mask)] = features.of(studies, name)
        prompts = [Prompt.of_report(study, model.findings) for study in studies]
        loss = WriterJob(name, model, features, studies, settings.train, prompts).mean_loss(studies, studies)
        return cells.cpu(), loss, [draft.text for draft in draft_batch(model, cells, mask, prompts)]

    def begin(self, name: str) -> StepContext:
        """Resets the clock and the GPU's peak memory, and returns the context for one training."""
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        self.started = time.monotonic()
        return StepContext(
            workspace=self.workspace,
            device=self.device.type,
            output=self.folder / name / "output",
            checkpoints=self.folder / name / "checkpoints",
            on_epoch=lambda _: None,
            devices=self.paper.train.devices,
        )

    def print_costs(self, name: str, history: History, context: StepContext) -> None:
        whole = time.monotonic() - self.started
        later = history[1:]
        training = sum(epoch["training_seconds"] for epoch in later)
        waiting = sum(epoch["waiting_seconds"] for epoch in later)
        checkpoint = sum(file.stat().st_size for file in max(context.checkpoints.iterdir()).iterdir()) // 10**6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        on_gpu = f", {torch.cuda.max_memory_reserved() / 1e9:.1f} GB on the GPU" if self.device.type == "cuda" else ""
        print(
            f"The {name}:\n"
            f"  after the first epoch, {self.count * len(later) / training:,.0f} studies a second, "
            f"and {waiting / training:.1%} of the time waiting for data\n"
            f"  {len(history)} epochs in {whole:.0f} s, with set-up, validation and checkpoints of {checkpoint:,} MB\n"
            f"  peak memory of this process: {peak / 1e9:.1f} GB{on_gpu}"
        )

    def expect(self, passed: bool, what: str) -> None:
        print(f"  {'passed' if passed else 'FAILED'}: {what}", flush=True)
        if not passed:
            self.passed = False


if __name__ == "__main__":
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        check = Check(Path(folder), sys.argv[1:])
        check.reader()
        check.writer("writer, with its CNNs", check.paper, ())
        check.writer("writer, on cached features", check.guided, PHANTOM_FINDINGS)
    print(f"{'All checks passed' if check.passed else 'A check FAILED'}, in {time.monotonic() - started:.0f} s.")
    sys.exit(0 if check.passed else 1)
