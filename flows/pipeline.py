"""`train-glve-cedt`: ingest, validate, pretrain, train and score each seed, register, and optionally promote."""

import logging
from dataclasses import replace

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.components.release import promotion
from glve_cedt.components.release.promotion import Decision
from glve_cedt.flows.data_tasks import given_or_demo, ingest_sources, validate
from glve_cedt.flows.extractor_tasks import Extractor, pretrain
from glve_cedt.flows.fan_out import Workers, fan_out
from glve_cedt.flows.finding_tasks import fine_tune, with_learnable_findings
from glve_cedt.flows.model_tasks import register, train
from glve_cedt.flows.outcome import Outcome, SeedOutcome
from glve_cedt.flows.plan import Seeds, Sources, check_releasable, plan_training
from glve_cedt.flows.scoring_tasks import generate, score
from glve_cedt.flows.session import Data, Session
from glve_cedt.flows.summary_tasks import summarise
from glve_cedt.flows.supervision import supervised
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run

log = logging.getLogger(__name__)


@flow(name="train-glve-cedt")
def train_glve_cedt(
    iu_xray: str | None = None,
    chestxray14: str | None = None,
    studies: str | None = None,
    split: str | None = None,
    chestxray14_split: str | None = None,
    preset: str | None = None,
    variant: str | None = None,
    seeds: Seeds = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    fresh: list[str] | None = None,
    promote: bool = False,
) -> State[Outcome]:
    """From raw files to a registered candidate. Without sources it runs on the synthetic demo data."""
    with supervised():
        sources = Sources(iu_xray, chestxray14, studies, split, chestxray14_split)
        session = Session(plan_training(sources, preset, variant, seeds, config, overrides), fresh)
        if promote:
            check_releasable(session.settings)
        data = ingest_sources(session, given_or_demo(session, sources))
        with session.run("train", data, session.settings.variant) as run:
            validate(session, run, data)
            extractor = pretrain(session, run, data) if session.settings.extractor.pretrained else None
            outcome = train_seeds(session, run, data, extractor)
            if promote:
                outcome = replace(outcome, decision=gate(session, outcome.best.version))
                run.tag(gate="decided")
        return final_state(outcome, outcome.decision)


def train_seeds(session: Session, parent: Run, data: Data, extractor: Extractor | None) -> Outcome:
    session = with_learnable_findings(session, data)
    if session.settings.findings.enabled:
        fine_tune(session, parent, data, extractor)
    with fan_out(session) as workers:
        workers.submit(session, parent, data, extractor)
        return finish_seeds(session, parent, data, extractor, workers)


def finish_seeds(session: Session, parent: Run, data: Data, extractor: Extractor | None, workers: Workers) -> Outcome:
    seeds = []
    for seed in session.settings.seeds:
        workers.wait_for(parent, seed)
        with parent.child(f"seed {seed}") as run:
            model, training = train(session, run, data, extractor, seed)
            reports = {split: generate(session, run, data.reports, model, split) for split in session.splits}
            scores = {split: score(session, run, data.reports, reports[split], split) for split in session.splits}
            version = register(session, run, data, extractor, seed, model, scores)
        seeds.append(SeedOutcome(seed, run, model, version, training, reports, scores))
    outcome = summarise(session, parent, data, extractor, seeds)
    session.registry.set_alias(outcome.best.version.name, "candidate", outcome.best.version.number)
    log.info("%s, from seed %d, is the candidate.", outcome.best.version, outcome.best.seed)
    return outcome


@task(cache_policy=NO_CACHE)
def gate(session: Session, candidate: Version, force: bool = False, reason: str | None = None) -> Decision:
    decision = promotion.promote(session.registry, candidate, session.settings, force, reason)
    log.info(decision.summary)
    return decision


def final_state(result: object, decision: Decision | None) -> State:
    """A refusal is the gate at work, not a failure. It has a state name of its own, for automations to act on."""
    name = "Refused" if decision and decision.outcome == "refused" else "Completed"
    return Completed(name=name, message=decision and decision.summary, data=result)
