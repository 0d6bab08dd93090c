"""`evaluate`: an audit of a registered or exported model, on any data set."""

import logging

from glve_cedt.components.data.splits import ALL
from glve_cedt.components.release.audited import Audited, select
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.components.text.wording import counted
from glve_cedt.flows.runtime.form import pipeline_flow
from glve_cedt.flows.runtime.plan import plan_audit
from glve_cedt.flows.runtime.request import A_MODEL, SOURCES, Request
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.audit import AuditOutcome, answer, check, record, score, subgroup_cells
from glve_cedt.flows.tasks.data import ingest_for_a_model, validate
from glve_cedt.infra.config.loading import flatten
from glve_cedt.infra.config.names import one_of
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import digest

SERVED = "served"  # as a style, the model's default

log = logging.getLogger(__name__)


@pipeline_flow(
    "evaluate",
    *SOURCES,
    "config",
    "overrides",
    model=A_MODEL,
    on="The split: all, val or test. Default: test where the data has splits, else all.",
    by="The subgroups: sex, age, projection, site, year or any column. Default: each attribute that varies.",
    groups="A table of columns to group by, beside the studies' ids.",
    style="grounded, conventional, or served, which is the model's default.",
    input_check="Refuse an image that is no chest X-ray.",
)
def evaluate(
    model: str | int = "champion",
    on: str | None = None,
    *,
    request: Request,
    by: list[str] | str | None = None,
    groups: str | None = None,
    style: str | None = SERVED,
    input_check: bool = True,
) -> AuditOutcome:
    """Score a model on the sources, or else on the data that it was trained with, as a whole and by subgroup."""
    session = Session(plan_audit(request))
    on = one_of(on, (ALL, *session.splits), "split to score") if on else None
    audited = Audited.named(session.registry, str(model))
    audited.predictor.load_networks()  # a model that doesn't answer as it should is refused before any work
    style = audited.predictor.with_options(None if style == SERVED else style).style
    sources = request.sources.each()
    if not sources:
        sources = Lineage.of(audited.version).report_sources() if audited.version else []
    if not sources:
        raise InputError(f"{audited.predictor.name} brings no data. Name some with --data KIND=SRC.")
    data = ingest_for_a_model(session, sources, audited.predictor.model.image_sides)
    hashed_too = not request.sources.each()
    chosen = select(audited, data.manifests, on, session.splits, hashed_too, session.workspace)
    typed = by if isinstance(by, str) else ",".join(by or ())
    names = [name.strip() for name in typed.split(",") if name.strip()]
    cells = subgroup_cells(session, data, chosen.studies, names, groups)
    subject = [str(audited.version or audited.stored.fingerprint[:6]), chosen.on, style]
    if not input_check:
        subject.append("unchecked")
    if cells:
        subject.append(f"by {', '.join(cells)} ({digest(cells)[:6]})")
    name = f"audit on {data.called} ({chosen.on}): {', '.join([subject[0], *subject[2:]])}"
    params = audited.settings(session.tracker) | flatten(session.settings.model_dump(include={"evaluate"}))
    with session.run("evaluate", data, *subject, name=name, params=params) as run:
        validate(session, run, data, needs_splits=False)
        chosen = check(session, audited, chosen, input_check)
        predictions = answer(session, run, data, audited, chosen, style)
        audit = score(session, audited, chosen, predictions, cells)
        outcome = record(session, run, data, audited, chosen, predictions, audit, subject)
    log.info(
        "Scored %d studies, and left out: %s. The page is %s", audit.n, counted(chosen.left_out) or "none", outcome.page
    )
    return outcome
