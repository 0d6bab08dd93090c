"""Writing a run's report page to the workspace and to MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from glve_cedt.components.data.images.loading import load_image
from glve_cedt.components.data.records import Study
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.reporting.page.gallery import choose_gallery, true_findings
from glve_cedt.components.reporting.page.records import AuditPage, GalleryItem, Origin, RunPage
from glve_cedt.components.text.sections import section_text
from glve_cedt.flows.runtime.session import Session
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.context import Artifact
from glve_cedt.infra.storage.files import atomic, digest

PAGE = "report.html"


def origin(run: Run, version: Version | str) -> Origin:
    return Origin(str(version), run.id, datetime.now(UTC).date())


def gallery_studies(session: Session, known: Sequence[Study], reports: Mapping[str, str]) -> list[Study]:
    with_references = [study for study in known if study.report]
    return choose_gallery(reports, with_references, session.settings.evaluate.gallery, session.lexicon)


def publish_page(
    session: Session,
    run: Run,
    page: RunPage | AuditPage,
    model: Artifact,
    studies: Sequence[Study],
    reports: Mapping[str, str],
    grounded: Mapping[str, str],
) -> Path:
    """The workspace's page gets a gallery of the `studies`. MLflow's has it only if patient data may go there."""
    path = session.workspace.reports / run.id / PAGE
    shown = digest(repr(page), model.fingerprint)
    if run.tags.get("page") == shown and path.exists():
        return path
    from glve_cedt.components.reporting.page.render import render_page  # Matplotlib is slow to import

    gallery = []
    if studies:
        predictor = Predictor(model.folder, device=session.settings.device).with_options(input_check=False)
        for study in studies:
            views, truth = _views(predictor, study), true_findings(study, session.lexicon)
            reference = section_text(study.report, study.impression, "both")
            gallery.append(GalleryItem(study.id, views, reference, truth, reports[study.id], grounded.get(study.id)))
    html = render_page(replace(page, gallery=gallery), session.lexicon)
    with atomic(path) as partial:
        partial.write_text(html, encoding="utf-8")
    run.log_text(PAGE, html if session.may_log_patient_data else render_page(page))
    run.tag(page=shown)
    return path


def _views(predictor: Predictor, study: Study) -> list[View]:
    """From the pixels alone: an earlier release's manifest may hold a file that its header would rule out today."""
    return predictor.read(**{image.view: load_image(Path(image.uri)) for image in study.images}).views
