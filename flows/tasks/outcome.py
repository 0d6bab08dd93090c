"""What a training flow returns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from glve_cedt.components.evaluation.findings.tally import Tally
from glve_cedt.components.evaluation.metrics.titles import number
from glve_cedt.components.evaluation.reports.summary import Summary
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.reporting.account import Account
from glve_cedt.components.reporting.markdown import markdown_table
from glve_cedt.components.reporting.published import BesideThePaper
from glve_cedt.flows.tasks.page import Example
from glve_cedt.flows.tasks.release import Fitted, Versions
from glve_cedt.flows.tasks.writer import ScoredSeed

IN_BOTH_STYLES = ("false_denial_rate", "clinical_micro_f1", "bleu_4")


@dataclass(frozen=True)
class WriterSummary:
    best: ScoredSeed
    published_split: bool
    by_split: dict[str, Summary]
    grounded: Summary | None  # of the split that is `shown`
    paper: BesideThePaper | None
    page: Path | None = None
    examples: Sequence[Example] = ()  # with the best seed's reports, in the style that it serves

    @property
    def shown(self) -> Summary:
        """In the conventional style."""
        return self.by_split.get("test") or self.by_split["val"]

    @property
    def served(self) -> Summary:
        return self.grounded or self.shown

    @property
    def by_style(self) -> dict[str, Summary]:
        """The served style first."""
        return ({GROUNDED: self.grounded} if self.grounded else {}) | {CONVENTIONAL: self.shown}


@dataclass(frozen=True)
class Outcome:
    run_id: str
    run_link: str | None  # where MLflow's UI is known to run
    synthetic: bool
    fitted: Fitted
    versions: Versions
    writers: WriterSummary | None  # None for a run on labels alone
    style: str  # that the model serves
    split: str  # that the tally and the account are of
    tally: Tally
    account: Account
    decision: Decision | None = None

    @property
    def legend(self) -> str:
        """Markdown that says which style each of the run's metrics is of."""
        writers, split = self.writers, self.split
        served = f"The page's figures, of the {self.style} style and all findings, are the charts `as served`."
        if not (writers and writers.grounded):
            return served
        both = writers.grounded.metrics, writers.shown.metrics
        rows = [
            [name, *(number(name, scores[name].mean) for scores in both)]
            for name in IN_BOTH_STYLES
            if all(name in scores for scores in both)
        ]
        header = ["NAME", f"{split}_grounded_NAME", f"{split}_NAME"]
        return (
            f"**A report score with `grounded` in its name is of the style that is served. One without it is of the "
            f"conventional style, which is not.** {served}\n\n{markdown_table(header, rows)}"
        )

    def to_json(self) -> dict[str, Any]:
        document = {
            "run_id": self.run_id,
            "model": self.versions.best.name,
            "model_version": self.versions.best.number,
            "candidate": self.versions.is_candidate,
            "style": self.style,
            "tally": asdict(self.tally),
            "synthetic": self.synthetic,
            "reader": self._reader_json(),
            "decision": self.decision.to_json() if self.decision else None,
        }
        return document | self._writers_json(self.writers) if self.writers else document

    def _reader_json(self) -> dict[str, Any] | None:
        reader, version = self.fitted.reader, self.versions.reader
        if not (reader and version):
            return None
        document = {"model": version.name, "model_version": version.number, "run_id": version.run_id, "test": {}}
        for split, by_dataset in reader.scores.items():
            document[split] = {dataset: asdict(scores) for dataset, scores in by_dataset.items()}
        return document

    def _writers_json(self, writers: WriterSummary) -> dict[str, Any]:
        extractor = self.fitted.extractor
        return {
            "published_split": writers.published_split,
            "published": writers.paper.scores if writers.paper else None,
            "best_seed": writers.best.seed,
            "seeds": [self._seed_json(seed, seed.seed in writers.shown.outliers) for seed in self.fitted.seeds],
            "test": {},
            **{split: summary.to_json() for split, summary in writers.by_split.items()},
            "grounded": writers.grounded.to_json() if writers.grounded else {},
            "baselines": writers.shown.baselines,
            "verdict": writers.served.verdict,
            "pretraining": extractor.scores.metrics() if extractor and extractor.scores else {},
            "page": str(writers.page),
        }

    def _seed_json(self, seed: ScoredSeed, is_outlier: bool) -> dict[str, Any]:
        return {
            "seed": seed.seed,
            "run_id": seed.run.id,
            "model_version": self.versions.seeds[seed.seed].number,
            "best_epoch": seed.training.best_epoch,
            "val_loss": seed.training.best["val_loss"],
            "val_loss_shuffled": seed.training.val_loss_shuffled,
            "test": {},
            **{split: evaluation.metrics for split, evaluation in seed.evaluations.items()},
            "outlier": is_outlier,
        }
