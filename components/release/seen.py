"""The studies that a model has seen. A version's are in its manifests, and an export has hashes of them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import or_
from pathlib import Path

from glve_cedt.components.data.leakage import already_seen
from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.data.patients import OwnPatients, hashed_patient, is_own
from glve_cedt.components.data.records import Manifest, Study
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Registry, Version
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.patient_key import CONSEQUENCE, VARIABLE, key_check, patient_key
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

FORMAT_VERSION = 2  # 1 lacks the patients
SEEN_FILE = "seen.json"
DIGITS = 12  # of a SHA-256


@dataclass(frozen=True)
class SeenStudies:
    with_reports: list[Study]  # of every split
    with_labels: list[Study]
    workspace: Workspace
    key_check: str = ""  # of the key that hashed its DICOM patients
    parent: "SeenStudies | None" = None  # while that version and its manifests are still there
    inherited: "SeenFiles | None" = None  # the parent's hashes, or those that an imported model came with

    @classmethod
    def of(cls, registry: Registry, version: Version) -> "SeenStudies":
        lineage, workspace = Lineage.of(version), registry.tracker.workspace
        manifests = [manifest_of(version, workspace, uri) for uri in json.loads(lineage.label_manifests or "[]")]
        if not any(manifest.dataset == "chestxray14" for manifest in manifests):
            manifests += _pretrained_on(registry, lineage.extractor)
        with_reports = read_studies(manifest_of(version, workspace)) if lineage.manifest else []
        with_labels = [study for manifest in manifests for study in read_studies(manifest)]
        parent = None
        if (earlier := registry.named(lineage.parent)) and earlier.created < version.created:
            with suppress(InputError):
                parent = cls.of(registry, earlier)
        inherited = SeenFiles.load(registry.download(version)) if lineage.parent or lineage.origin else None
        return cls(with_reports, with_labels, workspace, lineage.patient_key_check, parent, inherited)

    @property
    def training_reports(self) -> list[Study]:
        """Under ids that no other study has, so that they can give a scoring protocol its vocabulary."""
        return [replace(study, id=f"{study.id} of the model") for study in self.with_reports if study.split == "train"]

    def in_splits(self, *splits: str) -> list[Study]:
        own = [study for study in (*self.with_reports, *self.with_labels) if study.split in splits]
        return own + (self.parent.in_splits(*splits) if self.parent else [])

    def among(self, studies: Sequence[Study], split: str) -> list[bool]:
        """For each study, whether that split has its patient or one of its pictures."""
        self.require_its_key(studies)
        seen = already_seen(studies, self.in_splits(split), self.workspace)
        return list(map(or_, seen, self.inherited.among(studies, split))) if self.inherited else seen

    def require_its_key(self, studies: Sequence[Study]) -> None:
        """A version may come from another machine, whose workspace had a key of its own."""
        if self.key_check and any(map(is_own, studies)) and self.key_check != key_check(patient_key(self.workspace)):
            raise InputError(
                f"The model's DICOM patients were hashed with another key than this workspace's. {CONSEQUENCE} "
                f"Set {VARIABLE} to the content of the patient.key that it was trained with, in a new workspace."
            )


@dataclass(frozen=True)
class SeenFiles:
    """An export's record. It recognises an image only in the very same file, and a patient only with the same key."""

    checksums: dict[str, list[str]]  # their starts, by split
    patients: dict[str, list[str]] = field(default_factory=dict)  # of the user's own sources: keyed hashes, by split

    @classmethod
    def of(cls, seen: "SeenStudies | SeenFiles") -> "SeenFiles":
        if isinstance(seen, SeenFiles):
            return seen
        checksums, patients = {}, {}
        for split in ("train", "val"):
            studies = seen.in_splits(split)
            checksums[split] = sorted({image.sha256[:DIGITS] for study in studies for image in study.images})
            if users_studies := list(filter(is_own, studies)):
                key = patient_key(seen.workspace)
                patients[split] = sorted({hashed_patient(study, key) for study in users_studies})
            if seen.inherited:
                checksums[split] = sorted({*checksums[split], *seen.inherited.checksums[split]})
                patients[split] = sorted({*patients.get(split, ()), *seen.inherited.patients.get(split, ())})
        return cls(checksums, patients)

    @classmethod
    def load(cls, folder: Path) -> "SeenFiles | None":
        if not (folder / SEEN_FILE).is_file():
            return None
        with read_description(folder / SEEN_FILE, cls, FORMAT_VERSION) as seen:
            return seen

    def save(self, folder: Path) -> None:
        write_description(folder / SEEN_FILE, self, FORMAT_VERSION)

    def among(self, studies: Sequence[Study], split: str) -> list[bool]:
        """For each study, whether that split has its patient, or a file of its patient's."""
        checksums, hashes = set(self.checksums[split]), self.patients.get(split, [])
        people = {study.person for study in studies for image in study.images if image.sha256[:DIGITS] in checksums}
        own_patients = OwnPatients(hashes, patient_key(Workspace.current()) if hashes else None)
        return [study.person in people or study in own_patients for study in studies]


def manifest_of(version: Version, workspace: Workspace, uri: str | None = None) -> Manifest:
    """The manifest of the version's studies with reports, unless `uri` names another of its manifests."""
    try:
        return read_manifest(local_copy(uri or Lineage.of(version).manifest, workspace))
    except InputError as error:
        raise InputError(
            f"The manifest that {version} was trained on can't be read: {error} "
            "To use a version from another machine, train with the setting storage.uri."
        ) from None


def _pretrained_on(registry: Registry, extractor: str) -> list[Manifest]:
    """An extractor records only its data's fingerprint, so this finds the manifest where it was pretrained."""
    version = registry.named(extractor)
    if not version:
        return []
    paths = registry.tracker.workspace.manifests.glob(f"chestxray14-{version.tags['fingerprint']}*")
    return [read_manifest(path) for path in sorted(paths) if "excluded" not in path.name][:1]
