"""`reproduce`: the paper's seven variants across seeds, and its three tables."""

import logging
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from glve_cedt.components.evaluation.reports.claims import ClaimVerdict
from glve_cedt.components.text.wording import counted
from glve_cedt.flows.costing.estimate import estimate
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.form import pipeline_flow
from glve_cedt.flows.runtime.plan import plan_reproduction
from glve_cedt.flows.runtime.request import SOURCES, VARIANTS, Request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.status import duration
from glve_cedt.flows.runtime.workers import dask_workers
from glve_cedt.flows.tasks.data import for_training, given_or_demo, ingest_sources, validate
from glve_cedt.flows.tasks.links import announce
from glve_cedt.flows.tasks.outcome import Outcome
from glve_cedt.flows.tasks.pretraining import Extractor, pretrain
from glve_cedt.flows.tasks.release import Fitted, register, register_extractor
from glve_cedt.flows.tasks.seed_jobs import submit_seeds
from glve_cedt.flows.tasks.summary import summarise
from glve_cedt.flows.tasks.tables import judge, tabulate
from glve_cedt.flows.tasks.warm_start import image_sides
from glve_cedt.flows.tasks.writer import fit_seed
from glve_cedt.infra.config.presets import PAPER_MODEL, PAPER_VARIANTS
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.mlflow.names import REPRODUCE
from glve_cedt.infra.mlflow.tracking import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reproduction:
    run_id: str
    variants: dict[str, Outcome]
    tables: list[Path]
    claims: list[ClaimVerdict]


@pipeline_flow(
    "reproduce", *SOURCES, "preset", "seeds", "config", "overrides", "fresh", "name", "tags", variants=VARIANTS
)
def reproduce(variants: list[str] | str | None = None, *, request: Request) -> Reproduction:
    """The variants share ingestion, one pretraining, and the features of any frozen extractor they have in common.

    They learn from the same studies as in `glve run`, so a writer that one command has trained is reused by the other.
    """
    plans = plan_reproduction(request, variants)
    costliest = plans.get(PAPER_MODEL) or max(plans.values(), key=lambda settings: settings.extractor.pretrained)
    session = Session(costliest, request.fresh, prefix=REPRODUCE)
    data = ingest_sources(session, given_or_demo(session, request.sources), image_sides(session))
    session, data = for_training(session, data.keeping_back(session.settings.gate.reserve))
    subset = list(plans) if len(plans) < len(PAPER_VARIANTS) else []  # each subset has a run of its own
    with session.run("reproduce", data, *subset, request=request) as run:
        validate(session, run, data)
        log.info("The variant %s alone takes about %s.", costliest.variant, duration(estimate(session, data).seconds))
        extractor = pretrain(session, run, data) if costliest.extractor.pretrained else None
        if extractor:
            extractor = replace(extractor, version=register_extractor(session, data, extractor))
        outcomes = train_variants(session, run, data, extractor, plans)
        claims = judge(session, data, outcomes)
        tables = tabulate(session, run, data, outcomes, claims)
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
            seeds = submit_seeds(workers, session, run, data, extractor, reader=None)
            started[variant] = ends_run, run, session, extractor, seeds
        for variant, (ends_run, run, session, extractor, seeds) in started.items():
            with ends_run:
                scored = [fit_seed(session, run, data, extractor, reader=None, seed=seed) for seed in seeds]
                fitted = Fitted(extractor, None, scored)
                outcomes[variant] = summarise(session, run, data, fitted, register(session, run, data, fitted))
    return outcomes
