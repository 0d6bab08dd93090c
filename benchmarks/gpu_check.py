"""`make gpu-check`: do the reader and the `paper` writer learn and predict on this machine's GPU, and how fast?

It needs no data, no weights and no network. Without a GPU it runs on the CPU at `tiny` size. Arguments are settings,
such as train.devices=2. The exit status is 1 if a check fails, or if there is a GPU that PyTorch can't use.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from baseline.phantom_studies import phantom_studies

from glve_cedt.components.data.datasets.demo import PHANTOM_FINDINGS
from glve_cedt.components.data.datasets.parsed import ImageFile
from glve_cedt.components.inference.predictor import Prediction, Predictor
from glve_cedt.components.inference.probe import Probe
from glve_cedt.components.inference.stored_model import StoredModel
from glve_cedt.components.reader.building import assemble_reader, calibrate_members, join_members
from glve_cedt.components.reader.ensemble import Ensemble, LocalSpec
from glve_cedt.components.reader.fine_tuning import MemberDesign, fine_tune
from glve_cedt.components.reader.input_check import InputCheck, InputCheckSpec
from glve_cedt.components.reader.starting_point import of_cnn
from glve_cedt.components.reader.targets import left_out_by
from glve_cedt.components.serving.given_studies import GivenStudy
from glve_cedt.components.serving.many_studies import read_each
from glve_cedt.components.writer.features import Features
from glve_cedt.components.writer.finishing import assemble
from glve_cedt.components.writer.model import Prompt, Writer, draft_reports
from glve_cedt.components.writer.training import WriterJob, read_corpus, train
from glve_cedt.infra.devices import device_name, training_device
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.settings import Settings
from glve_cedt.infra.settings_loading import load_settings
from glve_cedt.infra.steps.folder import Artifact, History, StepContext
from glve_cedt.infra.storage.files import folder_digest
from glve_cedt.infra.storage.workspace import Workspace

SIZES = {  # by preset: the training and validation studies, and the settings
    "paper": (2048, 128, ["finetune.epochs=4", "train.epochs=6", "train.warm_up=0.1"]),
    "tiny": (512, 64, ["finetune.epochs=4", "train.epochs=6"]),
}
COMPARED = 8  # studies, on both the GPU and the CPU
LEAST_AUROC = 0.95
LEAST_LOSS_RATIO = 1.2  # of the loss with shuffled images to the loss with the right ones
MOST_DIFFERENCE = 1e-4  # relative to the CPU's result. TF32 would differ ten times as much.
MOST_PROBABILITY_DIFFERENCE = 1e-3


class Check:
    def __init__(self, folder: Path, overrides: list[str]) -> None:
        self.folder = folder
        self.workspace = Workspace(folder / "workspace")
        self.passed = True
        self.device = training_device(load_settings("paper", overrides=overrides).device)
        preset = "tiny" if self.device.type == "cpu" else "paper"
        self.count, validation, changes = SIZES[preset]
        overrides = ["extractor.weights=random", *changes, *overrides]
        self.guided = load_settings(preset, "guided", overrides=overrides)
        self.paper = load_settings(preset, "glve-cedt", overrides=overrides)
        name = device_name(self.device)
        print(f"{name}, PyTorch {torch.__version__}, the {preset} preset, {self.count:,} phantom studies", flush=True)
        self.studies = phantom_studies(folder, self.count, validation)

    def reader(self) -> None:
        start, recipe = of_cnn(self.guided.extractor), self.guided.finetune
        context = self.begin("reader")
        design = MemberDesign(start, LocalSpec.of_reader(self.guided), "all")
        history = fine_tune(self.studies, PHANTOM_FINDINGS, design, recipe, member=0, members=1, context=context)
        self.print_costs("reader", history, context, self.count - len(left_out_by(self.studies, 1)[0]))
        auroc = max(epoch["val_auroc"] for epoch in history)
        self.expect(auroc >= LEAST_AUROC, f"it learns: AUROC {auroc:.3f}")
        join_members([self.output_of("reader")], start, context=self.begin("ensemble"))

    def writer(self, name: str, settings: Settings, findings: Sequence[str]) -> None:
        """The findings of the validation reports stand in for a reader's predictions."""
        studies = self.studies
        prompts = [Prompt.of_report(study, findings) for study in studies if study.split == "val"]
        glve = self.output_of("ensemble") if findings else None
        context = self.begin(name)
        given = studies, read_corpus(studies, settings.text.min_count, bool(findings)), glve, findings, prompts
        result = train(*given, settings.model, settings.train, seed=0, synthetic=True, context=context)
        self.print_costs(name, result.history, context, self.count)
        loss, shuffled = result.best["val_loss"], result.val_loss_shuffled
        self.expect(
            shuffled >= LEAST_LOSS_RATIO * loss, f"it learns: loss {loss:.3f}, and {shuffled:.3f} with the wrong images"
        )
        self.compare_with_cpu(name, settings, context.output)

    def compare_with_cpu(self, name: str, settings: Settings, folder: Path) -> None:
        writer = Writer.load(folder, Ensemble.load(self.output_of("ensemble").folder))
        cells, loss, drafts = self.answers(name, settings, writer.to(self.device))
        cpu_cells, cpu_loss, cpu_drafts = self.answers(name, settings, writer.to(torch.device("cpu")))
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
        return cells.cpu(), loss, draft_reports(model, cells, mask, prompts)

    def prediction(self, writer: str) -> None:
        """The validation studies' files, through the whole model, as `glve predict` reads them."""
        model = self.whole_model(writer)
        files = {
            study.id: GivenStudy([ImageFile(image.uri, image.view) for image in study.images])
            for study in self.studies
            if study.split == "val"
        }

        def predictions(device: str, count: int) -> list[Prediction]:
            predictor = Predictor(model, device=device).with_options(input_check=False)
            answers = read_each(predictor, dict(list(files.items())[:count]), with_crops=True)
            return [answer.prediction for answer in answers]

        started = time.monotonic()
        on_device = predictions(str(self.device), len(files))
        print(f"Prediction:\n  {len(files)} studies in {time.monotonic() - started:.1f} s, with loading the model")
        pairs = list(zip(on_device, predictions("cpu", COMPARED), strict=False))
        chances = np.array([[list(answer.probabilities.values()) for answer in pair] for pair in pairs], float)
        difference = np.nanmax(abs(chances[:, 0] - chances[:, 1]))
        same = sum(answer.report == on_cpu.report for answer, on_cpu in pairs)
        self.expect(
            difference <= MOST_PROBABILITY_DIFFERENCE and same == COMPARED,
            f"it agrees with the CPU: probabilities within {difference:.0e}, {same} of {COMPARED} reports the same",
        )

        on_cpu, here = (Probe.of(StoredModel(model, device)) for device in ("cpu", str(self.device)))
        gap = max(gaps.max() for gaps in on_cpu.gaps(here).values())
        self.expect(not on_cpu.first_difference(here), f"it repeats the CPU's probe, within {gap:.0e}")

    def whole_model(self, writer: str) -> Path:
        """The trained reader and writer together. The input check runs but isn't fitted, which needs scikit-learn."""
        start, members = of_cnn(self.guided.extractor), [self.output_of("reader")]
        ensemble = self.output_of("ensemble")
        training = [study for study in self.studies if study.split == "train"]
        description = calibrate_members(members, ensemble, training, PHANTOM_FINDINGS, True, self.guided.findings)
        width = start.spec.build().grid_shape(start.spec.image_size)[1]
        InputCheck(InputCheckSpec(start.spec, width)).save(self.begin("check").output)
        assemble_reader(ensemble, self.output_of("check"), description, context=self.begin("calibrated"))
        model = self.begin("model")
        assemble(self.output_of(writer), self.output_of("calibrated"), None, self.guided.model, context=model)
        return model.output

    def output_of(self, name: str) -> Artifact:
        folder = self.folder / name / "output"
        return Artifact(folder, folder_digest(folder))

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

    def print_costs(self, name: str, history: History, context: StepContext, studies: int) -> None:
        whole = time.monotonic() - self.started
        later = history[1:]
        training = sum(epoch["training_seconds"] for epoch in later)
        waiting = sum(epoch["waiting_seconds"] for epoch in later)
        checkpoint = sum(file.stat().st_size for file in max(context.checkpoints.iterdir()).iterdir()) // 10**6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        on_gpu = f", {torch.cuda.max_memory_reserved() / 1e9:.1f} GB on the GPU" if self.device.type == "cuda" else ""
        print(
            f"The {name}:\n"
            f"  after the first epoch, {studies * len(later) / training:,.0f} studies a second, "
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
        try:
            check = Check(Path(folder), sys.argv[1:])
        except GlveError as error:
            sys.exit(f"FAILED: {error}")
        check.reader()
        check.writer("writer, with its CNNs", check.paper, ())
        check.writer("writer, on cached features", check.guided, PHANTOM_FINDINGS)
        check.prediction("writer, on cached features")
    print(f"{'All checks passed' if check.passed else 'A check FAILED'}, in {time.monotonic() - started:.0f} s.")
    sys.exit(0 if check.passed else 1)
