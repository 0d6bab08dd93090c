"""What MLflow records of a model: a version's origin, scores and decisions as tags, and its run's settings."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from glve_cedt.components.data.data_source import DataSource, sources_of
from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import PARENT, Run, Tracker
from glve_cedt.infra.settings import DEFAULT_VARIANT

FORMAT_VERSION = 2  # 1 has a tag for each score
RECORD_VERSION = 1  # of a decision, and of an audit
DECISION, AUDIT, GROUNDED_PREFIX = "decision_", "audit_", "grounded_"
BACKBONE_TAG, FINDINGS_TAG, SCORES_PREFIX = "reader_backbone", "reader_findings", "reader_scores_"
ADAPTED, IMPORTED = "adapted", "imported"
IMPORTED_CARD_TAG, PAPER_TAG, SUCCESSOR_TAG = "imported_card", "beside_the_paper", "successor"
ACCOUNT_TAG = "account"  # the opening of the account of its run, in Markdown
DIGITS = 6  # more than are shown, so that a card rounds a score as a page does
TAGGED_SCORES = ("bleu_4", "clinical_micro_f1")  # they have tags of their own, and the others share one
SHOWN_SCORES = (
    "bleu_4",
    "meteor",
    "rouge_l",
    "clinical_micro_f1",
    "clinical_macro_f1",
    "false_denial_rate",
    "decided_share",
    "present_precision",
    "possible_precision",
    "stated_recall",
    "writer_share",
    "distinct_reports",
)
STEPS_FILE = "steps.json"  # among a flow's files: the names of the steps that it used
CODE_FILE = "code.json"  # likewise: the fingerprint of each source file, and the libraries' versions
READER_SCORES = ("auroc_mean", "macro_f1", "miss_rate", "stated_recall", "present_precision", "possible_precision")
# These bear on no model's answers, or are shown apart.
INCIDENTAL = (
    "seed",
    "train.devices",
    "cluster.",
    "tracking.",
    "storage.",
    "gate.",
    "evaluate.",
    "adapt.",
    "monitor.",
    "listen.",
    "validation.",
)


@dataclass(frozen=True)
class Lineage:
    variant: str
    preset: str
    seed: str
    data: str  # real or synthetic
    dataset: str
    source: str
    split_file: str
    fingerprint: str
    manifest: str
    studies: str  # how many in each split
    extractor: str  # the version of the pretrained extractor, if any
    code: str
    section: str = ""
    sources: str = ""  # JSON: every data set, with its options
    label_manifests: str = ""  # JSON: the addresses of those that taught only the reader
    reader: str = ""  # the version of the calibrated reader that it holds, if any
    parent: str = ""  # the model that it was adapted from, or whose reader it started from
    origin: str = ""  # ADAPTED or IMPORTED, for a version that no run has trained
    # Only versions that were registered without a record of seen patients have these, from which it is rebuilt.
    gate_reserve: str = ""  # the share of the validation patients that nothing in it was chosen on
    patient_key_check: str = ""  # of the key that hashed its DICOM patients

    @classmethod
    def with_only(cls, **known: str) -> "Lineage":
        return cls(**dict.fromkeys(cls.__annotations__, "") | known)

    @property
    def has_reader(self) -> bool:
        return bool(self.reader) or self.variant == "reader" or (bool(self.origin) and self.variant == DEFAULT_VARIANT)

    @classmethod
    def of(cls, version: Version) -> "Lineage":
        if int(version.tags.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise InputError(f"{version} was registered by a later release of glve-cedt. Upgrade it.")
        tags = {name: version.tags.get(name, "") for name in cls.__annotations__}
        # The first release knew one section and one data set, and recorded neither as later ones do.
        tags["section"] = tags["section"] or "findings"
        if not tags["sources"] and tags["origin"] != IMPORTED:
            only = DataSource(tags["dataset"], tags["source"], tags["split_file"] or None)
            tags["sources"] = json.dumps([asdict(only)])
        return cls(**tags)

    def data_sources(self) -> list[DataSource]:
        sources = json.loads(self.sources or "[]")  # an imported version has none
        return [DataSource(**stored | {"columns": tuple(stored["columns"])}) for stored in sources]

    def report_sources(self) -> list[DataSource]:
        return sources_of(self.dataset, self.data_sources())

    def tags(self) -> dict[str, object]:
        return {"format_version": FORMAT_VERSION, **{name: value for name, value in asdict(self).items() if value}}


def score_tags(
    split: str, metrics: Mapping[str, float], intervals: Mapping[str, Interval], studies: int
) -> dict[str, object]:
    """`split` is `val` or `test` for the conventional style, and has GROUNDED_PREFIX before it for the other."""
    shown = {name: round(metrics[name], DIGITS) for name in SHOWN_SCORES if name in metrics}
    bounds = {
        name: {"low": round(interval.low, DIGITS), "high": round(interval.high, DIGITS)}
        for name, interval in intervals.items()
        if name in (*SHOWN_SCORES, "mean_auroc")
    }
    tagged: dict[str, object] = {f"{split}_{name}": shown[name] for name in TAGGED_SCORES if name in shown}
    others = {name: value for name, value in shown.items() if name not in TAGGED_SCORES}
    return tagged | {f"{split}_scores": json.dumps({"studies": studies, "metrics": others, "intervals": bounds})}


class TaggedScores(NamedTuple):
    """What `score_tags` has stored of one split."""

    metrics: dict[str, float]
    intervals: dict[str, dict[str, float]]  # each score's `low` and `high`. Versions of the first releases have none.
    studies: int | None

    @classmethod
    def of(cls, version: Version, split: str) -> "TaggedScores":
        tags = version.tags
        if f"{split}_scores" in tags:
            shared = json.loads(tags[f"{split}_scores"])
        else:  # format 1, or a split that was not scored
            studies = int(tags.get(f"{split}_studies", 0)) or None
            shared = {"studies": studies, "metrics": {}, "intervals": json.loads(tags.get(f"{split}_intervals", "{}"))}
        values = {name: shared["metrics"].get(name, tags.get(f"{split}_{name}")) for name in SHOWN_SCORES}
        metrics = {name: float(value) for name, value in values.items() if value is not None}
        return cls(metrics, shared["intervals"], shared["studies"])

    def estimate(self, name: str) -> tuple[float | None, Interval | None]:
        return self.metrics.get(name), Interval(**self.intervals[name]) if name in self.intervals else None


def decisions(version: Version) -> list[dict[str, Any]]:
    """Oldest first."""
    return [json.loads(version.tags[key]) for key in sorted(version.tags) if key.startswith(DECISION)]


def is_refused(version: Version) -> bool:
    """Whether the newest decision on it is a refusal."""
    history = decisions(version)
    return bool(history) and history[-1]["outcome"] == "refused"


def audits(version: Version) -> list[dict[str, Any]]:
    """Oldest first. An audit that was repeated appears once, with its last result."""
    found = (json.loads(value) for key, value in version.tags.items() if key.startswith(AUDIT))
    return sorted(found, key=lambda audit: audit["at"])


def predictions_tag(split: str, style: str) -> str:
    """The tag with the address of a run's predictions."""
    return f"{split}_{style}_predictions"


def reader_scores(tracker: Tracker, run_id: str) -> dict[str, dict[str, float]]:
    """By split, on the first data set, from the reader's own run."""
    run = tracker.get(run_id)
    metrics = run.metrics if run else {}
    return {
        split: {name: metrics[f"{split}_{name}"] for name in READER_SCORES if f"{split}_{name}" in metrics}
        for split in ("val", "test")
    }


def is_incidental(key: str) -> bool:
    return key.startswith(INCIDENTAL) and key != "gate.reserve"


def run_settings(tracker: Tracker, run_id: str) -> dict[str, str]:
    """A run's parameters, over those of its parents. Empty for a run that was deleted."""
    run = tracker.get(run_id)
    if not run:
        return {}
    inherited = run_settings(tracker, run.tags[PARENT]) if PARENT in run.tags else {}
    return inherited | {key: value for key, value in run.params.items() if not is_incidental(key)}


def flow_of(run: Run) -> Run:
    """The run at the top of its parents."""
    parent = run.tracker.get(run.tags[PARENT]) if PARENT in run.tags else None
    return flow_of(parent) if parent else run


def differing(settings: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """Each run's settings, with only the keys whose values differ between the runs."""
    keys = sorted({key for run in settings for key in run})
    varying = [key for key in keys if len({run[key] for run in settings if key in run}) > 1]
    return [{key: run[key] for key in varying if key in run} for run in settings]
