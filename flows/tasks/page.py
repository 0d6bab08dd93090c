"""Writing a run's report page to the workspace and to MLflow."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.inference.prediction import Prediction, View
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.reporting.page.gallery import GalleryItem, Outcomes, choose_gallery, outcomes_of, reference_of
from glve_cedt.components.reporting.page.records import AuditPage, RunPage
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.context import Artifact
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
    from glve_cedt.components.reporting.page.render import render_page  # Matplotlib is slow to import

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
