"""A model's ways in and out of the registry: registering a trained one, exporting a folder, and importing one.

An import takes only the folder's weights and descriptions: its code is neither run nor kept. PyTorch is
imported only inside the functions, so that `glve export` refuses a wrong name at once.
"""

import logging
import tempfile
from functools import cache
from pathlib import Path

from glve_cedt import __version__
from glve_cedt.components.release.card import annotate, findings_text, model_card
from glve_cedt.components.release.lineage import BACKBONE_TAG, FINDINGS_TAG, IMPORTED, IMPORTED_CARD_TAG, Lineage
from glve_cedt.components.release.references import is_folder, open_registry, usable_version
from glve_cedt.components.release.seen import NOT_TRACED, RELEASE, Seen
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.model import save_mlflow_model
from glve_cedt.infra.mlflow.registry import DEMO_SUFFIX, MODEL, Ledger, Registry, Version, registered_name
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.settings import DEFAULT_VARIANT, PAPER_MODEL
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.infra.storage.descriptions import Checksums, copy_checked_files
from glve_cedt.infra.storage.files import atomic, copy_folder, read_limited, remove
from glve_cedt.infra.storage.workspace import Workspace

MAX_CARD_BYTES = 2**20
KEPT_OF_A_CARD = 30_000  # characters

log = logging.getLogger(__name__)


def register_model(registry: Registry, name: str, run: Run, model: Artifact, lineage: Lineage, seen: Seen) -> Version:
    """The same weights may come again from data that has moved or grown, so the record follows the latest run."""
    from glve_cedt.components.inference.probe import Probe
    from glve_cedt.components.inference.stored_model import StoredModel, model_folder
    from glve_cedt.components.serving import pyfunc

    staging = registry.tracker.workspace.cache / "packages" / f"{run.id}-{model.fingerprint}"
    stored = cache(lambda: StoredModel(model.folder, "cpu"))  # not loaded if the version exists
    probe = cache(lambda: Probe.of(stored()))

    def package() -> Path:
        with atomic(staging) as partial:
            save_mlflow_model(partial, model.folder, pyfunc.__name__, pyfunc.REQUIREMENTS, stored().crop_rule)
            data = model_folder(partial)
            probe().save(data)
            Checksums.of(data).save(data)
        return staging

    def answers_alike(version: Version) -> bool:
        """Other code may train the same weights, and yet decode them otherwise."""
        if version.tags.get("code", "") == lineage.code or not registry.has_files(version):
            return True
        theirs = Probe.load(model_folder(registry.download(version)))
        return not (theirs and theirs.first_difference(probe()))

    try:
        version = registry.register(name, model.fingerprint, run, lineage.tags(), package, answers_alike)
    finally:
        remove(staging)
    (seen + Seen.stored(registry, version).having(RELEASE)).store(registry, version)
    return version


def reader_as_model(registry: Registry, reader: Version) -> Version:
    """A registered reader as a version of the released model, where it shares one line of champions with all others."""
    name = registered_name(MODEL, reader.name.endswith(DEMO_SUFFIX))
    Ledger(registry, name)
    if not registry.versions(name):
        # Until now, bare numbers and `candidate` have meant the readers. Copied in order, they keep their meaning.
        candidate = registry.aliases(reader.name).get("candidate")
        for earlier in registry.versions(reader.name):
            copy = _copy_reader(registry, earlier, name)
            if earlier.number == candidate:
                registry.set_alias(name, "candidate", copy.number)
    return _copy_reader(registry, reader, name)


def _copy_reader(registry: Registry, reader: Version, name: str) -> Version:
    return annotate(registry, registry.copy(reader, name), {**reader.tags, "reader": reader})


def export(ref: str, target: Path, workspace: Workspace) -> str:
    """Returns the name of what was exported."""
    target = target.expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not an empty folder. Name a new folder.")
    version = None
    if is_folder(ref):
        source = Path(ref).expanduser().resolve()
        if target.is_relative_to(source):
            raise InputError(f"{target} lies inside the model {source}. Name a folder outside it.")
    else:
        registry = open_registry(workspace, ref)
        version = usable_version(registry, ref)
        source = registry.download(version)

    from glve_cedt.components.inference.predictor import Predictor
    from glve_cedt.components.inference.stored_model import CARD_FILE, model_folder

    predictor = Predictor(source, device="cpu")
    predictor.load_networks()  # a model that doesn't load is not handed on
    with atomic(target) as partial:
        copy_folder(source, partial)
        predictor.model.checksums.save(model_folder(partial))  # earlier releases stored none
        if version:
            (partial / CARD_FILE).write_text(model_card(version), encoding="utf-8")
            if seen := Seen.of(registry, version):
                seen.for_export(workspace).save(partial)
        if not Seen.load(partial):
            log.warning(NOT_TRACED, version or source)
    return str(version or source)


def import_export(registry: Registry, folder: Path, elsewhere: bool = False) -> Version:
    """A model that the registry has already keeps its version. No alias is set.

    With `elsewhere`, its patients are another hospital's, so their ids needn't be matched to this one's.
    """
    from glve_cedt.components.inference.stored_model import CARD_FILE
    from glve_cedt.components.release.audited import Audited

    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Name one that `glve export` wrote, unpacked if it came as an archive."
        )
    for path in folder.rglob("*"):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is a link to a file outside the model's folder. Ask for a copy without links.")
    export = Audited.named(registry, str(folder.absolute()))
    model, stored = export.predictor.model, export.stored
    networks = export.predictor.load_networks()
    if not all(weights.isfinite().all() for network in networks for weights in network.parameters()):
        raise InputError(f"The weights in {folder} are not all finite. Ask for another export.")
    name = registered_name(MODEL, model.synthetic)
    Ledger(registry, name)
    seen = export.seen.from_elsewhere() if elsewhere else export.seen
    if same := registry.versions(name, identity=stored.fingerprint):
        if elsewhere:
            Seen.of(registry, same[0]).from_elsewhere().store(registry, same[0])
        return same[0]
    lineage = Lineage.with_only(
        variant=PAPER_MODEL if not model.reader else DEFAULT_VARIANT if model.writer_description else "reader",
        data="synthetic" if model.synthetic else "real",
        code=f"packaged by glve-cedt {__version__}",
        section=export.section,
        origin=IMPORTED,
    )
    tags = {}
    if (folder / CARD_FILE).is_file():
        card = read_limited(folder / CARD_FILE, MAX_CARD_BYTES, "a model card")
        tags[IMPORTED_CARD_TAG] = card.decode(errors="replace")[:KEPT_OF_A_CARD]
    if model.reader:
        tags[BACKBONE_TAG] = model.reader.ensemble.spec.backbone.name
        tags[FINDINGS_TAG] = findings_text(model.reader.description)
    tracker, run_name = registry.tracker, f"import of {stored.fingerprint[:6]}"
    experiment = tracker.experiment(tracker.experiment_name)
    with (
        tracker.run(experiment, run_name, stored.fingerprint, {"flow": "import", "data": lineage.data}) as run,
        tempfile.TemporaryDirectory(dir=tracker.workspace.running) as staging,
    ):
        files = Path(staging) / "model"
        copy_checked_files(stored.folder, files)
        run.log_params(export.settings(tracker))
        version = register_model(registry, name, run, Artifact(files, stored.fingerprint), lineage, seen)
        run.tag(model_version=version)
    return annotate(registry, version, {key: value for key, value in tags.items() if value})
