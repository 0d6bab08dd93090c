"""The pipeline's stages as flows of their own."""

import logging
from dataclasses import replace

from prefect import flow
from prefect.client.schemas.objects import State

from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import Manifest
from glve_cedt.components.evaluation.evaluation import Evaluation
from glve_cedt.components.evaluation.summary import summarise
from glve_cedt.components.release.held_out import manifest_of
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.components.release.references import find_version
from glve_cedt.components.reporting.page.records import RunPage, SeedResult
from glve_cedt.components.serving.reporter import model_folder
from glve_cedt.flows.data_tasks import given_or_demo, ingest_sources, validate
from glve_cedt.flows.extractor_tasks import pretrain
from glve_cedt.flows.model_tasks import Model
from glve_cedt.flows.pipeline import final_state, gate
from glve_cedt.flows.plan import Sources, plan_settings
from glve_cedt.flows.scoring_tasks import generate, score
from glve_cedt.flows.session import Session
from glve_cedt.flows.summary_tasks import gallery, publish_page
from glve_cedt.flows.supervision import supervised
from glve_cedt.infra.config.loading import one_of
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Version

log = logging.getLogger(__name__)


@flow(name="ingest")
def ingest(
    iu_xray: str | None = None,
    chestxray14: str | None = None,
    studies: str | None = None,
    split: str | None = None,
    chestxray14_split: str | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
) -> list[Manifest]:
    """Write and validate a manifest for each source."""
    with supervised():
        sources = Sources(iu_xray, chestxray14, studies, split, chestxray14_split)
        session = Session(plan_settings(sources, None, None, None, config, overrides))
        data = ingest_sources(session, given_or_demo(session, sources))
        with session.run("ingest", data) as run:
            validate(session, run, data)
        return data.manifests


@flow(name="pretrain-glve")
def pretrain_glve(
    chestxray14: str | None = None,
    chestxray14_split: str | None = None,
    preset: str | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
    fresh: list[str] | None = None,
) -> str:
    """Pretrain GLVE on ChestX-ray14 and register it. Later training with the same settings reuses the work."""
    with supervised():
        sources = Sources(chestxray14=chestxray14, chestxray14_split=chestxray14_split)
        session = Session(plan_settings(sources, preset, None, None, config, overrides), fresh)
        data = ingest_sources(session, replace(given_or_demo(session, sources), iu_xray=None))
        with session.run("pretrain", data) as run:
            validate(session, run, data)
            return str(pretrain(session, run, data).version)


@flow(name="evaluate")
def evaluate(
    model: str | int = "champion",
    on: str | None = None,
    iu_xray: str | None = None,
    studies: str | None = None,
    split: str | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
) -> Evaluation:
    """Score a registered model on `val` or `test` of the sources, or else of the data that it was trained with."""
    with supervised():
        sources = Sources(iu_xray, None, studies, split)
        session = Session(plan_settings(sources, None, None, None, config, overrides))
        on = one_of(on or session.splits[-1], session.splits, "split to score")
        version = find_version(session.registry, str(model))
        lineage = Lineage.of(version)
        own = {lineage.dataset.replace("-", "_"): lineage.source, "split": lineage.split_file or None}
        data = ingest_sources(session, sources or Sources(**own))
        with session.run("evaluate", data, str(version), on) as run:
            validate(session, run, data)
            _refuse_training_images(session, version, data.reports, on)
            loaded = Model(model_folder(session.registry.download(version)), version.tags["identity"])
            reports = generate(session, run, data.reports, loaded, on)
            evaluation = score(session, run, data.reports, reports, on)
            seed = int(lineage.seed)
            page = RunPage(
                title=f"{version} on {data.reports.dataset}",
                variant=lineage.variant,
                preset=lineage.preset,
                synthetic=data.synthetic or lineage.data == "synthetic",
                split=on,
                published_split=data.reports.published_split,
                best_seed=seed,
                seeds={seed: SeedResult(evaluation)},
                summary=summarise({seed: evaluation}, seed),
                gallery=gallery(session, data.reports, loaded, reports),
            )
            run.tag(model_version=version, verdict=evaluation.verdict)
            log.info("%s The page is %s", evaluation.verdict, publish_page(session, run, page))
        return evaluation


@flow(name="promote")
def promote(
    version: str | int = "candidate",
    force: bool = False,
    reason: str | None = None,
    config: str | None = None,
    overrides: list[str] | None = None,
) -> State:
    """Put a version through the gate."""
    with supervised():
        session = Session(plan_settings(Sources(), None, None, None, config, overrides))
        decision = gate(session, find_version(session.registry, str(version)), force, reason)
        return final_state(decision, decision)


def _refuse_training_images(session: Session, version: Version, manifest: Manifest, split: str) -> None:
    own = read_studies(manifest_of(version, session.workspace))
    trained = {image.sha256 for study in own if study.split == "train" for image in study.images}
    seen = [
        study.id
        for study in read_studies(manifest)
        if study.split == split and any(image.sha256 in trained for image in study.images)
    ]
    if seen:
        raise InputError(
            f"{version} was trained on {len(seen)} studies of this {split} split, such as {seen[0]}. "
            "Give the split that it was trained with, or other studies."
        )
