"""What a training flow returns: a summary over its seeds, and its report page."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from glve_cedt.components.evaluation import summary
from glve_cedt.components.evaluation.finding_scores import Tally
from glve_cedt.components.evaluation.summary import Summary
from glve_cedt.components.evaluation.titles import number
from glve_cedt.components.inference.prediction import CONVENTIONAL, GROUNDED
from glve_cedt.components.release.card import account_tag, annotate
from glve_cedt.components.release.lineage import predictions_tag
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.reporting.account import Account, markdown_table
from glve_cedt.components.reporting.grading import MEASURES
from glve_cedt.components.reporting.page_content import Heading, RunPage, SeedResult
from glve_cedt.components.reporting.paper import BesideThePaper
from glve_cedt.components.reporting.run_account import ReaderResult, run_account
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.supervision import task
from glve_cedt.flows.tasks.page import Example, examples, publish_page
from glve_cedt.flows.tasks.release import Fitted, Versions
from glve_cedt.flows.tasks.scoring import baseline_metrics, tally
from glve_cedt.flows.tasks.writer import ScoredSeed
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.servers import mlflow_link, runs_page
from glve_cedt.infra.steps.folder import History

IN_BOTH_STYLES = ("false_denial_rate", "clinical_micro_f1", "bleu_4")

log = logging.getLogger(__name__)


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


@task(name="summarise the run")
def summarise(session: Session, run: Run, data: Data, fitted: Fitted, versions: Versions) -> Outcome:
    if fitted.seeds:
        split, style = session.splits[-1], fitted.best_seed.style
        counts = tally(session, data.studies(split), fitted.best_seed.predictions[split][style])
        writers = _summarise_writers(session, run, data, fitted)
    else:
        assert fitted.reader
        split, style, writers = list(fitted.reader.tallies)[-1], GROUNDED, None
        counts = fitted.reader.tallies[split]
    reader = None
    if fitted.reader:
        reader = ReaderResult(str(versions.reader), fitted.reader.calibrated.description, fitted.reader.scores[split])
    if writers:
        account = run_account(counts, split, style, writers.by_style, reader, writers.paper)
        writers = _with_page(session, run, data, fitted, versions, writers, account)
        verdict = f"{account.summary} {writers.served.verdict}"
    else:
        account = run_account(counts, split, style, {}, reader)
        verdict = account.summary
    run.tag(model_version=versions.best, verdict=verdict)
    annotate(session.registry, versions.best, account_tag(account))
    shares = {name: getattr(counts, name) for name in MEASURES}
    run.log_metrics({f"as served/{split}_{name}": share.value for name, share in shares.items() if share.whole})
    link = mlflow_link(session.workspace, runs_page(run.experiment_id, run.id))
    return Outcome(run.id, link, data.synthetic, fitted, versions, writers, style, split, counts, account)


def _summarise_writers(session: Session, run: Run, data: Data, fitted: Fitted) -> WriterSummary:
    settings, shown = session.settings, session.splits[-1]
    reader, best = fitted.reader, fitted.best_seed
    losses = {seed.seed: seed.training.best["val_loss"] for seed in fitted.seeds}
    outliers = summary.outliers(losses)
    for warning in outliers.values():
        log.warning(warning)
    for seed in fitted.seeds:
        seed.run.tag(outlier=seed.seed in outliers)
    by_split, grounded = {}, {}
    for split in session.splits:
        evaluations = {seed.seed: seed.evaluations[split] for seed in fitted.seeds}
        by_split[split] = summary.summarise(evaluations, best.seed, losses, shares_reader=bool(reader))
        run.log_metrics({f"{split}_{name}": value for name, value in _all_metrics(by_split[split]).items()})
        tags = [predictions_tag(split, style) for style in best.predictions[split]]
        run.tag(**{tag: best.run.tags[tag] for tag in tags})
        if reader:
            evaluations = {seed.seed: seed.grounded[split] for seed in fitted.seeds}
            grounded[split] = summary.summarise(evaluations, best.seed, losses, shares_reader=bool(reader))
            _log_grounded(run, grounded[split], split)
    run.tag(best_seed=best.seed)
    for seed in fitted.seeds:
        _log_curves(run, seed)
    paper = BesideThePaper.of(settings.variant, settings.text.section, data.reports, by_split[shown].best)
    paper = paper.with_mean(by_split[shown]) if paper else None
    return WriterSummary(best, data.reports.published_split, by_split, grounded.get(shown), paper)


def _with_page(
    session: Session, run: Run, data: Data, fitted: Fitted, versions: Versions, writers: WriterSummary, account: Account
) -> WriterSummary:
    settings, split, best, extractor = session.settings, session.splits[-1], writers.best, fitted.extractor
    title = f"{settings.variant} at {settings.preset} size, on {data.reports.dataset}"
    warnings = [] if data.synthetic or writers.paper else ["Not comparable with published scores"]
    page = RunPage(
        heading=Heading(title, str(versions.best), run.id, data.synthetic, warnings),
        account=account,
        seeds={seed.seed: _seed_result(seed) for seed in fitted.seeds},
        best_seed=best.seed,
        pretraining=extractor.scores if extractor else None,
        pretraining_curves=_curves(extractor.history) if extractor and extractor.history else {},
    )
    chosen = examples(session, data.studies(split), best.predictions[split][best.style])
    return replace(writers, page=publish_page(session, run, page, best.model, chosen), examples=chosen)


def _all_metrics(scores: summary.Summary) -> dict[str, float]:
    metrics = baseline_metrics(scores.baselines)
    for name, spread in scores.metrics.items():
        metrics |= {name: spread.mean, f"{name}_best": spread.best}
        if spread.std is not None:
            metrics[f"{name}_std"] = spread.std
    return metrics


def _log_grounded(run: Run, scores: summary.Summary, split: str) -> None:
    """The means are metrics. Their spread and baselines would be 150 more charts, so they are a table."""
    run.log_metrics({f"{split}_grounded_{name}": spread.mean for name, spread in scores.metrics.items()})
    rows = [
        [name, spread.mean, spread.std, spread.best, *(blind.get(name) for blind in scores.baselines.values())]
        for name, spread in scores.metrics.items()
    ]
    run.log_table(f"scores-{split}-grounded.json", ["score", "mean", "std", "best", *scores.baselines], rows)


def _log_curves(run: Run, seed: ScoredSeed) -> None:
    curves = _curves(seed.training.history)
    for name, values in curves.items():
        run.log_series(
            f"curves/{name}", {epoch: {f"seed_{seed.seed}": value} for epoch, value in enumerate(values, start=1)}
        )


def _seed_result(seed: ScoredSeed) -> SeedResult:
    training = seed.training
    return SeedResult(
        validation=seed.served["val"].metrics,
        curves=_curves(training.history),
        val_loss=training.best["val_loss"],
        val_loss_shuffled=training.val_loss_shuffled,
        level_weights=training.level_weights,
    )


def _curves(history: History) -> dict[str, Sequence[float]]:
    return {name: [epoch[name] for epoch in history] for name in history[0] if not name.endswith("seconds")}
