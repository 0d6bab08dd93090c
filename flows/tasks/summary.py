"""A run's summary over its seeds, its candidate, and its report page."""

import logging
from collections.abc import Sequence

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.evaluation.reports import summary
from glve_cedt.components.release.card import as_plain_text
from glve_cedt.components.reporting.page import records
from glve_cedt.components.training.loop import validation_rank
from glve_cedt.components.writer.pretraining_scores import COVERED_SHARE
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.outcome import Example, Outcome, ReaderAlone, SeedOutcome
from glve_cedt.flows.tasks.page import gallery_studies, origin, publish_page
from glve_cedt.flows.tasks.pretraining import Extractor
from glve_cedt.flows.tasks.reader_outcome import ReaderOutcome
from glve_cedt.flows.tasks.scoring import baseline_metrics
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.servers.local import runs_link
from glve_cedt.infra.steps.context import History

log = logging.getLogger(__name__)


@task(cache_policy=NO_CACHE)
def summarise(
    session: Session,
    run: Run,
    data: Data,
    extractor: Extractor | None,
    reader: ReaderOutcome | None,
    seeds: list[SeedOutcome],
) -> Outcome:
    settings, shown = session.settings, session.splits[-1]
    best = max(seeds, key=lambda seed: validation_rank(seed.training.best, settings.train.select_by))
    losses = {seed.seed: seed.training.best["val_loss"] for seed in seeds}
    outliers = summary.outliers(losses)
    for warning in outliers.values():
        log.warning(warning)
    for seed in seeds:
        seed.run.tag(outlier=seed.seed in outliers)
    summaries = {
        split: summary.summarise({seed.seed: seed.evaluations[split] for seed in seeds}, best.seed, losses)
        for split in session.splits
    }
    grounded = {
        split: summary.summarise(dict.fromkeys(losses, evaluation), best.seed)
        for split, evaluation in (reader.grounded.items() if reader else ())
    }
    for split, scores in (summaries | {f"{split}_grounded": one for split, one in grounded.items()}).items():
        metrics = baseline_metrics(scores.baselines)
        for name, spread in scores.metrics.items():
            metrics |= {name: spread.mean, f"{name}_best": spread.best}
            metrics |= {} if spread.std is None else {f"{name}_std": spread.std}
        run.log_metrics({f"{split}_{name}": value for name, value in metrics.items()})
    reports = {f"{split}_reports": best.run.tags[f"{split}_reports"] for split in summaries}
    run.tag(best_seed=best.seed, model_version=best.version, verdict=summaries[shown].verdict, **reports)
    changes = as_plain_text(", ".join(session.changed_settings)) or "none"
    run.describe(
        f"On the {shown} split: {summaries[shown].verdict}\n\nThe best seed's model is {best.version}. "
        f"Changes to the {settings.preset} preset: {changes}."
    )

    page = records.RunPage(
        origin=origin(run, best.version),
        title=f"{settings.variant} on {data.reports.dataset}",
        variant=settings.variant,
        preset=settings.preset,
        synthetic=data.synthetic,
        split=shown,
        published_split=data.reports.published_split,
        best_seed=best.seed,
        seeds={seed.seed: _seed_result(seed, shown) for seed in seeds},
        summary=summaries[shown],
        pretraining=_pretraining(extractor) if extractor else None,
        reader=_reader(reader, shown) if reader else None,
    )
    chosen = gallery_studies(session, data.studies(), best.reports[shown])
    page_file = publish_page(
        session, run, page, best.model.stored, chosen, best.reports[shown], reader.reports[shown] if reader else {}
    )
    session.registry.set_alias(best.version.name, "candidate", best.version.number)
    log.info("%s, from seed %d, is the candidate.", best.version, best.seed)
    return Outcome(
        run_id=run.id,
        run_link=runs_link(session.workspace, run.experiment_id, run.id),
        synthetic=data.synthetic,
        published_split=data.reports.published_split,
        seeds=seeds,
        best=best,
        summaries=summaries,
        pretraining=extractor.scores.metrics() if extractor and extractor.scores else {},
        page=page_file,
        examples=[Example(study.id, study.report, best.reports[shown][study.id]) for study in chosen],
        reader=reader,
        grounded=grounded.get(shown),
    )


def summarise_reader(session: Session, run: Run, data: Data, reader: ReaderOutcome | None) -> ReaderAlone:
    assert reader  # labels that teach nothing have been refused
    run.tag(model_version=reader.version)
    run.describe(f"With labels and no reports, it trained only the reader {reader.version}.")
    return ReaderAlone(run.id, runs_link(session.workspace, run.experiment_id, run.id), data.synthetic, reader)


def _reader(reader: ReaderOutcome, split: str) -> records.ReaderResult:
    return records.ReaderResult(str(reader.version), reader.description, reader.scores[split], reader.grounded[split])


def _seed_result(seed: SeedOutcome, split: str) -> records.SeedResult:
    training = seed.training
    return records.SeedResult(
        evaluation=seed.evaluations[split],
        validation=seed.evaluations["val"].metrics,
        curves=_curves(training.history),
        val_loss=training.best["val_loss"],
        val_loss_shuffled=training.val_loss_shuffled,
        level_weights=training.level_weights,
    )


def _pretraining(extractor: Extractor) -> records.Pretraining | None:
    if not extractor.history or not (scores := extractor.scores):
        return None
    coverage = None
    if scores.crop_coverage is not None and scores.centre_coverage is not None:
        rule = f"A box counts as covered when at least {COVERED_SHARE:.0%} of its area is inside the crop."
        coverage = records.BoxCoverage(scores.boxes, scores.crop_coverage, scores.centre_coverage, rule)
    auroc = {label: records.LabelAuroc(value, scores.positives[label]) for label, value in scores.auroc.items()}
    return records.Pretraining(auroc, _curves(extractor.history), coverage)


def _curves(history: History) -> dict[str, Sequence[float]]:
    return {name: [epoch[name] for epoch in history] for name in history[0] if not name.endswith("seconds")}
