"""`evaluate`: the scores and the report page of a registered model."""

import logging
from dataclasses import replace

from prefect import flow

from glve_cedt.components.evaluation.evaluation import Evaluation
from glve_cedt.components.evaluation.summary import summarise
from glve_cedt.components.release.held_out import without_training_studies
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.components.release.references import find_version
from glve_cedt.components.reporting.page.records import RunPage, SeedResult
from glve_cedt.components.serving.model_folder import model_folder
from glve_cedt.flows.runtime.plan import plan_settings
from glve_cedt.flows.runtime.request import Request, takes_request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.runtime.supervision import supervised
from glve_cedt.flows.tasks.data import ingest_sources, validate
from glve_cedt.flows.tasks.page import gallery_studies, origin, publish_page
from glve_cedt.flows.tasks.scoring import generate, score
from glve_cedt.flows.tasks.writer import Model
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.steps.context import Artifact

log = logging.getLogger(__name__)


@flow(name="evaluate")
@supervised
@takes_request("iu_xray", "studies", "split", "config", "overrides", "data", "columns", "reports")
def evaluate(model: str | int = "champion", on: str | None = None, *, request: Request) -> Evaluation:
    """Score a registered model on `val` or `test` of the sources, or else of the data that it was trained with."""
    session = Session(plan_settings(request))
    on = on and one_of(on, session.splits, "split to score")
    version = find_version(session.registry, str(model))
    lineage = Lineage.of(version)
    if lineage.variant == "reader":
        raise InputError(
            f"{version} is a reader alone. Name a model with a writer, or see its card: glve models {version}"
        )
    data = ingest_sources(session, request.sources.each() or lineage.report_sources(), lineage.section or "findings")
    if not data.with_reports:
        raise InputError(f"No study has a report with the section that {version} writes. Name other studies.")
    on = on or (session.splits[-1] if data.reports.splits["test"] else "val")
    with session.run("evaluate", data, str(version), on) as run:
        validate(session, run, data)
        if not data.reports.splits[on]:
            raise InputError(f"No study of the {on} split has a report. Choose another split, or other studies.")
        data = replace(data, with_reports=without_training_studies(version, data.reports, on, session.workspace))
        fetched = Model(Artifact(model_folder(session.registry.download(version)), version.tags["identity"]))
        reports = generate(session, run, data, fetched, on)
        evaluation = score(session, run, data, reports, on)
        seed = int(lineage.seed)
        page = RunPage(
            origin=origin(run, version),
            title=f"{version} on {data.reports.dataset}",
            variant=lineage.variant,
            preset=lineage.preset,
            synthetic=data.synthetic or lineage.data == "synthetic",
            split=on,
            published_split=data.reports.published_split,
            best_seed=seed,
            seeds={seed: SeedResult(evaluation)},
            summary=summarise({seed: evaluation}, seed),
        )
        run.tag(model_version=version, verdict=evaluation.verdict)
        run.describe(f"{version} on the {on} split: {evaluation.verdict}")
        page_file = publish_page(session, run, page, fetched, gallery_studies(session, data, reports), reports, {})
        log.info("%s The page is %s", evaluation.verdict, page_file)
    return evaluation
