"""Registering a seed's model, and putting a version through the gate."""

import logging
from dataclasses import replace

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.components.evaluation.reports.evaluation import Evaluation
from glve_cedt.components.release import promotion
from glve_cedt.components.release.card import annotate
from glve_cedt.components.release.lineage import score_tags
from glve_cedt.components.release.packaging import register_model
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.release.reader_card import of_the_reader
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.lineage import run_lineage
from glve_cedt.flows.tasks.pretraining import Extractor
from glve_cedt.flows.tasks.reader_outcome import ReaderOutcome
from glve_cedt.flows.tasks.writer import Model
from glve_cedt.infra.mlflow.ledger import Ledger
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run

OF_THE_DATA = ("source", "sources", "manifest", "label_manifests", "fingerprint", "studies")

log = logging.getLogger(__name__)


@task(task_run_name="register seed {seed}", cache_policy=NO_CACHE)
def register(
    session: Session,
    run: Run,
    data: Data,
    extractor: Extractor | None,
    reader: ReaderOutcome | None,
    seed: int,
    model: Model,
    evaluations: dict[str, Evaluation],
) -> Version:
    lineage = run_lineage(session, run, data, extractor, seed, [data.reports], data.report_sources)
    lineage = replace(lineage, reader=str(reader.version) if reader else "")
    name = session.model_name(data)
    if not session.prefix:
        Ledger(session.registry, name)
    version = register_model(session.registry, name, run, model.stored, lineage)
    # The same weights may come from data that has moved or gained test studies, so these follow the latest run.
    tags: dict[str, object] = {key: getattr(lineage, key) for key in OF_THE_DATA}
    tags |= of_the_reader(reader.version) if reader else {}
    for split, evaluation in evaluations.items():
        tags |= score_tags(split, evaluation.metrics)
        tags |= {f"{split}_run": run.id, "verdict": f"On the {split} split: {evaluation.verdict}"}
    run.tag(model_version=version)
    log.info("The model of seed %d is registered as %s.", seed, version)
    run.describe(f"{tags['verdict']}\n\nIts model is {version}.")
    return annotate(session.registry, version, tags)


@task(cache_policy=NO_CACHE)
def gate(session: Session, candidate: Version, force: bool = False, reason: str | None = None) -> Decision:
    decision = promotion.promote(session.registry, candidate, session.settings, force, reason)
    log.info(decision.summary)
    return decision


def final_state(result: object, decision: Decision | None) -> State:
    """A refusal is the gate at work, not a failure. It has a state name of its own, for automations to act on."""
    name = "Refused" if decision and decision.outcome == "refused" else "Completed"
    return Completed(name=name, message=decision and decision.summary, data=result)
