"""Registering what a run has fitted, naming the candidate, and putting a version through the gate."""

import json
import logging
from collections import Counter
from dataclasses import asdict, dataclass

from prefect.client.schemas.objects import State
from prefect.states import Completed

from glve_cedt.components.data.records import Study
from glve_cedt.components.release import promotion
from glve_cedt.components.release.card import annotate, of_the_reader, reader_tags
from glve_cedt.components.release.gate import OUTSIDE_SET, size_checks
from glve_cedt.components.release.lineage import GROUNDED_PREFIX, PAPER_TAG, Lineage, score_tags
from glve_cedt.components.release.packaging import reader_as_model, register_model
from glve_cedt.components.release.promotion import Decision
from glve_cedt.components.release.references import name_candidate
from glve_cedt.components.release.seen import GATE, Seen
from glve_cedt.components.reporting.grading import in_context
from glve_cedt.components.reporting.paper import BesideThePaper
from glve_cedt.flows.runtime.session import Data, Session
from glve_cedt.flows.runtime.supervision import task
from glve_cedt.flows.tasks.pretraining import Extractor, extractor_recipe, warm_parent
from glve_cedt.flows.tasks.reader import ScoredReader
from glve_cedt.flows.tasks.writer import ScoredSeed
from glve_cedt.infra.mlflow.registry import EXTRACTOR, MODEL, READER, Ledger, Version
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.steps.folder import Artifact

# The same weights may come from data that has moved or gained test studies, so these tags follow the latest run.
OF_THE_DATA = ("source", "sources", "manifest", "label_manifests", "fingerprint", "studies")

EXPERIMENT = "an experiment, so the candidate stays as it was"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    """All that a run has trained and scored. None of it has touched the registry."""

    extractor: Extractor | None
    reader: ScoredReader | None
    seeds: list[ScoredSeed]  # none, for a run on labels alone

    @property
    def best_seed(self) -> ScoredSeed:
        return max(self.seeds, key=lambda seed: seed.rank)


@dataclass(frozen=True)
class Versions:
    reader: Version | None
    seeds: dict[int, Version]
    best: Version  # the seed that is best on validation or, without any seed, the reader
    is_candidate: bool


@dataclass(frozen=True)
class Ancestry:
    """What all of a run's versions come from."""

    extractor: Version | None
    parent: str  # the model that its reader started from
    seen: Seen


def ancestry_of(session: Session, run: Run, data: Data, extractor: Version | None) -> Ancestry:
    def role_of(study: Study) -> str:
        return GATE if study.person in data.reserved else study.split

    manifests = [*filter(None, [run.tags.get("manifest")]), *json.loads(run.tags["label_manifests"])]
    seen = Seen.in_manifests(manifests, role_of, session.workspace)
    if extractor and not data.chestxray14:
        seen += Seen.of(session.registry, extractor).handed_down
    parent = warm_parent(session)
    if not parent:
        return Ancestry(extractor, "", seen)
    name = str(parent.version or f"the export {parent.stored.fingerprint[:6]}")
    return Ancestry(extractor, name, seen + parent.seen.handed_down)


def warn_if_too_small_for_the_gate(session: Session, data: Data) -> None:
    if not (session.prefix or session.settings.gate.studies):
        sizes = size_checks(data.for_the_gate, session.settings.gate)
        if few := "; ".join(check.text for check in sizes if not check.passed):
            log.warning("The gate will have too few studies to judge this run's model: %s. %s.", few, OUTSIDE_SET)


@task(name="register the models")
def register(session: Session, run: Run, data: Data, fitted: Fitted, for_release: bool = False) -> Versions:
    extractor = register_extractor(session, data, fitted.extractor) if fitted.extractor else None
    ancestry = ancestry_of(session, run, data, extractor)
    reader = register_reader(session, data, fitted.reader, ancestry) if fitted.reader else None
    seeds = {seed.seed: _register_seed(session, data, seed, ancestry, reader) for seed in fitted.seeds}
    if seeds:
        best = seeds[fitted.best_seed.seed]
    else:
        assert reader  # labels that teach nothing have been refused
        best = reader if session.prefix else reader_as_model(session.registry, reader)
    may_replace = for_release or not session.is_experiment
    if reader:
        _name_candidate(session, reader, may_replace)
    is_candidate = _name_candidate(session, best, may_replace)
    log.info("%s is %s.", best, "the candidate" if is_candidate else EXPERIMENT)
    return Versions(reader, seeds, best, is_candidate)


def _name_candidate(session: Session, version: Version, may_replace: bool) -> bool:
    """Returns whether it is the candidate now."""
    if not may_replace and session.registry.aliases(version.name).get("candidate") not in (None, version.number):
        return False
    name_candidate(session.registry, version)
    return True


@task(name="judge at the gate")
def gate(session: Session, candidate: Version, force: bool = False, reason: str | None = None) -> Decision:
    decision = promotion.promote(session.registry, candidate, session.settings, force, reason)
    log.info(decision.summary)
    return decision


def final_state(result: object, decision: Decision | None) -> State:
    """A refusal is the gate at work, not a failure. It has a state name of its own, for automations to act on."""
    name = "Refused" if decision and decision.outcome == "refused" else "Completed"
    return Completed(name=name, message=decision.summary if decision else None, data=result)


def register_extractor(session: Session, data: Data, extractor: Extractor) -> Version:
    if extractor.version:
        return extractor.version
    assert extractor.run and data.chestxray14
    name, weights = session.registered_name(EXTRACTOR, data), extractor.weights
    tags = {"fingerprint": data.chestxray14.fingerprint, "recipe": extractor_recipe(session), "code": session.code_tag}
    version = session.registry.register(name, weights.fingerprint, extractor.run, tags, lambda: weights.folder)
    manifests = [session.steps.share(data.chestxray14.path)]
    Seen.in_manifests(manifests, lambda study: study.split, session.workspace).store(session.registry, version)
    extractor.run.tag(model_version=version)
    return version


def register_reader(session: Session, data: Data, scored: ScoredReader, ancestry: Ancestry) -> Version:
    reader = scored.calibrated
    tags = reader_tags(reader.backbone, reader.description, scored.scores, scored.grounded)
    own = {"variant": "reader", "seed": str(session.settings.finetune.seed)}
    version = _register(session, READER, scored.run, data, reader.stored, ancestry, own, tags)
    stated = ", ".join(reader.description.calibration.ever_stated) or "none"
    log.info("The reader is registered as %s. The findings that it can state: %s.", version, stated)
    scored.run.tag(findings=stated)
    return version


def _register_seed(
    session: Session, data: Data, seed: ScoredSeed, ancestry: Ancestry, reader: Version | None
) -> Version:
    settings = session.settings
    tags: dict[str, object] = {**of_the_reader(reader)} if reader else {}
    for split, evaluation in seed.evaluations.items():
        tags |= score_tags(split, evaluation.metrics, evaluation.intervals, evaluation.n)
        tags |= {f"{split}_run": seed.run.id, "verdict": in_context(seed.style, split, seed.served[split].verdict)}
        if paper := BesideThePaper.of(settings.variant, settings.text.section, data.reports, evaluation):
            tags[PAPER_TAG] = json.dumps(asdict(paper))
    for split, evaluation in seed.grounded.items():
        tags |= score_tags(GROUNDED_PREFIX + split, evaluation.metrics, evaluation.intervals, evaluation.n)
    if not session.prefix:
        Ledger(session.registry, session.registered_name(MODEL, data))
    own = {"variant": settings.variant, "seed": str(seed.seed), "reader": str(reader or "")}
    version = _register(session, MODEL, seed.run, data, seed.model, ancestry, own, tags)
    log.info("The model of seed %d is registered as %s.", seed.seed, version)
    seed.run.describe(f"{tags['verdict']}\n\nIts model is {version}.")
    return version


def _register(
    session: Session,
    kind: str,
    run: Run,
    data: Data,
    model: Artifact,
    ancestry: Ancestry,
    own: dict[str, str],
    tags: dict[str, object],
) -> Version:
    """`own` is the part of the lineage that differs between the run's versions."""
    if kind == READER:
        manifests, sources = [*filter(None, [data.with_reports]), *data.with_labels], list(data.sources)
    else:
        manifests, sources = [data.reports], data.report_sources
    counts: Counter[str] = Counter()
    for manifest in manifests:
        counts.update(manifest.splits)
    lineage = Lineage(
        preset=session.settings.preset,
        data=run.tags["data"],
        dataset="+".join(manifest.dataset for manifest in manifests),
        source=", ".join(source.address for source in sources),
        split_file=sources[0].split or "",
        fingerprint="+".join(manifest.fingerprint for manifest in manifests),
        manifest=run.tags.get("manifest", ""),
        studies=", ".join(f"{count} {split}" for split, count in counts.items()),
        extractor=str(ancestry.extractor or ""),
        parent=ancestry.parent,
        code=session.code_tag,
        section=session.settings.text.section,
        sources=json.dumps(list(map(asdict, data.sources))),
        label_manifests=run.tags["label_manifests"],
        **own,
    )
    name = session.registered_name(kind, data)
    version = register_model(session.registry, name, run, model, lineage, ancestry.seen)
    run.tag(model_version=version)
    of_the_data = {key: value for key, value in lineage.tags().items() if key in OF_THE_DATA}
    return annotate(session.registry, version, of_the_data | tags)
