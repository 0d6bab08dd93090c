"""The paper's three tables from the variants' outcomes, and a verdict on each of its claims."""

from pathlib import Path

from glve_cedt.components.evaluation.reports.claims import ClaimVerdict, judge_claims
from glve_cedt.components.evaluation.reports.scorer import Method, Scorer
from glve_cedt.components.inference.prediction import CONVENTIONAL, reports_by_id
from glve_cedt.components.reporting.tables import claims_markdown, write_tables
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.task import task
from glve_cedt.flows.tasks.outcome import Outcome
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.files import atomic

CLAIMS = "claims.md"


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
