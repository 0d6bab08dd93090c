"""`evaluate`: an audit of a registered or exported model, on any data set."""

import json
import logging
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from glve_cedt.components.data.datasets.own_data import Cells, other_columns, read_columns
from glve_cedt.components.data.images.scan import cache_at_sizes
from glve_cedt.components.data.leakage import dataset_names
from glve_cedt.components.data.manifest import write_manifest
from glve_cedt.components.data.records import Study
from glve_cedt.components.data.splits import ALL
from glve_cedt.components.evaluation.audit import Audit, Auditor
from glve_cedt.components.evaluation.finding_scores import SCORES
from glve_cedt.components.evaluation.subgroups import ATTRIBUTES, can_be_grouped, groups_of, usual_attributes
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.release.audited import Audited, Selection, select
from glve_cedt.components.release.card import annotate
from glve_cedt.components.release.lineage import AUDIT, RECORD_VERSION, Lineage, predictions_tag
from glve_cedt.components.reporting.account import Account
from glve_cedt.components.reporting.audit_account import HEADLINE_SCORES, audit_account
from glve_cedt.components.reporting.page_content import AuditPage, Heading
from glve_cedt.components.text.wording import counted
from glve_cedt.flows.runtime.plan import plan_audit
from glve_cedt.flows.runtime.request import A_MODEL, Request, listed
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.supervision import pipeline_flow, task
from glve_cedt.flows.tasks.data import ingest_for_a_model, validate
from glve_cedt.flows.tasks.page import announce, examples, publish_page
from glve_cedt.flows.tasks.scoring import input_faults, log_evaluation, log_reports, metric_prefix, predict
from glve_cedt.infra.errors import InputError, one_of
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.progress import doing
from glve_cedt.infra.settings_loading import flatten
from glve_cedt.infra.storage.files import digest

SERVED = "served"  # as a style, the model's default

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditOutcome(Audit):
    model: str
    style: str
    left_out: dict[str, int]
    warned: dict[str, int]  # the scored studies, by the input check's finding
    summary: str
    run_id: str
    page: str
    account: Account = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "account"}


@pipeline_flow(
    "evaluate",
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
    iu_xray: str | None = None,
    chestxray14: str | None = None,
    studies: str | None = None,
    split: str | None = None,
    chestxray14_split: str | None = None,
    data: list[str] | None = None,
    columns: list[str] | None = None,
    reports: str | None = None,
    numbering: list[str] | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    deployed_overrides: list[str] | None = None,
    by: list[str] | str | None = None,
    groups: str | None = None,
    style: str | None = SERVED,
    input_check: bool = True,
) -> AuditOutcome:
    """Score a model on the sources, or else on the data that it was trained with, as a whole and by subgroup."""
    request = Request.of(locals())
    session = Session(plan_audit(request))
    on = one_of(on, (ALL, *session.splits), "split to score") if on else None
    audited = Audited.named(session.registry, str(model))
    audited.predictor.load_networks()  # a model that doesn't answer as it should is refused before any work
    style = audited.predictor.with_options(None if style == SERVED else style).style
    sources = request.sources.each()
    hashed_too = not sources
    if audited.version and not sources:
        sources = Lineage.of(audited.version).report_sources()
    if not sources:
        raise InputError(f"{audited.predictor.name} brings no data. Name some with --data KIND=SRC.")
    ingested = ingest_for_a_model(session, sources, audited.predictor.model.image_sides)
    chosen = select(audited, ingested.manifests, on, session.splits, hashed_too, session.workspace)
    cells = subgroup_cells(session, ingested, chosen.studies, listed(by), groups)
    subject = [str(audited.version or audited.stored.fingerprint[:6]), chosen.on, style]
    if not input_check:
        subject.append("unchecked")
    if cells:
        subject.append(f"by {', '.join(cells)} ({digest(cells)[:6]})")
    name = f"audit on {ingested.called} ({chosen.on}): {', '.join([subject[0], *subject[2:]])}"
    params = audited.settings(session.tracker) | flatten(session.settings.model_dump(include={"evaluate"}))
    with session.run("evaluate", ingested, *subject, name=name, params=params) as run:
        validate(session, run, ingested, needs_splits=False)
        chosen = check(session, audited, chosen, input_check)
        predictions = answer(session, run, ingested, audited, chosen, style)
        audit = score(session, audited, chosen, predictions, cells)
        outcome = record(session, run, ingested, audited, chosen, predictions, audit, subject)
    log.info(
        "Scored %d studies, and left out: %s. The page is %s", audit.n, counted(chosen.left_out) or "none", outcome.page
    )
    return outcome


def subgroup_cells(
    session: Session, data: Data, studies: Sequence[Study], by: Sequence[str], table: str | None
) -> Cells:
    """Each subgroup attribute's cells, by study. This runs before the model, so a wrong column is refused at once."""
    asked = by or (other_columns(table, session.workspace) if table else [])
    names = list(dict.fromkeys(name.lower() if name.lower() in ATTRIBUTES else name for name in asked))
    cells: Cells = {}

    def column(name: str) -> list[str]:
        return [cells.get(name, {}).get(study.id, "") for study in studies]

    if columns := [name for name in names if table or name not in ATTRIBUTES]:
        for dataset, source in zip(dataset_names(data.manifests), data.sources, strict=True):
            prefix = f"{dataset}/" if len(data.sources) > 1 else ""
            ids = {study.id.removeprefix(prefix) for study in studies if study.dataset == dataset}
            for name, by_id in read_columns(source, columns, table, ids, session.workspace).items():
                cells.setdefault(name, {}).update((prefix + id, cell) for id, cell in by_id.items())
    if not by:
        names = [name for name in names if can_be_grouped(name, column(name))]
        if table and not names:
            raise InputError(
                f"--groups {table} has no column that divides these studies. Check its ids, or name one with --by."
            )
        names = list(dict.fromkeys([*usual_attributes(studies), *names]))
    for name in names:
        if name in ATTRIBUTES:
            cells.setdefault(name, {study.id: ATTRIBUTES[name](study) for study in studies})
        if not any(column(name)):
            raise InputError(
                f"--by {name}: no study has a value for it. Name one of {', '.join(ATTRIBUTES)} that they have, or a "
                "column of their table. For any data set, --groups TABLE gives columns by the studies' ids."
            )
        groups_of(name, column(name))  # refuses a column with too many values
    return {name: cells[name] for name in names}


@task(name="check inputs")
def check(session: Session, model: Audited, chosen: Selection, refuse: bool) -> Selection:
    """Returns the studies that the input check lets through, and how many of them have each kind of warning."""
    images = (image for study in chosen.studies for image in study.images)
    cache_at_sizes(images, model.predictor.model.image_sides, session.workspace)
    faults = input_faults(session, model.stored, chosen.studies)
    if faults is None:
        return chosen
    refused = [refuse and "not_chest" in faults.get(study.id, ()) for study in chosen.studies]
    chosen = chosen.without(refused, "refused as no chest X-ray")
    warned = Counter(fault for study in chosen.studies for fault in faults.get(study.id, ()))
    return replace(chosen, warned=dict(warned), faults=faults if refuse else None)


@task(name="write reports")
def answer(session: Session, run: Run, data: Data, model: Audited, chosen: Selection, style: str) -> list[Prediction]:
    """It also leaves the tags by which `glve compare` finds a run's reports and references."""
    predictions, address = predict(session, model.stored, chosen.studies, style, chosen.faults)
    log_reports(session, run, predictions, chosen.on, style)
    kinds = "+".join(manifest.dataset for manifest in data.manifests)
    manifest = write_manifest(kinds, [*chosen.others, *chosen.studies], (), session.workspace)
    run.tag(manifest=session.steps.share(manifest.path), **{predictions_tag(chosen.on, style): address})
    return predictions


@task(name="score the audit")
def score(session: Session, model: Audited, chosen: Selection, predictions: list[Prediction], cells: Cells) -> Audit:
    settings, context = session.settings.evaluate, chosen.others
    if not any(study.split == "train" for study in context):  # the constant baseline is then one of the model's own
        settings, context = settings.model_copy(update={"protocol": "full"}), model.training_reports(session.workspace)
    groups = {name: groups_of(name, [cells[name].get(study.id, "") for study in chosen.studies]) for name in cells}
    with doing("Scoring"):
        return Auditor(settings, session.lexicon, context).audit(chosen.studies, predictions, groups)


@task(name="record the audit")
def record(
    session: Session,
    run: Run,
    data: Data,
    model: Audited,
    chosen: Selection,
    predictions: list[Prediction],
    audit: Audit,
    question: Sequence[str],
) -> AuditOutcome:
    """Record the audit on a page, in the run and on the card, where it replaces one of the same `question`."""
    name, called, style = model.predictor.name, data.called, predictions[0].style
    warnings = {
        "May hold studies that the model was tuned on": chosen.on == "val",
        "Not checked against the model's training data": not model.seen,
    }
    synthetic = data.synthetic or model.predictor.synthetic
    heading = Heading(f"{name} on {called}", name, run.id, synthetic, list(filter(warnings.get, warnings)))
    account = audit_account(audit, style, chosen.left_out, chosen.warned)
    page = AuditPage(heading, account, audit)
    path = publish_page(session, run, page, model.stored, examples(session, chosen.studies, predictions))
    outcome = AuditOutcome(
        **vars(audit),
        model=name,
        style=style,
        left_out=chosen.left_out,
        warned=chosen.warned,
        summary=account.summary,
        run_id=run.id,
        page=str(path),
        account=account,
    )
    prefix = metric_prefix(chosen.on, style)
    subject = f"{called} ({chosen.on}), {style} style"
    if audit.slices:
        subject += f", by {', '.join(audit.slices)}"
    log_evaluation(run, outcome, prefix)
    run.log_metrics(_finding_metrics(audit, prefix))
    run.tag(model_version=name, verdict=audit.verdict)
    announce(session, run, replace(account, scope=f"{name} on {subject}. {account.scope}"), model.version)
    if model.version:
        entry = {
            "format_version": RECORD_VERSION,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "data": subject,
            "run_id": run.id,
            "n": audit.n,
            "metrics": {name: audit.metrics[name] for name in HEADLINE_SCORES if name in audit.metrics},
            "summary": textwrap.shorten(outcome.summary, 1500, placeholder=" …"),
        }
        key = AUDIT + digest(session.inputs(data), question)
        annotate(session.registry, model.version, {key: json.dumps(entry, ensure_ascii=False)})
    return outcome


def _finding_metrics(audit: Audit, prefix: str) -> dict[str, float]:
    return {
        f"{prefix}_{score}_{finding}": scores[score]
        for finding, scores in audit.findings.items()
        for score in (*SCORES, "blind_auroc")
        if scores[score] is not None
    }
