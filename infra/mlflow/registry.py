"""Model versions and aliases in MLflow's registry."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.client import DENIED, MISSING, TAKEN, every, files_at, unless
from glve_cedt.infra.mlflow.names import is_ours
from glve_cedt.infra.mlflow.notes import WRITTEN, with_notes
from glve_cedt.infra.mlflow.tracking import Run, Tracker
from glve_cedt.infra.storage.checksums import checked
from glve_cedt.infra.storage.files import atomic, digest, remove
from glve_cedt.infra.storage.locks import exclusive

ALIASES = ("candidate", "champion", "previous")
ARTIFACT = "model"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str
    created: datetime
    tags: Mapping[str, str]
    source: str  # where its files are

    def __str__(self) -> str:
        return f"{self.name}/{self.number}"


class Registry:
    """Model names and tag values must be the project's own words or hashes: they go into queries."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.client = tracker.client

    def register(
        self,
        name: str,
        identity: str,
        run: Run,
        tags: Mapping[str, object],
        package: Callable[[], Path],
        is_same: Callable[[Version], bool] = bool,
    ) -> Version:
        """The version whose files have this fingerprint. If there is none, register the folder that `package` gives.

        `is_same` can tell versions apart that have the same files.
        """
        with exclusive(self.tracker.workspace, f"register-{identity}"):
            same = list(filter(is_same, self.versions(name, identity=identity)))
            if not same:
                run.log_folder(ARTIFACT, package())
                return self._create(
                    name, f"{run.artifact_uri}/{ARTIFACT}", run.id, {**tags, "identity": identity}, is_same
                )
            if not self.has_files(same[0]):
                files_at(same[0].source, self.tracker.uri).log_artifacts(str(package()))
                log.warning("The files of %s were gone from MLflow, and have been put back.", same[0])
            return same[0]

    def copy(self, version: Version, name: str) -> Version:
        """The same files as a version of another registered model. They are not stored again."""
        same = self.versions(name, identity=version.tags["identity"])
        return same[0] if same else self._create(name, version.source, version.run_id, version.tags)

    def _create(
        self, name: str, source: str, run_id: str, tags: Mapping[str, object], is_same: Callable[[Version], bool] = bool
    ) -> Version:
        unless(TAKEN, call=lambda: self.client.create_registered_model(name))
        texts = {key: str(value) for key, value in tags.items()}
        created = self.client.create_model_version(name, source, run_id, tags=texts)
        first = next(filter(is_same, self.versions(name, identity=texts["identity"])))
        if first.number != int(created.version):  # another machine, or a repeated request, came first
            unless(DENIED, call=lambda: self.client.delete_model_version(name, created.version))
        return first

    def names(self) -> list[str]:
        return [model.name for model in every(self.client.search_registered_models) if is_ours(model.name)]

    def versions(self, name: str, **tags: str) -> list[Version]:
        """Oldest first."""
        query = " and ".join([f"name = '{name}'", *(f"tags.{key} = '{value}'" for key, value in tags.items())])
        found = every(partial(self.client.search_model_versions, query))
        return sorted(map(_version, found), key=lambda version: version.number)

    def version(self, name: str, number: int) -> Version | None:
        found = unless(MISSING, call=lambda: self.client.get_model_version(name, str(number)))
        return _version(found) if found else None

    def named(self, version: str) -> Version | None:
        """The version that `str` gave this text for, if it is still there."""
        name, _, number = version.rpartition("/")
        return self.version(name, int(number)) if name and number.isdecimal() else None

    def aliases(self, name: str) -> dict[str, int]:
        model = unless(MISSING, call=lambda: self.client.get_registered_model(name))
        return {alias: int(number) for alias, number in model.aliases.items()} if model else {}

    def set_alias(self, name: str, alias: str, number: int | None) -> None:
        """Deleting an alias takes more than EDIT rights on a server with logins. Without them, it stays."""
        if number is not None:
            self.client.set_registered_model_alias(name, alias, str(number))
        elif alias in self.aliases(name):
            unless(DENIED, call=lambda: self.client.delete_registered_model_alias(name, alias))

    def tag(self, version: Version, tags: Mapping[str, object]) -> Version:
        for key, value in tags.items():
            if version.tags.get(key) != str(value):
                self.client.set_model_version_tag(version.name, str(version.number), key, str(value))
        return _version(self.client.get_model_version(version.name, str(version.number)))

    def describe(self, version: Version, description: str) -> None:
        """A user's own lines stay above it."""
        name, number = version.name, str(version.number)
        current = self.client.get_model_version(name, number)
        rest = f"\n\n`glve models {version}` prints the rest."
        text, written = with_notes(current.description or "", current.tags.get(WRITTEN), description, rest)
        self.client.update_model_version(name, number, text)
        self.client.set_model_version_tag(name, number, WRITTEN, written)

    def attach(self, version: Version, name: str, write: Callable[[Path], None]) -> None:
        """Store the file that `write` puts into a folder beside the version's own files. It may be replaced later."""
        with self._staging(version) as folder:
            write(folder)
            self._beside(version).log_artifact(str(folder / name))

    @contextmanager
    def attached(self, version: Version, name: str) -> Iterator[Path]:
        """Yield a copy of that file, which doesn't exist if the version has none."""
        with self._staging(version) as folder:
            if any(file.path == name for file in self._beside(version).list_artifacts(None)):
                self._beside(version).download_artifacts(name, str(folder))
            yield folder / name

    @contextmanager
    def _staging(self, version: Version) -> Iterator[Path]:
        workspace = self.tracker.workspace
        with exclusive(workspace, f"attached-{version.run_id}"), TemporaryDirectory(dir=workspace.running) as folder:
            yield Path(folder)

    def _beside(self, version: Version) -> Any:
        return files_at(version.source.removesuffix(f"/{ARTIFACT}"), self.tracker.uri)

    def size(self, version: Version, folder: str | None = None) -> int:
        """Of its files, in bytes."""
        entries = files_at(version.source, self.tracker.uri).list_artifacts(folder)
        return sum(self.size(version, entry.path) if entry.is_dir else entry.file_size or 0 for entry in entries)

    def delete(self, version: Version, with_files: bool) -> None:
        """Its run stays, with its scores and its page."""
        self.client.delete_model_version(version.name, str(version.number))
        if with_files and self.has_files(version):
            self._beside(version).delete_artifacts(ARTIFACT)

    def has_files(self, version: Version) -> bool:
        return bool(files_at(version.source, self.tracker.uri).list_artifacts(None))

    def download(self, version: Version) -> Path:
        """The version's folder, from the cache if a whole copy is there."""
        workspace = self.tracker.workspace
        folder = workspace.cache / "models" / digest(version.run_id, version.tags.get("identity"))
        with exclusive(workspace, f"download-{folder.name}"):
            if folder.exists() and not _is_whole(folder / ARTIFACT, version):
                log.warning("The cached copy of %s is damaged, so it is fetched again.", version)
                remove(folder)
            if not folder.exists():
                self._fetch(version, folder)
        return folder / ARTIFACT

    def _fetch(self, version: Version, folder: Path) -> None:
        if not self.has_files(version):
            raise InputError(
                f"The files of {version} are gone from {version.source}, as happens when its run is deleted "
                "and `mlflow gc` is run. The command that trained it puts them back. Or name another version."
            )
        with atomic(folder) as new:
            (new / ARTIFACT).mkdir(parents=True)
            files_at(version.source, self.tracker.uri).download_artifacts("", str(new / ARTIFACT))
            if not _is_whole(new / ARTIFACT, version):
                raise InputError(
                    f"The files of {version} in {version.source} are damaged: they fail their checksum. Restore them, "
                    "or delete them and run the command that trained it. Or name another version."
                )


def _is_whole(folder: Path, version: Version) -> bool:
    """A version's identity is the fingerprint of its weights and their descriptions, in every release."""
    data = next(folder.glob("data/*/"), folder)  # inside an MLflow model
    try:
        return checked(data).fingerprint == version.tags["identity"]
    except InputError:
        return False


def _version(record: Any) -> Version:
    created = datetime.fromtimestamp(record.creation_timestamp / 1000, UTC)
    tags = {key: value for key, value in record.tags.items() if key != WRITTEN}
    return Version(record.name, int(record.version), record.run_id, created, tags, record.source)
