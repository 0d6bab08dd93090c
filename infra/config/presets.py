"""A preset is a size and a variant is an architecture. Each is a set of changes to the default settings."""

from typing import Any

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
