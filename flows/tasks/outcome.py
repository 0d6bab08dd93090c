"""What a training flow returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.evaluation.reports.summary import Summary
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.writer.training import TrainingResult
from glve_cedt.flows.tasks.reader_outcome import ReaderOutcome
from glve_cedt.flows.tasks.writer import Model
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run


@dataclass(frozen=True)
class SeedOutcome:
    seed: int
    run: Run
    model: Model
    version: Version
    training: TrainingResult
    reports: dict[str, dict[str, str]]  # by split and study
    evaluations: dict[str, Evaluation]  # by split

    def to_json(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "run_id": self.run.id,
            "model_version": self.version.number,
            "best_epoch": self.training.best_epoch,
            "val_loss": self.training.best["val_loss"],
            "val_loss_shuffled": self.training.val_loss_shuffled,
            "test": {},
            **{split: evaluation.metrics for split, evaluation in self.evaluations.items()},
        }


@dataclass(frozen=True)
class Example:
    id: str
    reference: str
    generated: str


@dataclass(frozen=True)
class Outcome:
    run_id: str
    run_link: str | None  # where MLflow's UI is known to run
    synthetic: bool
    published_split: bool
    seeds: list[SeedOutcome]
    best: SeedOutcome
    summaries: dict[str, Summary]  # by split
    pretraining: dict[str, float]
    page: Path
    examples: list[Example]
    reader: ReaderOutcome | None = None
    grounded: Summary | None = None  # of the split that `summary` is of
    decision: Decision | None = None

    @property
    def summary(self) -> Summary:
        return self.summaries.get("test") or self.summaries["val"]

    def to_json(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "model": self.best.version.name,
            "model_version": self.best.version.number,
            "synthetic": self.synthetic,
            "published_split": self.published_split,
            "best_seed": self.best.seed,
            "seeds": [seed.to_json() | {"outlier": seed.seed in self.summary.outliers} for seed in self.seeds],
            "test": {},
            **{split: summary.to_json() for split, summary in self.summaries.items()},
            "grounded": self.grounded.to_json() if self.grounded else {},
            "reader": self.reader.to_json() if self.reader else None,
            "baselines": self.summary.baselines,
            "verdict": self.summary.verdict,
            "pretraining": self.pretraining,
            "page": str(self.page),
            "decision": self.decision.to_json() if self.decision else None,
        }


@dataclass(frozen=True)
class ReaderAlone:
    """Of a run on labels, with no reports."""

    run_id: str
    run_link: str | None
    synthetic: bool
    reader: ReaderOutcome
    decision: None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "model": self.reader.version.name,
            "model_version": self.reader.version.number,
            "synthetic": self.synthetic,
            "reader": self.reader.to_json(),
        }
