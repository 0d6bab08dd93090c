"""What a finished flow leaves to read: its report page, and its verdict with links in both UIs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.finding_scores import FindingScorer
from glve_cedt.components.inference.prediction import Prediction, View
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.release.card import in_the_past
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.reporting.account import Account, as_plain_text, blocks_markdown, opening_markdown
from glve_cedt.components.reporting.grading import checks_list
from glve_cedt.components.reporting.page_content import (
    AuditPage,
    GalleryItem,
    Outcomes,
    RunPage,
    choose_gallery,
    outcomes_of,
    reference_of,
)
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.servers import mlflow_link, runs_page, version_page
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.infra.storage.files import atomic, digest

PAGE = "report.html"


class Example(NamedTuple):
    study: Study
    report: str
    outcomes: Outcomes


def page_path(session: Session, run: Run) -> Path:
    return session.workspace.reports / run.id / PAGE


def examples(session: Session, studies: Sequence[Study], predictions: Sequence[Prediction]) -> list[Example]:
    scorer = FindingScorer.of(studies, predictions, session.lexicon, resamples=0)
    rows = choose_gallery(studies, scorer, session.settings.evaluate.gallery)
    return [Example(studies[row], predictions[row].report, outcomes_of(scorer, row)) for row in rows]


def publish_page(
    session: Session, run: Run, page: RunPage | AuditPage, model: Artifact, shown: Sequence[Example]
) -> Path:
    page = replace(page, validated=session.validated)
    path, content = page_path(session, run), digest(repr(page), model.fingerprint)
    if run.tags.get("page") == content and path.exists():
        return path
    from glve_cedt.components.reporting.page import render_page  # Matplotlib is slow to import

    gallery = []
    if shown:
        predictor = Predictor(model.folder, device=session.settings.device).with_options(input_check=False)
        for study, report, outcomes in shown:
            gallery.append(GalleryItem(study.id, _views(predictor, study), reference_of(study), report, outcomes))
    html = render_page(replace(page, gallery=gallery), session.lexicon)
    return store_page(session, run, html, None if session.may_log_patient_data else render_page(page), content)


def store_page(session: Session, run: Run, html: str, for_mlflow: str | None = None, content: str = "written") -> Path:
    """`for_mlflow` is the page without patient data, for an MLflow that mustn't have any."""
    path = page_path(session, run)
    with atomic(path) as partial:
        partial.write_text(html, encoding="utf-8")
    run.log_text(PAGE, for_mlflow or html)
    run.tag(page=content)
    return path


def _views(predictor: Predictor, study: Study) -> list[View]:
    """From the pixels alone: an earlier release's manifest may hold a file that its header would rule out today."""
    return predictor.read(**{image.view: load_image(Path(image.uri)) for image in study.images}).views


def announce(
    session: Session,
    run: Run | None,
    verdict: Account | str,
    version: object = None,
    decision: Decision | None = None,
    details: str = "",
) -> None:
    """Describe the MLflow run, and give the flow run a summary artifact. `details`, in Markdown, follow the verdict."""
    text = verdict if isinstance(verdict, str) else verdict.summary
    blocks = [as_plain_text(verdict) if isinstance(verdict, str) else opening_markdown(verdict), details]
    if decision:
        blocks.append(blocks_markdown([in_the_past(decision.summary), checks_list(decision.to_json())]))
    pages, places = {}, []

    def place(title: str, page: str) -> str:
        address = mlflow_link(session.workspace, page)
        return f"[{title}]({address})" if address else title

    if run and "page" in run.tags:
        report = pages["Report page"] = runs_page(run.experiment_id, run.id, PAGE)
        places.append(f"The report page's file: {as_plain_text(str(page_path(session, run)))}")
        if address := mlflow_link(session.workspace, report):
            places.append(f"[Report page]({address})")
    if version:
        pages[f"Model {version}"] = version_page(str(version))
        places.append(place(f"Model {version}", version_page(str(version))))
    if run:
        links = " · ".join(f"[{title}]({page})" for title, page in pages.items())
        run.describe("\n\n".join(filter(None, [links, *blocks])))
        places.append(place(f"MLflow run {run.id}", runs_page(run.experiment_id, run.id)))
    markdown = "\n\n".join(filter(None, ["\n".join(f"- {line}" for line in places), *blocks]))
    create_markdown_artifact(markdown, key=f"{flow_run.flow_name}-summary", description=as_plain_text(text, 200))
