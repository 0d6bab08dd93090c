"""`reproduce`: the paper's seven variants across seeds, its three tables, and a verdict on each of its claims."""

import logging
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from glve_cedt.components.evaluation.comparison import ClaimVerdict, judge_claims
from glve_cedt.components.evaluation.scorer import Method, Scorer
from glve_cedt.components.inference.prediction import CONVENTIONAL, reports_by_id
from glve_cedt.components.reporting.paper import claims_markdown, write_tables
from glve_cedt.components.text.wording import counted
from glve_cedt.flows.costing.estimate import estimate
from glve_cedt.flows.runtime.plan import plan_reproduction
from glve_cedt.flows.runtime.request import VARIANTS, Request
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.status import duration
from glve_cedt.flows.runtime.supervision import pipeline_flow, task
from glve_cedt.flows.runtime.workers import dask_workers
from glve_cedt.flows.tasks.data import for_training, given_or_demo, ingest_sources, validate
from glve_cedt.flows.tasks.page import announce
from glve_cedt.flows.tasks.pretraining import Extractor, image_sides, pretrain
from glve_cedt.flows.tasks.release import Fitted, register, register_extractor
from glve_cedt.flows.tasks.summary import Outcome, summarise
from glve_cedt.flows.tasks.writer import score_seed, write_seeds
from glve_cedt.infra.mlflow.registry import REPRODUCE
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.settings import PAPER_MODEL, PAPER_VARIANTS, Settings
from glve_cedt.infra.storage.files import atomic

CLAIMS = "claims.md"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reproduction:
    run_id: str
    variants: dict[str, Outcome]
    tables: list[Path]
    claims: list[ClaimVerdict]


@pipeline_flow("reproduce", variants=VARIANTS)
def reproduce(
    variants: list[str] | str | None = None,
    *,
    iu_xray: str | None = None,
    chestxray14: str | None = None,
    studies: str | None = None,
    split: str | None = None,
    chestxray14_split: str | None = None,
    data: list[str] | None = None,
    columns: list[str] | None = None,
    reports: str | None = None,
    numbering: list[str] | None = None,
    preset: str | None = None,
    seeds: list[int] | int | str | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    fresh: list[str] | None = None,
    name: str | None = None,
    tags: list[str] | None = None,
    deployed_overrides: list[str] | None = None,
) -> Reproduction:
    """The variants share ingestion, one pretraining, and the features of any frozen extractor they have in common.

    They learn from the same studies as in `glve run`, so a writer that one command has trained is reused by the other.
    """
    request = Request.of(locals())
    plans = plan_reproduction(request, variants)
    costliest = plans.get(PAPER_MODEL) or max(plans.values(), key=lambda settings: settings.extractor.pretrained)
    session = Session(costliest, request.fresh, prefix=REPRODUCE)
    ingested = ingest_sources(session, given_or_demo(session, request.sources), image_sides(session))
    session, ingested = for_training(session, ingested.keeping_back(session.settings.gate.reserve))
    subset = list(plans) if len(plans) < len(PAPER_VARIANTS) else []  # each subset has a run of its own
    with session.run("reproduce", ingested, *subset, request=request) as run:
        validate(session, run, ingested)
        log.info(
            "The variant %s alone takes about %s.", costliest.variant, duration(estimate(session, ingested).seconds)
        )
        extractor = pretrain(session, run, ingested) if costliest.extractor.pretrained else None
        if extractor:
            extractor = replace(extractor, version=register_extractor(session, ingested, extractor))
        outcomes = train_variants(session, run, ingested, extractor, plans)
        claims = judge(session, ingested, outcomes)
        tables = tabulate(session, run, ingested, outcomes, claims)
        verdicts = counted(Counter(claim.verdict for claim in claims)) or "none"
        announce(
            session, run, f"The comparisons behind the paper's claims: {verdicts}. The run's files have the tables."
        )
    return Reproduction(run.id, outcomes, tables, claims)


def train_variants(
    shared: Session, parent: Run, data: Data, pretrained: Extractor | None, plans: dict[str, Settings]
) -> dict[str, Outcome]:
    """Workers get all the variants' seeds at once, so that none of them waits for a variant to end."""
    started, outcomes = {}, {}
    with ExitStack() as all_runs, dask_workers(shared, len(plans) * len(shared.settings.seeds)) as workers:
        for variant, settings in plans.items():
            ends_run = all_runs.enter_context(ExitStack())
            run = ends_run.enter_context(parent.child(variant))
            session = shared.with_settings(settings.model_copy(update={"evaluate": shared.settings.evaluate}))
            extractor = pretrained if settings.extractor.pretrained else None
            seeds = write_seeds(workers, session, run, data, extractor, reader=None)
            started[variant] = ends_run, run, session, extractor, seeds
        for variant, (ends_run, run, session, extractor, seeds) in started.items():
            with ends_run:
                scored = [score_seed(session, run, data, seed) for seed in seeds]
                fitted = Fitted(extractor, None, scored)
                outcomes[variant] = summarise(session, run, data, fitted, register(session, run, data, fitted))
    return outcomes


@task(name="judge the paper's claims")
def judge(session: Session, data: Data, outcomes: dict[str, Outcome]) -> list[ClaimVerdict]:
    settings, split = session.settings.evaluate, session.splits[-1]
    method = Method(settings.protocol, ("bleu", "clinical"), session.lexicon, resamples=settings.resamples)
    reports = {
        variant: [reports_by_id(seed.predictions[split][CONVENTIONAL]) for seed in outcome.fitted.seeds]
        for variant, outcome in outcomes.items()
    }
    return judge_claims(reports, Scorer(data.studies(), split, method))


@task(name="write the paper's tables")
def tabulate(
    session: Session, run: Run, data: Data, outcomes: dict[str, Outcome], claims: list[ClaimVerdict]
) -> list[Path]:
    notes = [f"Ours is the {session.settings.preset} preset."]
    if not session.settings.evaluate.test:
        notes.append("Its scores are for the validation split, and don't compare with the published ones.")
    if data.synthetic:
        notes.append("It ran on synthetic phantoms, so its scores don't compare with the published ones.")
    elif not data.reports.published_split:
        notes.append("Its split is not the published one, so its scores don't compare with the published ones.")
    summaries = {variant: outcome.writers.shown for variant, outcome in outcomes.items() if outcome.writers}
    if failed := [f"{variant}, seed {seed}" for variant, summary in summaries.items() for seed in summary.outliers]:
        notes.append(f"The means include seeds that seem not to have trained: {'; '.join(failed)}.")
    folder = session.workspace.reports / run.id / "tables"
    tables = write_tables(summaries, folder, " ".join(notes))
    if claims:
        tables.append(folder / CLAIMS)
        with atomic(tables[-1]) as partial:
            partial.write_text(claims_markdown(claims, len(session.settings.seeds), " ".join(notes)), encoding="utf-8")
    run.log_folder("tables", folder)
    return tables
