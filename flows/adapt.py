"""`adapt`: fit a released model to a site, from a few hundred labelled studies. Retraining repeats its stages."""

import json
import logging
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from prefect.client.schemas.objects import State

from glve_cedt.components.adaptation.recalibration import Adapted, adapt_description, assemble_adapted
from glve_cedt.components.data.images.batches import views_present
from glve_cedt.components.data.images.scan import cache_at_sizes
from glve_cedt.components.data.manifest import write_manifest
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.audit import Auditor
from glve_cedt.components.evaluation.comparison import clear_changes
from glve_cedt.components.evaluation.finding_scores import FindingScorer
from glve_cedt.components.inference.prediction import GROUNDED
from glve_cedt.components.reader.input_check_fitting import refit_input_check
from glve_cedt.components.release.audited import Audited, SiteStudies, divide
from glve_cedt.components.release.card import account_tag, adapted_findings_text, annotate
from glve_cedt.components.release.lineage import (
    ADAPTED,
    BACKBONE_TAG,
    FINDINGS_TAG,
    GROUNDED_PREFIX,
    Lineage,
    predictions_tag,
    score_tags,
)
from glve_cedt.components.release.packaging import import_export, reader_as_model, register_model
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.release.references import name_candidate
from glve_cedt.components.release.seen import GATE, TRAIN, Seen
from glve_cedt.components.reporting.account import Account
from glve_cedt.components.reporting.audit_account import BeforeAndAfter, adaptation_account
from glve_cedt.components.reporting.page_content import Heading
from glve_cedt.components.text.wording import counted
from glve_cedt.flows.runtime.plan import plan_adaptation
from glve_cedt.flows.runtime.request import A_MODEL, Request
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.supervision import pipeline_flow, task
from glve_cedt.flows.tasks.data import ingest_for_a_model, validate
from glve_cedt.flows.tasks.page import announce, store_page
from glve_cedt.flows.tasks.release import final_state, gate
from glve_cedt.flows.tasks.scoring import input_faults, log_evaluation, predict, reader_outputs
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import DEMO_SUFFIX, MODEL, READER, Ledger, Version, is_kind, registered_name
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.settings import FindingSettings
from glve_cedt.infra.settings_loading import flatten
from glve_cedt.infra.steps.folder import Artifact


@dataclass(frozen=True)
class AdaptOutcome:
    run_id: str
    version: Version
    site: SiteStudies
    adapted: Adapted
    scores: BeforeAndAfter
    decision: Decision | None
    page: Path | None = None

    @property
    def account(self) -> Account:
        adapted, decision = self.adapted, self.decision.to_json() if self.decision else None
        fitted, left_out = len(self.site.fitted), self.site.left_out
        return adaptation_account(self.scores, adapted.adjustments, adapted.unlike, fitted, left_out, decision)

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.version.name,
            "model_version": self.version.number,
            "run_id": self.run_id,
            "parent": self.scores.parent,
            "fitted": len(self.site.fitted),
            "kept_back": len(self.site.kept_back),
            "left_out": self.site.left_out,
            "adjustments": {finding: asdict(done) for finding, done in self.adapted.adjustments.items()},
            "before": self.scores.before.to_json(),
            "after": self.scores.after.to_json(),
            "changes": [change._asdict() | {"gap": asdict(change.gap)} for change in self.scores.changes],
            "lost": {ability: sorted(names) for ability, names in self.scores.lost._asdict().items()},
            "verdict": self.account.summary,
            "page": str(self.page),
            "decision": self.decision.to_json() if self.decision else None,
        }


def find_parent(session: Session, ref: str) -> Audited:
    parent = Audited.named(session.registry, ref, to_build_on=True)
    if not parent.predictor.model.reader:
        raise InputError(
            f"{parent.predictor.name} has no calibrated reader, so it can't be adapted. Name a guided model."
        )
    parent.predictor.load_networks()  # refuses a model that fails its probe, before any work
    return parent


def registered_parent(session: Session, parent: Audited, ref: str) -> Version:
    """An export is imported, so that the gate can judge against it."""
    version = parent.version
    if not version:
        return import_export(session.registry, Path(ref).expanduser())
    return reader_as_model(session.registry, version) if is_kind(version.name, READER) else version


def finding_settings(parent: Audited, request: Request, given: FindingSettings) -> FindingSettings:
    """The parent's, but for those that the user has set."""
    model = parent.predictor.model
    assert model.reader
    calibration = model.reader.description.calibration
    values = model.writer_description.settings.findings.model_dump() if model.writer_description else given.model_dump()
    values |= {name: getattr(calibration, name) for name in ("max_miss", "present_at", "possible_at")}
    changed = request.changes()
    values |= {name: value for name, value in given.model_dump().items() if f"findings.{name}" in changed}
    if values["possible_at"] > values["present_at"]:
        raise InputError(
            "findings.possible_at is above findings.present_at, one of which is the model's own. Set both."
        )
    return FindingSettings(**values)


def adapt_to_site(
    session: Session,
    run: Run,
    data: Data,
    parent: Audited,
    version: Version,
    site: SiteStudies,
    settings: FindingSettings,
) -> AdaptOutcome:
    """Fit the `parent`, which is registered as `version`, and register the result as the candidate."""
    stored, adapted = fit_to_site(session, parent, site, settings)
    scores = score_kept_back(session, run, parent, version, stored, adapted, site.kept_back)
    candidate = register_adapted(session, run, data, parent, version, site, stored)
    outcome = AdaptOutcome(run.id, candidate, site, adapted, scores, decision=None)
    describe_adapted(session, run, outcome, version)
    return outcome


@task(name="fit to the site")
def fit_to_site(
    session: Session, parent: Audited, site: SiteStudies, settings: FindingSettings
) -> tuple[Artifact, Adapted]:
    reader, run_step = parent.predictor.model.reader, session.steps.run
    assert reader
    all_images = (image for study in (*site.fitted, *site.kept_back) for image in study.images)
    cache_at_sizes(all_images, parent.predictor.model.image_sides, session.workspace)
    outputs = reader_outputs(session, reader.folder, site.fitted)
    fitting = partial(adapt_description, reader.description, outputs, site.fitted, settings)
    adapted = run_step("adapt", "Fitting each finding to the site", fitting).result
    images = [image for study in site.fitted for image in study.images]
    stored_reader = Artifact(reader.folder, parent.stored.fingerprint)
    refitting = partial(refit_input_check, stored_reader, images, session.settings.adapt.check_films)
    check = run_step("check", "Fitting the input check to the site", refitting).output
    assembly = partial(assemble_adapted, parent.stored, check, adapted.description)
    return run_step("assemble", "Putting the model together", assembly).output, adapted


@task(name="score before and after")
def score_kept_back(
    session: Session,
    run: Run,
    parent: Audited,
    version: Version,
    stored: Artifact,
    adapted: Adapted,
    studies: list[Study],
) -> BeforeAndAfter:
    """`version` is the parent's, and `stored` the adapted model."""
    settings, audits, scorers = session.settings.evaluate, [], []
    for prefix, model in {"val_parent": parent.stored, "val_grounded": stored}.items():
        predictions, address = predict(session, model, studies, GROUNDED, input_faults(session, model, studies))
        audits.append(Auditor(settings, session.lexicon).audit(studies, predictions, {}))
        scorers.append(FindingScorer.of(studies, predictions, session.lexicon, settings.resamples))
        log_evaluation(run, audits[-1], prefix)
    run.tag(**{predictions_tag("val", GROUNDED): address})  # the adapted model's, which came last
    assert parent.predictor.model.reader
    readers = parent.predictor.model.reader.description, adapted.description
    old, new = (reader.calibration.abilities(np.array(views_present(studies))) for reader in readers)
    before, after = audits
    return BeforeAndAfter(str(version), before, after, clear_changes(*scorers), old.lacking_in(new))


@task(name="register the adapted model")
def register_adapted(
    session: Session, run: Run, data: Data, parent: Audited, parent_version: Version, site: SiteStudies, model: Artifact
) -> Version:
    """It becomes the candidate. The site's studies are stored as a manifest, whose validation split is the gate's."""
    kinds = "+".join(manifest.dataset for manifest in data.manifests)
    synthetic = data.synthetic or parent.predictor.synthetic
    manifest = write_manifest(kinds, [*site.fitted, *site.kept_back], (), session.workspace, synthetic=data.synthetic)
    address = session.steps.share(manifest.path)
    run.tag(manifest=address)
    inherited = Lineage.of(parent_version)
    lineage = Lineage.with_only(
        variant=inherited.variant,
        preset=inherited.preset,
        seed=inherited.seed,
        data="synthetic" if synthetic else "real",
        dataset=kinds,
        source=", ".join(source.address for source in data.sources),
        fingerprint=manifest.fingerprint,
        studies=f"{len(site.fitted)} to adapt on, {len(site.kept_back)} kept back",
        code=session.code_tag,
        section=parent.section,
        sources=json.dumps(list(map(asdict, data.sources))),
        label_manifests=json.dumps([address]),
        parent=str(parent_version),
        origin=ADAPTED,
    )
    name = registered_name(MODEL, synthetic)
    Ledger(session.registry, name)
    seen = Seen.in_manifests([address], lambda study: TRAIN if study.split == TRAIN else GATE, session.workspace)
    version = register_model(session.registry, name, run, model, lineage, seen + parent.seen.handed_down)
    name_candidate(session.registry, version)
    run.tag(model_version=version)
    return version


def describe_adapted(session: Session, run: Run, outcome: AdaptOutcome, parent: Version) -> None:
    after, account = outcome.scores.after, outcome.account
    tags: dict[str, object] = {
        **score_tags(f"{GROUNDED_PREFIX}val", after.metrics, after.intervals, after.n),
        "verdict": account.summary,
        **account_tag(account),
        FINDINGS_TAG: adapted_findings_text(outcome.adapted),
        BACKBONE_TAG: parent.tags.get(BACKBONE_TAG, ""),
    }
    annotate(session.registry, outcome.version, {key: value for key, value in tags.items() if value != ""})
    if "mean_auroc" in after.metrics:
        run.log_metrics({"val_auroc_mean": after.metrics["mean_auroc"]})


def with_page(session: Session, run: Run, data: Data, outcome: AdaptOutcome) -> AdaptOutcome:
    from glve_cedt.components.reporting.page import render_adaptation  # Matplotlib is slow to import

    is_synthetic = outcome.version.name.endswith(DEMO_SUFFIX)
    heading = Heading(f"{outcome.scores.parent}, adapted to {data.called}", str(outcome.version), run.id, is_synthetic)
    return replace(outcome, page=store_page(session, run, render_adaptation(heading, outcome.account, outcome.scores)))


log = logging.getLogger(__name__)


@pipeline_flow("adapt", model=A_MODEL)
def adapt(
    model: str | int = "champion",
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
    promote: bool = False,
    deployed_overrides: list[str] | None = None,
) -> State[AdaptOutcome]:
    """Recalibrate a model for a site's labelled studies, and register the result as the candidate."""
    request = Request.of(locals())
    session = Session(plan_adaptation(request))
    parent = find_parent(session, str(model))
    findings = finding_settings(parent, request, session.settings.findings)
    sources = request.sources.each()
    ingested = ingest_for_a_model(session, sources, parent.predictor.model.image_sides)
    site = divide(parent, ingested.manifests, session.settings, session.workspace)
    left_out = counted(site.left_out) or "none"
    log.info(
        "Adapting on %d studies, with %d kept back. Left out: %s.", len(site.fitted), len(site.kept_back), left_out
    )
    parent_version = registered_parent(session, parent, str(model))
    params = parent.settings(session.tracker) | flatten(
        {"findings": findings.model_dump(), "adapt": session.settings.adapt.model_dump()}
    )
    name = f"adapt {parent_version} to {ingested.called}"
    with session.run("adapt", ingested, str(parent_version), repr(params), name=name, params=params) as run:
        validate(session, run, ingested, needs_splits=False)
        outcome = adapt_to_site(session, run, ingested, parent, parent_version, site, findings)
        if request.promote:
            outcome = replace(outcome, decision=gate(session, outcome.version))
        outcome = with_page(session, run, ingested, outcome)
        announce(session, run, outcome.account, outcome.version, outcome.decision)
    return final_state(outcome, outcome.decision)
