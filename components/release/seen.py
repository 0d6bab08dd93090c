"""Whom a version was trained, tuned and gated on. It is stored with the version, and travels with its export.

The record holds only hashes. While its manifests can be read, it also knows a picture that was encoded again.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.leakage import OwnPatients, already_seen, hashed_patient, is_own, numbering_of
from glve_cedt.components.data.manifest import read_manifest, read_studies
from glve_cedt.components.data.records import Manifest, Study
from glve_cedt.components.data.splits import is_reserved
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import EXTRACTOR, Registry, Version, is_kind
from glve_cedt.infra.storage.descriptions import read_description, write_description
from glve_cedt.infra.storage.files import digest
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import CONSEQUENCE, VARIABLE, Workspace, key_check, patient_key

FORMAT_VERSION = 3  # see `_from_splits`
SEEN_FILE = "seen.json"
DIGITS = 12  # of a SHA-256
# The roles. TRAIN set its weights and thresholds, and VAL its epochs and seed. GATE was kept back from both.
# RELEASE is the outside set that the gate released it on, where one took the place of the GATE studies.
TRAIN, VAL, TEST, GATE, RELEASE = "train", "val", "test", "gate", "release"
NOT_TRACED = "%s doesn't record what it was trained on, so no study is left out as seen. Ask for a new export."
OTHER_KEY = (
    f"The model's patients were hashed with another key than this workspace's. {CONSEQUENCE} Set {VARIABLE} to that "
    "key, in a new workspace. If the model is another hospital's, say so: `glve import FOLDER --elsewhere`."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Group:
    """The studies of one manifest that have one role."""

    role: str
    files: list[str]  # the starts of their images' checksums
    own_patients: list[str]  # keyed hashes
    public_patients: list[str]
    key_check: str = ""  # of the key that hashed `own_patients`
    manifest: str = ""  # its address
    sources: tuple[DataSource, ...] = ()  # where another machine finds the images
    inherited: bool = False  # from a parent, a reused extractor or an export
    elsewhere: bool = False  # the user has said that its patients are another hospital's

    @classmethod
    def of(cls, role: str, studies: Sequence[Study], workspace: Workspace, **others: Any) -> "Group":
        own = list(filter(is_own, studies))
        key = patient_key(workspace) if own else b""
        return cls(
            role,
            files=sorted({image.sha256[:DIGITS] for study in studies for image in study.images}),
            own_patients=sorted({hashed_patient(study, key) for study in own}),
            public_patients=sorted({digest(study.person) for study in studies if not is_own(study)}),
            key_check=key_check(key) if own else "",
            **others,
        )

    def studies(self, workspace: Workspace) -> list[Study]:
        files = set(self.files)
        return [study for study in _studies_at(self.manifest, workspace) if study.images[0].sha256[:DIGITS] in files]

    def studies_if_readable(self, workspace: Workspace) -> list[Study]:
        with suppress(InputError):
            return self.studies(workspace) if self.manifest else []
        return []


@dataclass(frozen=True)
class Seen:
    groups: tuple[Group, ...] = ()

    @classmethod
    def in_manifests(
        cls, addresses: Iterable[str], role_of: Callable[[Study], str], workspace: Workspace, **others: Any
    ) -> "Seen":
        groups = []
        for address in addresses:
            by_role = defaultdict(list)
            for study in _studies_at(address, workspace):
                by_role[role_of(study)].append(study)
            for role, studies in by_role.items():
                groups.append(Group.of(role, studies, workspace, manifest=address, **others))
        return cls(tuple(groups))

    @classmethod
    def of(cls, registry: Registry, version: Version) -> "Seen":
        """It is empty for a version whose export had no record."""
        seen = cls.stored(registry, version) or _from_tags(registry, version)
        sources = tuple(Lineage.of(version).data_sources())  # tags follow a workspace that has moved, and files don't
        return cls(tuple(group if group.role == RELEASE else replace(group, sources=sources) for group in seen.groups))

    @classmethod
    def stored(cls, registry: Registry, version: Version) -> "Seen":
        with registry.attached(version, SEEN_FILE) as path:
            return cls.load(path.parent)

    @classmethod
    def load(cls, folder: Path) -> "Seen":
        if not (folder / SEEN_FILE).is_file():
            return cls()
        with read_description(folder / SEEN_FILE, cls, FORMAT_VERSION, _from_splits) as seen:
            return seen

    def save(self, folder: Path) -> None:
        write_description(folder / SEEN_FILE, self, FORMAT_VERSION)

    def store(self, registry: Registry, version: Version) -> None:
        registry.attach(version, SEEN_FILE, self.save)

    def __bool__(self) -> bool:
        return bool(self.groups)

    def __add__(self, other: "Seen") -> "Seen":
        return Seen((*self.groups, *(group for group in other.groups if group not in self.groups)))

    def having(self, *roles: str) -> "Seen":
        return Seen(tuple(group for group in self.groups if group.role in roles))

    @property
    def own(self) -> "Seen":
        return Seen(tuple(group for group in self.groups if not group.inherited))

    @property
    def handed_down(self) -> "Seen":
        """What a model inherits when it starts from this one's weights."""
        return Seen(tuple(replace(group, inherited=True) for group in self.having(TRAIN, VAL, GATE).groups))

    @property
    def released_on(self) -> "Seen":
        return self.own.having(RELEASE) or self.own.having(GATE)

    def for_export(self, workspace: Workspace) -> "Seen":
        """Without any address. A table's patients are hashed anew, since a worker with another key may have done it."""
        groups = []
        for group in self.handed_down.groups:
            studies = group.studies_if_readable(workspace)
            hashed = group if _needs_its_key(studies) else Group.of(group.role, studies, workspace, inherited=True)
            groups.append(replace(hashed, manifest="", sources=(), elsewhere=False))
        return Seen(tuple(groups))

    def from_elsewhere(self) -> "Seen":
        return Seen(tuple(replace(group, elsewhere=True) for group in self.groups))

    def studies(self, workspace: Workspace) -> list[Study]:
        return [study for group in self.groups for study in group.studies(workspace)]

    def among(self, studies: Sequence[Study], workspace: Workspace) -> list[bool]:
        """For each study, whether the record has its patient, or a picture of its patient's."""
        stored = [group.studies_if_readable(workspace) for group in self.groups]
        by_hash = [group for group, of_group in zip(self.groups, stored, strict=True) if _needs_its_key(of_group)]
        own_patients = _own_patients(by_hash, studies, workspace)
        files = {file for group in self.groups for file in group.files}
        public = {patient for group in by_hash for patient in group.public_patients}
        people = {study.person for study in studies for image in study.images if image.sha256[:DIGITS] in files}
        in_manifests = already_seen(studies, [study for of_group in stored for study in of_group], workspace)
        return [
            is_there or study.person in people or study in own_patients or digest(study.person) in public
            for study, is_there in zip(studies, in_manifests, strict=True)
        ]

    def new_among(self, studies: Sequence[Study], workspace: Workspace) -> list[Study]:
        return [study for study, is_seen in zip(studies, self.among(studies, workspace), strict=True) if not is_seen]


def _needs_its_key(stored: Sequence[Study]) -> bool:
    """Only a manifest of tables has its patients' ids as they are."""
    return not stored or any(study.kind == "dicom" for study in stored)


def _own_patients(groups: Sequence[Group], studies: Sequence[Study], workspace: Workspace) -> OwnPatients:
    """It refuses studies that may be of patients who were hashed with another key."""
    groups = [group for group in groups if group.own_patients]
    numberings = {numbering_of(study.patient) for study in studies if is_own(study)}
    if not (groups and numberings):
        return OwnPatients((), None)
    key = patient_key(workspace)
    checks = {
        group.key_check
        for group in groups
        if not (group.elsewhere or numberings.isdisjoint(["", *map(numbering_of, group.own_patients)]))
    }
    if checks - {"", key_check(key)}:
        raise InputError(OTHER_KEY)
    if "" in checks:
        log.warning("The export doesn't say which key hashed its patients. If it was another, export it again.")
    return OwnPatients((patient for group in groups for patient in group.own_patients), key)


def manifest_at(address: str, workspace: Workspace) -> Manifest:
    """A manifest is named by its content, so this workspace's own copy serves even after the workspace has moved."""
    own = workspace.manifests / Path(address).name
    try:
        return read_manifest(own if own.is_file() else local_copy(address, workspace))
    except InputError as error:
        raise InputError(
            f"A manifest of the model's studies can't be read: {error} "
            "To use a version from another machine, train with the setting storage.uri."
        ) from None


def _studies_at(address: str, workspace: Workspace) -> list[Study]:
    return _read_once(manifest_at(address, workspace).path)


@lru_cache(maxsize=4)
def _read_once(manifest: Path) -> list[Study]:
    return read_studies(read_manifest(manifest))


def _from_splits(stored: dict[str, Any]) -> None:
    """Formats 1 and 2 have the files of `train` and `val`. Format 2 has their patients too, but not the key's check."""
    patients = stored.get("patients", {})
    stored["groups"] = [
        asdict(Group(split, files, patients.get(split, []), public_patients=[], inherited=True))
        for split, files in stored["checksums"].items()
    ]


def _from_tags(registry: Registry, version: Version) -> Seen:
    """The record of a version that was registered without one, from the manifests that its tags name."""
    workspace, lineage = registry.tracker.workspace, Lineage.of(version)
    if is_kind(version.name, EXTRACTOR):
        paths = sorted(workspace.manifests.glob(f"chestxray14-{lineage.fingerprint}*"))
        addresses = [str(path) for path in paths if "excluded" not in path.name][:1]
        return Seen.in_manifests(addresses, lambda study: study.split, workspace)

    def role_of(study: Study) -> str:
        is_kept_back = study.split == VAL and is_reserved(study.patient, float(lineage.gate_reserve or 0))
        return GATE if is_kept_back else study.split

    with_labels = json.loads(lineage.label_manifests or "[]")
    seen = Seen.in_manifests([lineage.manifest] if lineage.manifest else with_labels, role_of, workspace)
    if lineage.manifest:
        seen += Seen.in_manifests(with_labels, lambda study: study.split, workspace)
    if lineage.patient_key_check:
        seen = Seen(tuple(replace(group, key_check=lineage.patient_key_check) for group in seen.groups))
    seen += _handed_down(registry, lineage.extractor, version)
    if lineage.parent or lineage.origin:  # its folder has the hashes of an export, or of a parent that is gone
        seen += _handed_down(registry, lineage.parent, version) or Seen.load(registry.download(version))
    return seen


def _handed_down(registry: Registry, name: str, heir: Version) -> Seen:
    earlier = registry.named(name)
    with suppress(InputError):
        return Seen.of(registry, earlier).handed_down if earlier and earlier.created < heir.created else Seen()
    return Seen()
