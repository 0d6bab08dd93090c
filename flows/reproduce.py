"""`reproduce`: the paper's seven variants across seeds, and its three tables."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.evaluation.claims import Judgement, judge_claims
from glve_cedt.components.evaluation.scorer import Scorer
from glve_cedt.components.reporting.claims import claims_markdown
from glve_cedt.components.reporting.tables import write_tables
from glve_cedt.flows.data_tasks import given_or_demo, ingest_sources, validate
from glve_cedt.flows.extractor_tasks import Extractor, pretrain
from glve_cedt.flows.fan_out import fan_out
from glve_cedt.flows.outcome import Outcome
from glve_cedt.flows.pipeline import finish_seeds
from glve_cedt.flows.plan import Seeds, Sources, plan_reproduction
from glve_cedt.flows.session import Data, Session
from glve_cedt.flows.supervision import supervised
from glve_cedt.infra.config.presets import PAPER_MODEL
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.files import atomic

CLAIMS = "claims.md"


@dataclass(frozen=True)
class Reproduction:
    run_id: str
    variants: dict[str, Outcome]
    tables: list[Path]
    claims: list[Judgement]


@flow(name="reproduce")
def reproduce(
    iu_xray: str | None = None,
    chestxray14: str | None = None,
    studies: str | None = None,
    split: str | None = None,
    chestxray14_split: str | None = None,
    preset: str | None = None,
    seeds: Seeds = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    fresh: list[str] | None = None,
) -> Reproduction:
    """The variants share ingestion, one pretraining, and the features of any frozen extractor they have in common."""
    with supervised():
        sources = Sources(iu_xray, chestxray14, studies, split, chestxray14_split)
        plans = plan_reproduction(sources, preset, seeds, config, overrides)
        session = Session(plans[PAPER_MODEL], fresh, prefix="reproduce")
        data = ingest_sources(session, given_or_demo(session, sources))
        with session.run("reproduce", data) as parent:
            validate(session, parent, data)
            extractor = pretrain(session, parent, data)
            outcomes = train_variants(session, parent, data, extractor, plans)
            claims = judge(session, data, outcomes)
            return Reproduction(parent.id, outcomes, tabulate(session, parent, data, outcomes, claims), claims)


def train_variants(
    session: Session, parent: Run, data: Data, extractor: Extractor, plans: dict[str, Settings]
) -> dict[str, Outcome]:
    """Workers get all the variants' seeds at once, so that none of them waits for a variant to end."""
    with ExitStack() as all_runs, fan_out(session) as workers:
        begun, outcomes = {}, {}
        for variant, settings in plans.items():
            own_run = all_runs.enter_context(ExitStack())
            run = own_run.enter_context(parent.child(variant))
            job = (session.with_settings(settings), run, data, extractor if settings.extractor.pretrained else None)
            workers.submit(*job)
            begun[variant] = own_run, job
        for variant, (own_run, job) in begun.items():
            with own_run:
                outcomes[variant] = finish_seeds(*job, workers)
    return outcomes


@task(cache_policy=NO_CACHE)
def judge(session: Session, data: Data, outcomes: dict[str, Outcome]) -> list[Judgement]:
    settings, split = session.settings.evaluate, session.splits[-1]
    scorer = Scorer(read_studies(data.reports), split, settings.protocol, ("bleu", "clinical"), session.lexicon)
    reports = {variant: [seed.reports[split] for seed in outcome.seeds] for variant, outcome in outcomes.items()}
    return judge_claims(reports, scorer, settings.resamples)


@task(cache_policy=NO_CACHE)
def tabulate(
    session: Session, run: Run, data: Data, outcomes: dict[str, Outcome], claims: list[Judgement]
) -> list[Path]:
    notes = [f"Ours is the {session.settings.preset} preset."]
    if not session.settings.evaluate.test:
        notes.append("Its scores are for the validation split, and don't compare with the published ones.")
    if data.synthetic:
        notes.append("It ran on synthetic phantoms, so its scores don't compare with the published ones.")
    elif not data.reports.published_split:
        notes.append("Its split is not the published one, so its scores don't compare with the published ones.")
    folder = session.workspace.reports / run.id / "tables"
    tables = write_tables({variant: outcome.summary for variant, outcome in outcomes.items()}, folder, " ".join(notes))
    with atomic(folder / CLAIMS) as partial:
        partial.write_text(claims_markdown(claims, len(session.settings.seeds), " ".join(notes)), encoding="utf-8")
    run.log_folder("tables", folder)
    return [*tables, folder / CLAIMS]
