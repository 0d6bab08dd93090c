"""Every setting, typed and frozen, and the presets and variants.

The defaults are the paper's. A preset is a size and a variant is an architecture, and each is a set of changes to them.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.own_code import FUNCTION_NAME, is_own

Fraction = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
GLVE = "glve"  # the value of `reader.backbone` for GLVE's global CNN
DEVICE_NAMES = r"^(auto|cpu|mps|cuda(:\d+)?)$"
UsualMetric = Literal["bleu", "meteor", "rouge", "cider", "clinical", "diversity"]
METRICS = (*get_args(UsualMetric), "chexbert")


def _one_of_or_own(*choices: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in choices and not re.fullmatch(FUNCTION_NAME, name):
            raise ValueError(f"it should be {', '.join(choices)} or module:function")
        return name

    return AfterValidator(check)


Metric = Annotated[str, _one_of_or_own(*METRICS)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class ExtractorSettings(Section):
    backbone: Literal["small", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"] = "resnet101"
    """The CNN of each branch: `small`, or `resnet18`, 34, 50, 101 or 152."""
    weights: str = "imagenet"
    """The CNNs' initial weights: `imagenet` (a download), `random`, or a `.safetensors` file in timm's layout."""
    branches: Literal["both", "global", "local"] = "both"
    """The branches that give the transformer its features: `both`, `global` or `local`."""
    pretrained: bool = True
    """Pretrain the extractor on ChestX-ray14 first."""
    shared: bool = False
    """Use one CNN for both branches."""
    concatenate: Literal["sequence", "channels"] = "sequence"
    """How the two branches' grids are joined: along the `sequence` or the `channels`."""
    resize: Annotated[int, Field(ge=32, le=2048)] = 256
    """The size, in pixels a side, at which images are cached. Training crops are cut from these."""
    image_size: Annotated[int, Field(ge=32)] = 224
    """The CNNs' input size, in pixels a side."""
    crop: Annotated[str, _one_of_or_own("activation", "findings")] = "activation"
    """The local branch's crop: `activation` (the paper's rule), `findings` (the reader's maps) or `module:function`."""
    tau: NonNegativeFloat = 0.7
    """τ, the heat map's threshold in the paper's rule."""
    scale_heat_map: bool = True
    """Scale each heat map to between 0 and 1 before the threshold."""
    min_crop: Fraction = 0.4
    """The crop's minimum width and height, as a share of the image's. A crop by `findings` has just this size."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.image_size > self.resize:
            raise ValueError(f"image_size ({self.image_size}) can't be above resize ({self.resize})")
        if self.backbone == "small" and self.weights == "imagenet":
            raise ValueError("the small CNN has no ImageNet weights: set weights to random")
        if self.shared and self.branches == "local":
            raise ValueError("the local branch alone needs a CNN of its own, since the global one is frozen")
        return self


class TransformerSettings(Section):
    width: Annotated[int, Field(gt=0, multiple_of=2)] = 512
    """The width of every layer and memory slot."""
    feed_forward: PositiveInt = 512
    """The hidden width of the feed-forward blocks."""
    layers: PositiveInt = 3
    """Layers in the encoder, and in the decoder."""
    heads: PositiveInt = 8
    """Attention heads."""
    memory_slots: PositiveInt = 3
    """Slots in the relational memory."""
    dropout: Dropout = 0.1
    """Dropout on embeddings, residuals and feed-forward blocks."""
    attention_dropout: Dropout = 0.1
    """Dropout on attention weights. Above 0, a CPU can't use fused attention."""
    feature_dropout: Dropout = 0.5
    """Dropout on the embedded image features."""
    levels: Literal["all", "last"] = "all"
    """The encoder layers that the decoder attends to: `all`, which is CEDT, or the `last`."""
    level_weights: tuple[float, ...] | None = None
    """Fixed weights α, β and γ for the encoder levels. Without them, each decoder layer learns its own."""
    share_level_attention: bool = False
    """Use one attention module for all levels."""
    max_grid: PositiveInt | None = None
    """Each of GLVE's grids is reduced to at most this many cells a side before the encoder."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if self.level_weights is not None and len(self.level_weights) != self.layers:
            raise ValueError(f"level_weights needs a number for each of the {self.layers} layers")
        return self


class TextSettings(Section):
    section: Literal["findings", "impression", "both"] = "findings"
    """The part of each report that the model learns to write, and is scored on: `findings`, `impression` or `both`."""
    labeller: Literal["rules", "chexbert"] = "rules"
    """The labeller of the 13 scored findings in reports: the built-in `rules`, or `chexbert` (`evaluate.chexbert`)."""
    min_count: PositiveInt = 3
    """How often a word must occur in training to be in the vocabulary. It is counted in one report per patient."""
    max_tokens: Annotated[int, Field(gt=0, le=1024)] = 60
    """The maximum length of a training or generated report, in tokens. Your own reports raise the default to fit."""


class DecodeSettings(Section):
    beams: Annotated[int, Field(gt=0, le=64)] = 3
    """The width of the beam search."""
    min_tokens: PositiveInt = 1
    """The minimum length of a generated report, in tokens. It is capped at `text.max_tokens`."""
    length_penalty: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Beams are ranked by log-probability divided by length to this power. Higher values favour longer reports."""


class ReaderSettings(Section):
    backbone: Annotated[str, Field(min_length=1)] = GLVE
    """`glve`, for `extractor.backbone`; a timm name; `hf:OWNER/NAME`; a folder of those; a version or an export."""
    tune: Literal["all", "most", "last", "none"] = "all"
    """Train `all` of the backbone's layers, `most` (the last four fifths), the `last` half, or `none`."""
    image_size: Annotated[int, Field(ge=32, le=2048)] | None = None
    """The input size, in pixels a side. Backbones other than `glve` default to their published size, not a preset's."""
    local_scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The input size of the local branch, as a share of the global branch's. A transformer takes one size in both."""
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """The share of ChestX-ray14's training patients that pretraining leaves out, so that they can set thresholds."""
    members: Annotated[int, Field(gt=0, le=20)] = 5
    """The ensemble's size. Each member holds out one fold of the training patients. A single member holds out 20 %."""
    check_backbone: Annotated[str, Field(min_length=1)] = GLVE
    """The frozen CNN of the input check: `glve`, which is `extractor.backbone`, or a published one with batch norm."""
    check_films: Annotated[int, Field(ge=10, le=20_000)] = 1200
    """The maximum number of training images that the input check is fitted to."""


class FindingSettings(Section):
    enabled: bool = False
    """Make GLVE a reader, and prompt the writer with its predicted findings. The variant `guided` turns this on."""
    present_at: Annotated[float, Field(gt=0, le=1)] = 0.75
    """The calibrated probability from which a finding is `present`."""
    possible_at: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The calibrated probability from which a finding is `possible`."""
    rate: Annotated[float, Field(ge=0, le=10)] = 1.0
    """How often the conventional style states a finding, relative to its prevalence."""
    min_kappa: Annotated[float, Field(ge=-1, le=1)] = 0.25
    """`rate` applies only to findings on which Cohen's κ between reader and labels reaches this. 0 is chance."""
    max_miss: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The maximum share of a finding's positives that may be called absent, on studies like the training data."""
    consensus: bool = True
    """In the conventional style, fill the report with the most common normal sentences, in place of the draft's."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.possible_at > self.present_at:
            raise ValueError(f"possible_at ({self.possible_at}) can't be above present_at ({self.present_at})")
        return self


class LoopSettings(Section):
    epochs: PositiveInt = 100
    """The maximum number of epochs."""
    epoch_steps: PositiveInt | None = 6000
    """The maximum number of batches in an epoch. Larger data are dealt out over the epochs before any repeats."""
    patience: PositiveInt = 50
    """Stop after this many epochs without a better validation result."""
    batch_size: PositiveInt = 16
    """Studies or images in a batch."""
    learning_rate: PositiveFloat = 1e-4
    """Adam's learning rate for everything but the extractor."""
    extractor_learning_rate: PositiveFloat = 5e-4
    """Adam's learning rate for the extractor."""
    decay_every: PositiveInt = 50
    """The learning rates decay once in this many epochs."""
    decay: Fraction = 0.1
    """The factor by which the learning rates decay."""
    weight_decay: NonNegativeFloat = 5e-5
    """Adam's weight decay."""
    amsgrad: bool = True
    """Use Adam's AMSGrad form."""
    clip: PositiveFloat = 0.1
    """Gradients are clipped to this absolute value."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of training: `float32`, `bfloat16` or `auto`. Scoring and prediction use float32."""
    flip: bool = True
    """Flip half of the training images horizontally. This swaps left and right, but not in the reports."""

    @property
    def epoch_examples(self) -> int | None:
        return self.epoch_steps and self.epoch_steps * self.batch_size


class PretrainSettings(LoopSettings):
    patience: PositiveInt = 30
    """Stop after this many epochs without a lower validation loss or, for a reader, a higher AUROC."""
    last_stage_only: bool = False
    """Train only the last stage of each CNN. A reader goes by `reader.tune` instead."""
    seed: Seed = 0
    """Pretraining runs once, with this seed, and all training seeds share it."""


class FinetuneSettings(LoopSettings):
    epochs: PositiveInt = 20
    """The number of epochs. The learning rates warm up over the first 5 %, and fall to 0 by the end."""
    epoch_steps: PositiveInt | None = 2000
    """The maximum number of batches in an epoch. Larger data are dealt out over the epochs before any repeats."""
    batch_size: PositiveInt = 32
    """Images in a batch."""
    learning_rate: PositiveFloat = 1e-3
    """Adam's learning rate for the reader's head."""
    extractor_learning_rate: PositiveFloat = 3e-4
    """Adam's learning rate for the backbone. A transformer backbone uses a fifth of it."""
    weight_decay: NonNegativeFloat = 0.0
    """Adam's weight decay."""
    flip: bool = True
    """Flip half of the training images horizontally."""
    chestxray14_share: NonNegativeFloat = 4.0
    """For each image with a report, an epoch takes at most this many with labels alone, from any data set."""
    seed: Seed = 0
    """The seed from which the ensemble members' seeds are drawn. All of a run's writers share one reader."""


class TrainSettings(LoopSettings):
    epoch_steps: PositiveInt | None = 500
    """The maximum number of batches in an epoch. Larger data are dealt out over the epochs before any repeats."""
    freeze_extractor: bool = False
    """Keep GLVE fixed, as a reader always is, and cache its features. Images are then neither cropped nor flipped."""
    standardise_features: bool = False
    """Standardise each channel of the image features, with the training studies' statistics before training."""
    select_by: Literal["bleu_4", "loss"] = "bleu_4"
    """The validation metric that picks the best epoch and, without a reader, the best seed: `bleu_4` or `loss`."""
    warm_up: Fraction = 0.0
    """The share of all steps over which the learning rates rise from 0. With a reader it is at least 0.05."""
    devices: Annotated[int, Field(gt=0, le=64)] = 1
    """The number of GPUs, or CPU processes, that share each batch of pretraining, fine-tuning and training."""


class EvaluateSettings(Section):
    test: bool = True
    """Score the test split. Turn it off for experiments."""
    val_studies: Annotated[int, Field(ge=10)] | None = 20_000
    """The maximum number of each data set's validation studies that a run uses. The test split is scored whole."""
    protocol: Literal["r2gen", "full"] = "r2gen"
    """How text is cleaned for the string metrics: `r2gen` or `full`."""
    metrics: Annotated[tuple[Metric, ...], Field(min_length=1)] = get_args(UsualMetric)
    """Any of `bleu`, `meteor`, `rouge`, `cider`, `clinical`, `diversity`, `chexbert` and `module:function`."""
    chexbert: str | None = None
    """CheXbert's checkpoint, for the metric `chexbert` and for `text.labeller=chexbert`."""
    resamples: Annotated[int, Field(ge=100, le=100_000)] = 1000
    """Bootstrap resamples for each confidence interval."""
    lexicon: str | None = None
    """A file that extends the labeller's lexicon."""
    gallery: Annotated[int, Field(ge=0)] = 12
    """Studies shown on the report page."""


class GateSettings(Section):
    studies: str | None = None
    """An external data set for the gate: a table of studies, or `KIND=SRC`. The default is the reserved studies."""
    reserve: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The share of the validation patients that is reserved for the gate. No epoch or seed is chosen on them."""
    min_studies: PositiveInt = 50
    """The minimum number of studies that the gate needs."""
    min_positives: PositiveInt = 20
    """The minimum number of patients with a finding that the gate needs."""
    max_chance: Annotated[float, Field(gt=0, le=1)] = 0.025
    """The maximum p-value of a permutation test that the reports beat the same reports shuffled among patients."""
    min_clinical_f1: Fraction = 0.2
    """The minimum clinical micro F1."""
    max_false_denials: Fraction = 0.2
    """The maximum share of true findings that the reports may call absent."""
    min_present_precision: Fraction = 0.6
    """The minimum share of the findings called `present` that are true."""
    min_possible_precision: Fraction = 0.2
    """The minimum share of the findings called `possible` that are true."""
    min_writer_share: Fraction = 0.3
    """The minimum share of the findings sections' sentences that are the writer's, in a model that has one."""
    max_commonest_share: Fraction = 0.9
    """The maximum share of studies that may get the same report."""
    min_margin_over_shuffled: float = 0.0
    """The 95 % lower bound of clinical micro F1 minus the shuffled control's must be above this."""
    min_clinical_gain: float = 0.0
    """A lead over the champion in clinical micro F1 counts only from this size on."""
    max_bleu_4_loss: NonNegativeFloat = 0.02
    """The maximum loss of BLEU-4 against the champion."""
    max_clinical_loss: NonNegativeFloat = 0.05
    """The maximum loss of clinical micro F1 against the champion."""
    reason: Annotated[str, Field(max_length=1000)] | None = None
    """Why a threshold is looser than its default. The gate needs it then, and records it with each decision."""

    @property
    def loosened(self) -> dict[str, float]:
        """The thresholds that let more through than their defaults."""
        found = {}
        for name, field in GateSettings.model_fields.items():
            value = getattr(self, name)
            is_lower_floor = name.startswith("min_") and value < field.default
            is_higher_ceiling = name.startswith("max_") and value > field.default
            if is_lower_floor or is_higher_ceiling:
                found[f"gate.{name}"] = value
        return found

    def require_reason(self) -> None:
        if self.loosened and not self.reason:
            raise InputError(
                f"The gate is looser than its default in {', '.join(self.loosened)}. That needs a reason, which is "
                'recorded with the decision: --set gate.reason="...".'
            )


class AdaptSettings(Section):
    reserve: Annotated[float, Field(gt=0, le=0.5)] = 0.3
    """The share of a site's patients that is kept back for the gate. It grows to a half if the gate needs more."""
    check_films: Annotated[int, Field(ge=10, le=20_000)] = 200
    """The maximum number of the site's images that the input check is fitted to."""


class ListenSettings(Section):
    quiet_seconds: PositiveFloat = 60
    """A study is read once no image of it has come for this long, or ten times this long after its first."""
    min_free_mb: Annotated[int, Field(ge=0)] = 500
    """Images are refused while the workspace's disk has less room than this, which is left for the log."""
    remember_days: PositiveFloat = 7
    """How long after a study's last file a late view, a correction or a rejection note can still change its reading."""


class MonitorSettings(Section):
    baseline: Annotated[int, Field(ge=30)] = 300
    """The number of studies in the baseline, when it is first fixed or is reset."""
    window: Annotated[int, Field(ge=20)] = 100
    """The number of studies in a window."""
    silent_days: PositiveFloat = 3
    """It is an alarm if no study has been logged for this long."""


class ValidationSettings(Section):
    expectations: str | None = None
    """A YAML or JSON file of your own Great Expectations, which every manifest must meet too."""


class TrackingSettings(Section):
    experiment: Annotated[str, Field(min_length=1)] = "glve-cedt"
    """The MLflow experiment."""
    upload_patient_data: bool = False
    """Let images and report text reach an MLflow that is not a SQLite file on this machine."""


class StorageSettings(Section):
    uri: Annotated[str, Field(pattern=r"^s3://[^/]+")] | None = None
    """An `s3://` prefix for manifests, checkpoints, step results and the prediction log, which workers then share."""


class ClusterSettings(Section):
    workers: Annotated[int, Field(gt=0, le=256)] | Literal["auto"] = "auto"
    """Train this many members or seeds at once on this machine. `auto` goes by its GPUs, or its cores and memory."""
    scheduler: Annotated[str, Field(pattern=r"^((tcp|tls)://)?[^/\s]+:\d+$")] | None = None
    """The address of a Dask scheduler, whose workers then train the members and the seeds."""
    threads: PositiveInt | None = None
    """PyTorch's threads in each worker. By default, local workers divide the cores between them."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scheduler and self.workers not in (1, "auto"):
            raise ValueError("a scheduler brings its own workers: set one of scheduler and workers")
        return self


class ModelSettings(Section):
    """What a trained model needs in order to be rebuilt and run. It is stored with the weights."""

    extractor: ExtractorSettings = ExtractorSettings()
    transformer: TransformerSettings = TransformerSettings()
    text: TextSettings = TextSettings()
    decode: DecodeSettings = DecodeSettings()
    findings: FindingSettings = FindingSettings()


class Settings(ModelSettings):
    preset: str
    """The size."""
    variant: str
    """The architecture."""
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0, 1, 2, 3, 4)
    """One model is trained for each seed."""
    device: Annotated[str, Field(pattern=DEVICE_NAMES)] = "auto"
    """`cpu`, `mps`, `cuda`, `cuda:N`, or `auto`, which takes CUDA, then Apple's GPU, then the CPU."""
    reader: ReaderSettings = ReaderSettings()
    pretrain: PretrainSettings = PretrainSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    gate: GateSettings = GateSettings()
    adapt: AdaptSettings = AdaptSettings()
    listen: ListenSettings = ListenSettings()
    monitor: MonitorSettings = MonitorSettings()
    validation: ValidationSettings = ValidationSettings()
    tracking: TrackingSettings = TrackingSettings()
    storage: StorageSettings = StorageSettings()
    cluster: ClusterSettings = ClusterSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds must differ from each other")
        if self.train.devices > min(self.pretrain.batch_size, self.finetune.batch_size, self.train.batch_size):
            raise ValueError("train.devices share each batch, so no batch_size can be below their number")
        if self.findings.enabled and not self.train.freeze_extractor:
            raise ValueError("a reader's GLVE is fixed once it is calibrated: leave train.freeze_extractor on")
        if self.extractor.crop == "findings" and not self.findings.enabled:
            raise ValueError("extractor.crop=findings needs a reader, which the variant guided has")
        return self

    @property
    def own_code(self) -> list[str]:
        """The user's functions that these settings name."""
        return list(filter(is_own, (self.extractor.crop, *self.evaluate.metrics)))

    @property
    def model(self) -> ModelSettings:
        return ModelSettings(**{name: getattr(self, name) for name in ModelSettings.model_fields})


PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "seeds": (0, 1),
        "extractor.backbone": "small",
        "extractor.weights": "random",
        "extractor.resize": 68,
        "extractor.image_size": 64,
        "transformer.width": 48,
        "transformer.feed_forward": 96,
        "transformer.heads": 2,
        "transformer.dropout": 0.0,
        "transformer.attention_dropout": 0.0,
        "transformer.feature_dropout": 0.1,
        "text.min_count": 1,
        "pretrain.epochs": 10,
        "pretrain.learning_rate": 5e-3,
        "pretrain.extractor_learning_rate": 5e-3,
        "pretrain.decay_every": 8,
        "pretrain.precision": "float32",
        "pretrain.flip": False,
        "reader.members": 3,
        "reader.check_films": 150,
        "finetune.epochs": 6,
        "finetune.batch_size": 16,
        "finetune.learning_rate": 1e-2,
        "finetune.extractor_learning_rate": 5e-3,
        "finetune.precision": "float32",
        "train.epochs": 12,
        "train.learning_rate": 3e-3,
        "train.decay_every": 9,
        "train.decay": 0.2,
        "train.precision": "float32",
        "train.flip": False,
        "train.select_by": "loss",
        "cluster.workers": 1,  # starting a worker takes longer than training at this size
    },
    "cpu": {
        "seeds": (0, 1, 2),
        "extractor.backbone": "resnet18",
        "extractor.resize": 184,
        "extractor.image_size": 160,
        "transformer.width": 128,
        "transformer.feed_forward": 256,
        "transformer.heads": 4,
        "transformer.attention_dropout": 0.0,
        "transformer.feature_dropout": 0.1,
        "decode.beams": 1,
        "decode.min_tokens": 32,
        "evaluate.val_studies": 1000,
        "pretrain.epochs": 3,
        "pretrain.epoch_steps": 250,
        "finetune.epoch_steps": 260,
        "pretrain.patience": 2,
        "pretrain.learning_rate": 1e-3,
        "pretrain.decay_every": 2,
        "pretrain.last_stage_only": True,
        "pretrain.flip": False,
        "reader.tune": "last",
        "reader.image_size": 256,
        "reader.members": 2,
        "reader.check_films": 600,
        "findings.min_kappa": 0.1,
        "train.epochs": 6,
        "train.epoch_steps": 250,
        "train.patience": 5,
        "train.learning_rate": 2e-3,
        "train.warm_up": 0.1,
        "train.weight_decay": 0.0,
        "train.decay_every": 4,
        "train.decay": 0.2,
        "train.freeze_extractor": True,
        "train.standardise_features": True,
        "train.flip": False,
        "train.select_by": "loss",
    },
    "paper": {},
}


def _architecture(branches: str, pretrained: bool, levels: str) -> dict[str, Any]:
    return {"extractor.branches": branches, "extractor.pretrained": pretrained, "transformer.levels": levels}


PAPER_VARIANTS = {
    "r2gen": _architecture("global", pretrained=False, levels="last"),
    "glve-unpretrained": _architecture("both", pretrained=False, levels="last"),
    "glve": _architecture("both", pretrained=True, levels="last"),
    "cedt": _architecture("global", pretrained=False, levels="all"),
    "glve-cedt": _architecture("both", pretrained=True, levels="all"),
    "gove": _architecture("global", pretrained=True, levels="last"),
    "love": _architecture("local", pretrained=True, levels="last"),
}
PAPER_MODEL = "glve-cedt"
GUIDED = {
    "findings.enabled": True,
    "train.standardise_features": True,
    "train.select_by": "loss",
    "train.warm_up": 0.05,
    "train.decay": 1.0,  # no step decay: with a reader, the learning rates are annealed
}
VARIANTS = PAPER_VARIANTS | {"guided": PAPER_VARIANTS[PAPER_MODEL] | GUIDED}
DEFAULT_VARIANT = "guided"
RELEASABLE = (DEFAULT_VARIANT, PAPER_MODEL)  # the others are ablations

# Where GLVE is a reader, these come on top: first for any preset, and then by preset.
WITH_READER: dict[str, Any] = {
    "extractor.crop": "findings",
    "extractor.min_crop": 0.6,
    "transformer.max_grid": 7,
    "pretrain.decay": 1.0,
    "pretrain.weight_decay": 0.0,
    "train.freeze_extractor": True,
}
EFFICIENTNET = "efficientnet_b0.ra_in1k"
READERS: dict[str, dict[str, Any]] = {
    "tiny": {"reader.held_out": 0.5, "pretrain.epochs": 8},
    "cpu": {
        "transformer.max_grid": 4,
        "reader.backbone": EFFICIENTNET,
        "reader.check_backbone": "mobilenetv3_large_100.ra_in1k",
        "reader.local_scale": 0.7,
        "pretrain.extractor_learning_rate": 3e-4,
        "pretrain.flip": True,
        "finetune.epochs": 5,
        "finetune.batch_size": 16,
        "finetune.chestxray14_share": 1.0,
        "train.epochs": 4,
    },
    "paper": {
        "pretrain.epochs": 10,
        "pretrain.patience": 4,
        "pretrain.batch_size": 32,
        "pretrain.learning_rate": 1e-3,
        "pretrain.extractor_learning_rate": 3e-4,
    },
}
# What suits the `cpu` preset's own backbone, which is quick and learns well at a high rate, but no other.
WITH_EFFICIENTNET = {
    "reader.tune": "most",
    "pretrain.epochs": 6,
    "pretrain.patience": 3,
    "finetune.epochs": 10,
    "pretrain.extractor_learning_rate": 7e-4,
    "finetune.extractor_learning_rate": 7e-4,
}


def reader_defaults(preset: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A preset's published backbones, and the settings that suit them, give way to what the user names."""
    defaults = WITH_READER | READERS[preset]
    if "extractor.backbone" in changes or "extractor.weights" in changes:
        defaults |= {"reader.backbone": GLVE, "reader.check_backbone": GLVE}
    backbone = changes.get("reader.backbone", defaults.get("reader.backbone", GLVE))
    if backbone == GLVE:
        return defaults
    defaults |= {"reader.image_size": None}  # a preset's size is for the paper's CNNs alone
    return defaults | WITH_EFFICIENTNET if (preset, backbone) == ("cpu", EFFICIENTNET) else defaults
