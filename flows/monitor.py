"""`monitor`: look for drift in the prediction log and, with signed reports, for broken bounds."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.components.data.table_io import write_csv
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.monitoring.agreement import GROUPED_BY, Disagreement, join_reports
from glve_cedt.components.monitoring.log import PredictionLog, baseline_rows, recent_drops, version_of
from glve_cedt.components.monitoring.logged_studies import read_log
from glve_cedt.components.monitoring.review import Review, review
from glve_cedt.components.release.references import is_folder, open_model
from glve_cedt.components.reporting.account import Account
from glve_cedt.components.reporting.page_content import Heading
from glve_cedt.components.reporting.review_account import drops_sentence, review_account
from glve_cedt.flows.runtime.plan import plan_use
from glve_cedt.flows.runtime.request import A_MODEL, MONITOR, Request, listed
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.supervision import pipeline_flow, task
from glve_cedt.flows.tasks.page import announce, store_page
from glve_cedt.infra.errors import InputError, one_of
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.settings_loading import flatten
from glve_cedt.infra.storage.files import digest

NO_LOG = "Nothing is logged yet. Run `glve listen`, or pass --log to `glve predict` or `glve serve`."
CURVE_POINTS = 1000  # the newest windows, in MLflow


@dataclass(frozen=True)
class MonitorOutcome:
    run_id: str
    model: str
    review: Review
    account: Account
    page: Path
    disagreements: Path | None

    def to_json(self) -> dict[str, Any]:
        files = {"page": str(self.page), "disagreements": str(self.disagreements) if self.disagreements else None}
        return {
            "model": self.model,
            **self.review.to_json(),
            "verdict": self.account.summary,
            "run_id": self.run_id,
            **files,
        }


@pipeline_flow("monitor", model=A_MODEL, **MONITOR)
def monitor(
    model: str | int = "champion",
    by: list[str] | str | None = None,
    *,
    reset_baseline: bool = False,
    reports: str | None = None,
    columns: list[str] | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    deployed_overrides: list[str] | None = None,
) -> State:
    """Test the prediction log for drift, and against the signed reports. An alarm ends the run as Drifted."""
    request = Request.of(locals())
    session = Session(plan_use(request))
    names = listed(by or "month,station")
    groups = [one_of(name.lower().replace("scanner", "station"), GROUPED_BY, "group") for name in names]
    log = PredictionLog(session.workspace, session.settings.storage.uri)
    if not log.files():
        return Completed(name="Skipped", message=f"{NO_LOG} {drops_sentence(recent_drops(log))}".strip())
    predictor = open_model(str(model), device="cpu")
    found = review_log(session, log, predictor, request, groups, reset_baseline)
    name = f"monitor {predictor.name}: {found.n:,} studies"
    params = flatten(session.settings.model_dump(include={"monitor"}))
    subject = version_of(predictor), digest(found.to_json())
    with session.run("monitor", Data((), (), None, ()), *subject, name=name, params=params) as run:
        outcome = record(session, run, predictor, found)
        announce(session, run, outcome.account, None if is_folder(str(model)) else predictor.name)
    return Completed(name="Drifted" if found.alarms else "Completed", message=outcome.account.summary, data=outcome)


@task(name="review the log")
def review_log(
    session: Session, log: PredictionLog, predictor: Predictor, request: Request, by: list[str], reset_baseline: bool
) -> Review:
    version, given, settings = version_of(predictor), request.sources, session.settings.monitor
    logged = read_log(log, version)
    if not logged:
        raise InputError("Every logged study has been withdrawn, so there is nothing to review.")
    assert predictor.model.reader
    lexicon = session.lexicon if session.settings.evaluate.lexicon else None
    signed = join_reports(given.reports, given.columns or (), logged, log, lexicon) if given.reports else None
    baseline = baseline_rows(log, logged, settings.baseline, reset_baseline)
    return review(
        logged, baseline, version, predictor.model.reader.description, signed, by, recent_drops(log), settings
    )


def record(session: Session, run: Run, predictor: Predictor, found: Review) -> MonitorOutcome:
    from glve_cedt.components.reporting.page import render_review  # Matplotlib is slow to import

    account = review_account(found)
    heading = Heading(f"Monitoring {predictor.name}", predictor.name, run.id, predictor.synthetic)
    render = partial(render_review, heading, account, found)
    for_mlflow = None if session.may_log_patient_data else render(with_patient_data=False)
    page, table = store_page(session, run, render(with_patient_data=True), for_mlflow), None
    if found.scores:
        table = page.with_name("disagreements.csv")
        write_csv(table, [Disagreement._fields, *found.disagreements])
        run.log_metrics({f"signed_{name}": value for name, value in found.scores.metrics.items()})
    windows = list(enumerate(found.windows, start=1))[-CURVE_POINTS:]
    run.log_series("window", {step: window.means | {"drift": float(window.drift)} for step, window in windows})
    run.log_series(
        "month", dict(enumerate((scores.metrics for scores in found.slices.get("month", {}).values()), start=1))
    )
    run.log_metrics({"studies": found.n, "alarms": len(found.alarms)})
    run.log_json("monitor.json", found.to_json())
    run.tag(model_version=predictor.name, data="synthetic" if predictor.synthetic else "real")
    return MonitorOutcome(run.id, predictor.name, found, account, page, table)
