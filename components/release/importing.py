"""Registering an exported folder. Only its weights and descriptions are taken: its code is neither run nor kept."""

import tempfile
from pathlib import Path

from glve_cedt import __version__
from glve_cedt.components.inference.stored_model import CARD_FILE
from glve_cedt.components.release.audited import Audited
from glve_cedt.components.release.card import annotate
from glve_cedt.components.release.lineage import BACKBONE_TAG, FINDINGS_TAG, IMPORTED, IMPORTED_CARD_TAG, Lineage
from glve_cedt.components.release.packaging import register_model
from glve_cedt.components.release.reader_card import findings_text
from glve_cedt.components.release.seen import Seen
from glve_cedt.infra.config.presets import DEFAULT_VARIANT, PAPER_MODEL
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.ledger import Ledger
from glve_cedt.infra.mlflow.names import MODEL, registered_name
from glve_cedt.infra.mlflow.registry import Registry, Version
from glve_cedt.infra.steps.context import Artifact
from glve_cedt.infra.storage.checksums import copy_checked_files
from glve_cedt.infra.storage.files import read_limited

MAX_CARD_BYTES = 2**20
KEPT_OF_A_CARD = 30_000  # characters


def import_export(registry: Registry, folder: Path, elsewhere: bool = False) -> Version:
    """A model that the registry has already keeps its version. No alias is set.

    With `elsewhere`, its patients are another hospital's, so their ids needn't be matched to this one's.
    """
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Name one that `glve export` wrote, unpacked if it came as an archive."
        )
    for path in folder.rglob("*"):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is a link to a file outside the model's folder. Ask for a copy without links.")
    export = Audited.named(registry, str(folder.absolute()))
    model, stored = export.predictor.model, export.stored
    if not all(
        weights.isfinite().all() for network in export.predictor.load_networks() for weights in network.parameters()
    ):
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
    tags = {IMPORTED_CARD_TAG: _card_in(folder)}
    if model.reader:
        tags |= {
            BACKBONE_TAG: model.reader.ensemble.spec.backbone.name,
            FINDINGS_TAG: findings_text(model.reader.description),
        }
    tracker, run_tags = registry.tracker, {"flow": "import", "data": lineage.data}
    with (
        tracker.run(
            tracker.experiment(tracker.experiment_name),
            f"import of {stored.fingerprint[:6]}",
            stored.fingerprint,
            run_tags,
        ) as run,
        tempfile.TemporaryDirectory(dir=tracker.workspace.running) as staging,
    ):
        files = Path(staging) / "model"
        copy_checked_files(stored.folder, files)
        run.log_params(export.settings(tracker))
        version = register_model(registry, name, run, Artifact(files, stored.fingerprint), lineage, seen)
        run.tag(model_version=version)
    return annotate(registry, version, {key: value for key, value in tags.items() if value})


def _card_in(folder: Path) -> str:
    if not (folder / CARD_FILE).is_file():
        return ""
    return read_limited(folder / CARD_FILE, MAX_CARD_BYTES, "a model card").decode(errors="replace")[:KEPT_OF_A_CARD]
