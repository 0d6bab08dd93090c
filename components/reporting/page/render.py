"""Accounts as pages: each one HTML file that needs no script, server or network."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from glve_cedt.components.inference.account import StudyAccount
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.monitoring.review import Review
from glve_cedt.components.reader.states import STATED
from glve_cedt.components.reporting.account import Account, Section
from glve_cedt.components.reporting.adaptation import BeforeAndAfter
from glve_cedt.components.reporting.monitor import disagreements_section
from glve_cedt.components.reporting.page import sections
from glve_cedt.components.reporting.page.figures import finding_map, pictures
from glve_cedt.components.reporting.page.gallery import by_group, passages
from glve_cedt.components.reporting.page.records import AuditPage, Heading, RunPage
from glve_cedt.components.text.finding_names import noun
from glve_cedt.components.text.labeller.lexicon import Lexicon

COMMAND = re.compile("`(glve [a-z -]+)`")


def render_page(page: RunPage | AuditPage, lexicon: Lexicon | None = None) -> str:
    """`lexicon` is the one that the run was scored with: it decides what the gallery highlights."""
    shown = list(page.account.sections)
    if isinstance(page, AuditPage):
        shown += sections.curves_sections({"the model's": page.audit})
    else:
        shown.append(sections.training_section(page))
        if page.pretraining:
            shown.append(sections.pretraining_section(page.pretraining, page.pretraining_curves))
    shown += sections.validation_sections(page.validated)
    gallery = {"passages": partial(passages, lexicon=lexicon), "pictures": pictures, "noun": noun}
    return _page(page.heading, page.account, shown, examples=by_group(page.gallery), **gallery)


def render_adaptation(heading: Heading, account: Account, result: BeforeAndAfter) -> str:
    curves = sections.curves_sections({"the parent's": result.before, "the adapted model's": result.after})
    return _page(heading, account, [*account.sections, *curves])


def render_review(heading: Heading, account: Account, review: Review, with_patient_data: bool) -> str:
    studies = [disagreements_section(review, with_patient_data)] if review.disagreements else []
    return _page(heading, account, [*sections.windows_sections(review), *studies, *account.sections])


def render_prediction(prediction: Prediction, synthetic: bool) -> str:
    """Each view with GLVE's heat map and crop, and the map of each stated finding that has one."""
    figures = [picture for view in prediction.views for picture in pictures(view)]
    for finding, grid in prediction.maps.items():
        if prediction.states.get(finding) in STATED:
            figures.append(finding_map(prediction.views[0], finding, grid))
    account = StudyAccount.of(prediction.to_json() | {"synthetic": synthetic})
    return _render("prediction.html", account=account, figures=figures)


def _page(heading: Heading, account: Account, shown: Sequence[Section], **gallery: Any) -> str:
    return _render("page.html", **{"examples": None} | gallery, heading=heading, account=account, sections=shown)


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": _percent, "inset": _inset}
    environment.globals |= {"kind": lambda block: type(block).__name__, "around_commands": COMMAND.split}
    return environment.get_template(template).render(values).lstrip()


def _percent(share: float) -> str:
    return f"{100 * min(max(share, 0), 1):.2f}%"


def _inset(crop: Sequence[float]) -> str:
    left, top, right, bottom = crop
    return " ".join(map(_percent, (top, 1 - right, 1 - bottom, left)))
