"""The stages of an audit: the subgroups, the input check, the model's answers, and their record."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from glve_cedt.components.data.data_source import WITH_OWN_TABLE
from glve_cedt.components.data.manifest import write_manifest
from glve_cedt.components.data.mixture import dataset_names
from glve_cedt.components.data.records import SPLITS, Study
from glve_cedt.components.data.tables.group_columns import Cells, other_columns, read_columns
from glve_cedt.components.evaluation.audit.audit import Audit, Auditor
from glve_cedt.components.evaluation.audit.groups import ATTRIBUTES, can_be_grouped, groups_of, usual_attributes
from glve_cedt.components.evaluation.findings.scores import SCORES
from glve_cedt.components.inference.grounded_report import GROUNDED
from glve_cedt.components.inference.ingested import Answers, answer_stored, check_inputs
from glve_cedt.components.reader.description import reader_folder
from glve_cedt.components.release.audited import Audited, Selection
from glve_cedt.components.release.card import annotate, as_plain_text
from glve_cedt.components.release.lineage import AUDIT, FORMAT_VERSION
from glve_cedt.components.reporting.audit_text import HEADLINE_SCORES, audit_summary
from glve_cedt.components.reporting.page.records import AuditPage
from glve_cedt.components.writer.generation import REPORTS_FILE
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.page import gallery_studies, origin, publish_page
from glve_cedt.flows.tasks.scoring import log_evaluation
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.progress import doing
from glve_cedt.infra.steps.context import Artifact
from glve_cedt.infra.storage.files import digest


@dataclass(frozen=True)
class AuditOutcome(Audit):
    model: str
    style: str
    left_out: dict[str, int]
    warned: dict[str, int]  # the scored studies, by the input check's finding
    summary: str
    run_id: str
    page: str


def subgroup_cells(
    session: Session, data: Data, studies: Sequence[Study], by: Sequence[str], table: str | None
) -> Cells:
    """Read before the model runs, so that a wrong column is refused at once."""
    unasked = other_columns(table, session.workspace) if table and not by else []
    names = list(dict.fromkeys(name.lower() if name.lower() in ATTRIBUTES else name for name in by or unasked))
    cells: Cells = {}
    if columns := [name for name in names if table or name not in ATTRIBUTES]:
        for dataset, source in zip(dataset_names(data.manifests), data.sources, strict=True):
            prefix = f"{dataset}/" if len(data.sources) > 1 else ""
            ids = {study.id.removeprefix(prefix) for study in studies if study.dataset == dataset}
            for name, own in read_columns(source, columns, table, ids, session.workspace).items():
                cells.setdefault(name, {}).update((prefix + id, cell) for id, cell in own.items())
    if not by:
        names = [
            name for name in names if can_be_grouped(name, [cells.get(name, {}).get(study.id, "") for study in studies])
        ]
        if table and not names:
            raise InputError(
                f"--groups {table} has no column that divides these studies. Check its ids, or name one with --by."
            )
        names = list(dict.fromkeys([*usual_attributes(studies), *names]))
    for name in names:
        if name in ATTRIBUTES:
            cells.setdefault(name, {study.id: ATTRIBUTES[name](study) for study in studies})
        if not any(cells.get(name, {}).get(study.id) for study in studies):
            raise InputError(
                f"--by {name}: no study has a value for it. Name one of {', '.join(ATTRIBUTES)} that they have, or a "
                "column of their table. For any data set, --groups TABLE gives columns by the studies' ids."
            )
        groups_of(name, [cells[name].get(study.id, "") for study in studies])
    return {name: cells[name] for name in names}


@task(name="check inputs", cache_policy=NO_CACHE)
def check(session: Session, model: Audited, chosen: Selection, refuse: bool) -> tuple[Selection, dict[str, int]]:
    """Also counts the warnings about the studies that stay."""
    if not (folder := reader_folder(model.stored.folder)):
        return chosen, {}
    checking = partial(check_inputs, Artifact(folder, model.stored.fingerprint), chosen.studies)
    faults = session.steps.run("read", "Checking the images", checking).result
    refused = [refuse and "not_chest" in faults.get(study.id, ()) for study in chosen.studies]
    chosen = chosen.without(refused, "refused as no chest X-ray")
    return chosen, dict(Counter(fault for study in chosen.studies for fault in faults.get(study.id, ())))


@task(cache_policy=NO_CACHE)
def answer(session: Session, run: Run, data: Data, model: Audited, chosen: Selection, style: str) -> Answers:
    """It leaves the tags by which `glve compare` finds a run's reports and references."""
    call = partial(answer_stored, model.stored, chosen.studies, style)
    step = session.steps.run("generate", f"Writing {len(chosen.studies):,} reports", call)
    if session.may_log_patient_data:
        name = f"reports-{chosen.on}{'-grounded' * (style == GROUNDED)}.csv"
        run.log_text(name, (step.output.folder / REPORTS_FILE).read_text(encoding="utf-8"))
    if chosen.on in SPLITS and all(study.report for study in chosen.studies):
        kinds = "+".join(manifest.dataset for manifest in data.manifests)
        manifest = write_manifest(kinds, [*chosen.others, *chosen.studies], (), session.workspace)
        reports = f"{step.output_uri}/{REPORTS_FILE}"
        run.tag(manifest=session.steps.share(manifest.path), **{f"{chosen.on}_reports": reports})
    return step.result


@task(cache_policy=NO_CACHE)
def score(session: Session, model: Audited, chosen: Selection, answers: Answers, cells: Cells) -> Audit:
    settings, context = session.settings.evaluate, chosen.others
    if not any(study.split == "train" for study in context):  # the constant baseline is then one of the model's own
        settings, context = settings.model_copy(update={"protocol": "full"}), model.training_reports
    groups = {name: groups_of(name, [own.get(one.id, "") for one in chosen.studies]) for name, own in cells.items()}
    with doing("Scoring"):
        auditor = Auditor(settings, session.lexicon, context)
        return auditor.audit(chosen.studies, answers.reports, answers.assessments, answers.style == GROUNDED, groups)


@task(cache_policy=NO_CACHE)
def record(
    session: Session,
    run: Run,
    data: Data,
    model: Audited,
    chosen: Selection,
    warned: dict[str, int],
    answers: Answers,
    audit: Audit,
    question: Sequence[str],
) -> AuditOutcome:
    """On the page, in the run, and on the version's card. There it replaces only an audit of the same `question`."""
    name, called, style = model.predictor.name, _called(data), answers.style
    synthetic, traced = data.synthetic or model.predictor.synthetic, bool(model.seen)
    page = AuditPage(origin(run, name), f"{name} on {called}", synthetic, style, audit, chosen.left_out, warned, traced)
    shown = gallery_studies(session, chosen.studies, answers.reports)
    path = publish_page(session, run, page, model.stored, shown, answers.reports, {})
    outcome = AuditOutcome(
        **vars(audit),
        model=name,
        style=style,
        left_out=chosen.left_out,
        warned=warned,
        summary=audit_summary(audit),
        run_id=run.id,
        page=str(path),
    )
    prefix, subject = chosen.on + "_grounded" * (style == GROUNDED), f"{called} ({chosen.on}), {style} style"
    if audit.slices:
        subject += f", by {', '.join(audit.slices)}"
    log_evaluation(run, outcome, prefix)
    run.log_metrics({f"{prefix}_{name}": value for name, value in _finding_metrics(audit).items()})
    run.tag(model_version=name, verdict=audit.verdict)
    run.describe(as_plain_text(f"{name} on {subject}: {outcome.summary} {audit.verdict}", 3000))
    if model.version:
        entry = {
            "format_version": FORMAT_VERSION,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "data": subject,
            "run_id": run.id,
            "n": audit.n,
            "metrics": {name: audit.metrics[name] for name in HEADLINE_SCORES if name in audit.metrics},
            "summary": outcome.summary[:1200],
        }
        key = AUDIT + digest(session.inputs(data), question)
        annotate(session.registry, model.version, {key: json.dumps(entry, ensure_ascii=False)})
    return outcome


def _called(data: Data) -> str:
    """A public set by its kind, and a user's own by the end of its path."""
    own = {source: Path(source.address) for source in data.sources if source.kind in WITH_OWN_TABLE}
    names = (f"{own[one].parent.name}/{own[one].name}" if one in own else one.kind for one in data.sources)
    return " + ".join(names)[:200]


def _finding_metrics(audit: Audit) -> dict[str, Any]:
    return {
        f"{score}_{finding}": scores[score]
        for finding, scores in audit.findings.items()
        for score in (*SCORES, "blind_auroc")
        if scores[score] is not None
    }
