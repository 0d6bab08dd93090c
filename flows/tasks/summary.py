"""A run's summary over its seeds, and its report page."""

import logging
from collections.abc import Sequence

from prefect import task

from glve_cedt.components.evaluation.reports import summary
from glve_cedt.components.release.card import as_plain_text
from glve_cedt.components.reporting.page import records
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.outcome import Outcome, WriterSummary
from glve_cedt.flows.tasks.page import gallery_studies, origin, publish_page
from glve_cedt.flows.tasks.release import Fitted, Versions
from glve_cedt.flows.tasks.scoring import ScoredReader, baseline_metrics
from glve_cedt.flows.tasks.writer import ScoredSeed
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.servers.local import runs_link
from glve_cedt.infra.steps.context import History

log = logging.getLogger(__name__)


@task(persist_result=False)
def summarise(session: Session, run: Run, data: Data, fitted: Fitted, versions: Versions) -> Outcome:
    run.tag(model_version=versions.candidate)
    writers = _summarise_writers(session, run, data, fitted, versions) if fitted.seeds else None
    if not writers:
        run.describe(f"With labels and no reports, it trained only a reader: {versions.candidate}.")
    link = runs_link(session.workspace, run.experiment_id, run.id)
    return Outcome(run.id, link, data.synthetic, fitted, versions, writers)


def _summarise_writers(session: Session, run: Run, data: Data, fitted: Fitted, versions: Versions) -> WriterSummary:
    settings, shown = session.settings, session.splits[-1]
    extractor, reader = fitted.extractor, fitted.reader
    best = fitted.best_seed
    losses = {seed.seed: seed.training.best["val_loss"] for seed in fitted.seeds}
    outliers = summary.outliers(losses)
    for warning in outliers.values():
        log.warning(warning)
    for seed in fitted.seeds:
        seed.run.tag(outlier=seed.seed in outliers)
    by_split, grounded = {}, {}
    for split in session.splits:
        evaluations = {seed.seed: seed.evaluations[split] for seed in fitted.seeds}
        by_split[split] = summary.summarise(evaluations, best.seed, losses)
        _log_summary(run, by_split[split], split)
        run.tag(**{f"{split}_reports": best.run.tags[f"{split}_reports"]})
        if reader:
            grounded[split] = summary.summarise({seed.seed: seed.grounded[split] for seed in fitted.seeds}, best.seed)
            _log_summary(run, grounded[split], f"{split}_grounded")
    run.tag(best_seed=best.seed, verdict=by_split[shown].verdict)
    changes = as_plain_text(", ".join(session.changed_settings)) or "none"
    run.describe(
        f"On the {shown} split: {by_split[shown].verdict}\n\nThe best seed's model is {versions.candidate}. "
        f"Changes to the {settings.preset} preset: {changes}."
    )

    page = records.RunPage(
        origin=origin(run, versions.candidate),
        title=f"{settings.variant} on {data.reports.dataset}",
        variant=settings.variant,
        preset=settings.preset,
        synthetic=data.synthetic,
        published_split=data.reports.published_split,
        seeds={seed.seed: _seed_result(seed, shown) for seed in fitted.seeds},
        summary=by_split[shown],
        pretraining=extractor.scores if extractor else None,
        pretraining_curves=_curves(extractor.history) if extractor and extractor.history else {},
        reader=_reader_result(reader, best, str(versions.reader), shown) if reader else None,
    )
    reports = best.reports[shown]
    chosen = gallery_studies(session, data.studies(), reports)
    page_file = publish_page(session, run, page, best.model, chosen, reports, best.grounded_reports.get(shown, {}))
    served = best.grounded_reports.get(shown, reports)
    examples = [(study, served[study.id]) for study in chosen]
    return WriterSummary(best, data.reports.published_split, by_split, grounded.get(shown), page_file, examples)


def _log_summary(run: Run, scores: summary.Summary, prefix: str) -> None:
    metrics = baseline_metrics(scores.baselines)
    for name, spread in scores.metrics.items():
        metrics |= {name: spread.mean, f"{name}_best": spread.best}
        if spread.std is not None:
            metrics[f"{name}_std"] = spread.std
    run.log_metrics({f"{prefix}_{name}": value for name, value in metrics.items()})


def _reader_result(reader: ScoredReader, best: ScoredSeed, version: str, split: str) -> records.ReaderResult:
    return records.ReaderResult(version, reader.calibrated.description, reader.scores[split], best.grounded[split])


def _seed_result(seed: ScoredSeed, split: str) -> records.SeedResult:
    training = seed.training
    return records.SeedResult(
        evaluation=seed.evaluations[split],
        validation=seed.evaluations["val"].metrics,
        curves=_curves(training.history),
        val_loss=training.best["val_loss"],
        val_loss_shuffled=training.val_loss_shuffled,
        level_weights=training.level_weights,
    )


def _curves(history: History) -> dict[str, Sequence[float]]:
    return {name: [epoch[name] for epoch in history] for name in history[0] if not name.endswith("seconds")}
