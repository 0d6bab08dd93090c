"""`sweep`: try settings on the validation split, and rank them. It registers nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glve_cedt.components.evaluation.findings.comparison import LOWER_IS_BETTER
from glve_cedt.components.evaluation.metrics.titles import bounds, number
from glve_cedt.components.reporting.markdown import markdown_table
from glve_cedt.components.sweep.ranking import OF_THE_WORDING, TrialResult, ranked, verdict
from glve_cedt.components.sweep.search import Search, trial_name
from glve_cedt.flows.runtime.form import pipeline_flow
from glve_cedt.flows.runtime.request import SOURCES, SWEEP, Request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.sweep_plan import SweepPlan
from glve_cedt.flows.runtime.workers import dask_workers
from glve_cedt.flows.tasks.data import for_training, given_or_demo, ingest_sources, validate
from glve_cedt.flows.tasks.links import announce
from glve_cedt.flows.tasks.trials import run_trials, validation_studies
from glve_cedt.flows.tasks.warm_start import image_sides, knowing_the_parent, names_a_model
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.files import atomic

CONFIG = "best-settings.yaml"


@dataclass(frozen=True)
class SweepOutcome:
    run_id: str
    plan: SweepPlan
    studies: int
    trials: list[TrialResult]  # the best first
    verdict: str
    is_clear: bool
    config: Path

    @property
    def table(self) -> tuple[list[str], list[list[str]]]:
        metric = self.plan.metric
        rows = [
            [
                trial_name(trial.settings),
                number(metric, trial.value) or "failed",
                bounds(metric, trial.interval),
                trial.run_id[:8],
            ]
            for trial in self.trials
        ]
        return [f"on {self.studies} validation studies", metric, "95% interval", "run"], rows

    def to_json(self) -> dict[str, Any]:
        trials = [trial.to_json(self.plan.typed(trial.settings)) for trial in self.trials]
        document = {"run_id": self.run_id, "metric": self.plan.metric, "n": self.studies, "trials": trials}
        return document | {
            "best": trials[0],
            "clear": self.is_clear,
            "verdict": self.verdict,
            "config": str(self.config),
        }


@pipeline_flow("sweep", *SOURCES, "preset", "variant", "seeds", "config", "overrides", **SWEEP)
def sweep(
    tries: list[str] | str | None = None, trials: int | None = None, metric: str | None = None, *, request: Request
) -> SweepOutcome:
    """Try settings on the validation split, and rank them. Without sources, on the demo data."""
    plan = SweepPlan.of(request, tries, trials, metric)
    session = Session(plan.base)
    data = ingest_sources(session, given_or_demo(session, request.sources), image_sides(session))
    data = data.keeping_back(session.settings.gate.reserve)
    if any(names_a_model(value) for tried in plan.tries if tried.key == "reader.backbone" for value in tried.values):
        raise InputError(
            "Stored models have seen different patients, so their trials don't compare. Give one with --set."
        )
    session, data = for_training(*knowing_the_parent(session, data))
    if plan.metric in OF_THE_WORDING and not data.with_reports:
        raise InputError(f"{plan.metric} needs reports, and these studies have only labels. Choose another --metric.")
    maximise = plan.metric not in LOWER_IS_BETTER
    search = Search(plan.tries, plan.count, plan.base, maximise, plan.is_valid)
    name = f"sweep of {', '.join(tried.key for tried in plan.tries)} by {plan.metric}"
    with session.run("sweep", data, name, repr(plan.tries), name=name, params={"metric": plan.metric}) as run:
        validate(session, run, data)
        results: list[TrialResult] = []
        with dask_workers(session, plan.count) as workers:
            for trials_of_round in search.rounds():
                for result in run_trials(workers, session, run, data, plan, trials_of_round):
                    search.tell(result.settings, result.value)
                    results.append(result)
        return conclude(session, run, plan, len(validation_studies(data)), ranked(results, plan.metric))


def conclude(session: Session, run: Run, plan: SweepPlan, studies: int, results: list[TrialResult]) -> SweepOutcome:
    best, config = results[0], session.workspace.reports / run.id / CONFIG
    if best.value is None:
        raise GlveError(f"Every trial failed. The first, {trial_name(best.settings)}: {best.error}")
    with atomic(config) as partial:
        partial.write_text(plan.config(best.settings), encoding="utf-8")
    outcome = SweepOutcome(run.id, plan, studies, results, *verdict(results, plan.metric), config)
    run.log_text(CONFIG, config.read_text(encoding="utf-8"))
    run.log_json("sweep.json", outcome.to_json())
    run.log_metrics({f"val_{plan.metric}": best.value})
    announce(session, run, outcome.verdict, details=markdown_table(*outcome.table))
    return outcome
