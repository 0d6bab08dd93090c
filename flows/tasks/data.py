"""From sources to validated manifests, and the data that a training takes from them."""

import json
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from prefect.artifacts import create_markdown_artifact

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.datasets.demo import write_demo_data
from glve_cedt.components.data.datasets.parsed import length_warning, whole_length
from glve_cedt.components.data.ingest import counts_note, ingest_source, required_splits
from glve_cedt.components.data.leakage import dataset_names, mix
from glve_cedt.components.data.manifest import excluded_path
from glve_cedt.components.data.records import WITH_OWN_TABLE, Manifest
from glve_cedt.components.data.result_cache import WORTH_A_GLANCE, Glance
from glve_cedt.components.evaluation.chexbert import chexbert_states, with_chexbert_labels
from glve_cedt.components.evaluation.scorer import CHEXBERT
from glve_cedt.components.reader.targets import learnable_findings
from glve_cedt.components.reporting.account import markdown_table
from glve_cedt.flows.runtime.request import Sources
from glve_cedt.flows.runtime.session import LEARNING_SPLITS, Data, Session
from glve_cedt.flows.runtime.supervision import task
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.progress import doing
from glve_cedt.infra.settings import Settings
from glve_cedt.infra.steps.runner import Unfinished
from glve_cedt.infra.storage.files import sha256
from glve_cedt.infra.storage.workspace import exclusive

DEMO_STUDIES, DEMO_GATE_STUDIES = 400, 100
DEMO_LABELLED_IMAGES = 600
ONLY_A_READER = "Labels alone train only a reader, which this variant lacks. Add reports, or drop --variant"

log = logging.getLogger(__name__)


def given_or_demo(session: Session, sources: Sources) -> list[DataSource]:
    if sources:
        log.info("Using the sources that were given: %s.", sources)
        return sources.each()
    log.info("No sources were given: using the synthetic demo data.")
    return draw_demo_data(session).each()


def ingest_sources(
    session: Session, sources: Sequence[DataSource], sides: Collection[int] | None = (), glance: Glance | None = None
) -> Data:
    """`sides` are as for `scan_images`. If a `glance` leaves files unread, the data are only a sketch."""
    manifests = tuple(ingest_one(session, source, sides, glance) for source in sources)
    workspace = session.workspace.for_sketches() if glance and glance.unread else session.workspace
    mixture = mix(manifests, session.settings.text.section, workspace)
    return Data(tuple(sources), manifests, mixture.with_reports, mixture.with_labels)


def ingest_for_a_model(session: Session, sources: Sequence[DataSource], sides: Collection[int]) -> Data:
    """A user's own studies are cached as they are read. Of a public set, a model reads only a small part."""
    manifests = (ingest_one(session, source, sides if source.kind in WITH_OWN_TABLE else ()) for source in sources)
    return Data(tuple(sources), tuple(manifests), None, ())


def for_training(session: Session, data: Data) -> tuple[Session, Data]:
    """Refuses data that nothing can learn from, and bounds the validation studies."""
    session = _with_scored_splits(session, data)
    session = session.with_settings(with_own_length(session.settings, data))
    return session, data.validating_on(session.settings.evaluate.val_studies)


def with_own_length(settings: Settings, data: Data) -> Settings:
    """The default length is IU X-ray's. A user's own reports set theirs, unless the user has."""
    if not data.with_reports or "max_tokens" in settings.text.model_fields_set:
        return settings
    length = whole_length([study.report for study in data.studies("train") if study.kind in WITH_OWN_TABLE])
    if length <= settings.text.max_tokens:
        return settings
    log.info("Your reports set text.max_tokens=%d, at which nearly all of them are whole.", length)
    return settings.model_copy(update={"text": settings.text.model_copy(update={"max_tokens": length})})


def _with_scored_splits(session: Session, data: Data) -> Session:
    """Where a set has no test split, validation's scores are shown."""
    section = session.settings.text.section
    if not data.with_reports:
        others = [name for name in ("findings", "impression") if any(part.counts.get(name) for part in data.manifests)]
        if not others and session.settings.findings.enabled:
            _check_labels(data)
            return session
        way_out = f"Try --set text.section={others[0]}" if others else ONLY_A_READER
        raise InputError(f"No study has a report to train on, with text.section={section}. {way_out}.")
    if data.reports in data.manifests and required_splits(data.reports) and not data.seen_before:
        return session  # validation checks its splits
    if empty := [split for split in LEARNING_SPLITS if not data.reports.splits[split]]:
        raise InputError(
            f"No study of the {empty[0]} split has a report, with text.section={section}. "
            "Add studies of that split, or choose another section."
        )
    if data.studies("test") or not session.settings.evaluate.test:
        return session
    log.warning("No study with a report is in the test split, so only the validation split is scored.")
    scoring = session.settings.evaluate.model_copy(update={"test": False})
    return session.with_settings(session.settings.model_copy(update={"evaluate": scoring}))


def _check_labels(data: Data) -> None:
    if empty := [split for split in LEARNING_SPLITS if not data.labelled(split)]:
        raise InputError(f"The {empty[0]} split has no study, and the reader needs it. Add studies of that split.")
    if not learnable_findings(data.labelled("train")):
        raise InputError(
            "No study has a report, and no finding is both present and absent in the training labels. "
            "An empty cell is an unknown label: write 0 where a finding is absent."
        )


@task(name="draw demo data")
def draw_demo_data(session: Session) -> Sources:
    with exclusive(session.workspace, "demo"):
        iu_xray, chestxray14 = write_demo_data(
            session.workspace.demo, DEMO_STUDIES, DEMO_LABELLED_IMAGES, seed=0, for_gate=DEMO_GATE_STUDIES
        )
    return Sources(str(iu_xray), str(chestxray14))


@task(name="ingest", task_run_name="ingest {source.kind}")
def ingest_one(
    session: Session, source: DataSource, sides: Collection[int] | None = (), glance: Glance | None = None
) -> Manifest:
    session.status.activity = f"Reading {source.kind}"
    with doing(session.status.activity):
        manifest = ingest_source(source, session.workspace, sides=sides, glance=glance)
    if glance and glance.unread:
        return manifest
    log.info("%s: %s", source.kind, counts_note(manifest))
    if session.settings.text.labeller == CHEXBERT:
        with suppress(Unfinished):
            return with_chexbert_labels(manifest, partial(_label_with_chexbert, session, glance), session.workspace)
    return manifest


def _label_with_chexbert(session: Session, glance: Glance | None, texts: Sequence[str]) -> list[dict[str, str]]:
    checkpoint = Path(session.settings.evaluate.chexbert or "").expanduser()
    call = partial(chexbert_states, str(checkpoint), texts)
    steps = replace(session.steps, only_looks=bool(glance) and len(texts) >= WORTH_A_GLANCE)
    try:
        return steps.run("label", "Labelling the reports with CheXbert", call, environment=sha256(checkpoint)).result
    except Unfinished:
        assert glance
        glance.at(CHEXBERT, lambda text: chexbert_states(str(checkpoint), [text]), texts)
        raise


@task(name="validate the data")
def validate(session: Session, run: Run, data: Data, needs_splits: bool = True) -> None:
    from glve_cedt.components.data import validation

    session.status.activity = "Validating the data"
    for name, manifest in zip(dataset_names(data.manifests), data.manifests, strict=True):
        # A set that only adds to others may lack a split.
        stands_alone = manifest in (data.with_reports, data.chestxray14) or len(data.manifests) == 1
        required = required_splits(manifest) if stands_alone and needs_splits else ()
        with doing(f"Validating {name}"):
            result = validation.validate(
                manifest, session.workspace, required, session.settings.validation.expectations
            )
        uri, name = _shared(session, manifest), name.replace("#", "-")
        run.log_dataset(name, manifest.fingerprint, uri)
        run.log_json(f"manifest-{name}.json", asdict(manifest) | {"path": uri})
        run.log_json(f"validation-{name}.json", result.to_json())
        run.log_json(f"great-expectations-{name}.json", result.library_result())
        session.validated[name] = result.rows
        create_markdown_artifact(
            markdown_table(validation.HEADER, result.rows),
            key=f"validation-{name}",
            description=f"The expectations of the {name} manifest, with {manifest.rows:,} studies",
        )
        run.tag(**{f"validation_{name.replace('-', '_')}": "passed" if result.success else "failed"})
        result.raise_if_failed()
        passed = sum(check.success for check in result.checks)
        log.info("The %s manifest passed %d of its %d expectations.", name, passed, len(result.checks))
    run.tag(label_manifests=json.dumps([_shared(session, manifest) for manifest in data.with_labels]))
    if data.with_reports:
        run.tag(manifest=_shared(session, data.with_reports))
        reports = (study.report for study in data.studies("train"))
        if warning := length_warning(reports, session.settings.text.max_tokens):
            log.warning(warning)


def _shared(session: Session, manifest: Manifest) -> str:
    return session.steps.share(excluded_path(manifest.path), manifest.path)
