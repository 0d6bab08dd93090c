"""MLflow's registry: the models' names, their versions and aliases, and the history of champions.

Any number of workers can change that history at the same time. MLflow's aliases have no compare-and-set, but a run's
parameter can be written only once. So each change of champion is a numbered parameter of one run, the ledger, and of
two workers that claim the same number, one loses and has to look again. The aliases are then set from the last entry.
If a crash left them out of date, the next read repairs them.
"""

import json
import logging
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.tracking import (
    DENIED,
    INVALID,
    MISSING,
    TAKEN,
    WRITTEN,
    Run,
    Tracker,
    TrackingError,
    every,
    unless,
    with_notes,
)
from glve_cedt.infra.storage.descriptions import checked
from glve_cedt.infra.storage.files import atomic, digest, remove
from glve_cedt.infra.storage.workspace import exclusive

NAME_VARIABLE = "GLVE_MODEL_NAME"
USUAL_NAME = "glve-cedt"
NAME = r"[a-z][a-z0-9_.-]*"  # it goes into queries
DEMO_SUFFIX = "-demo"
MODEL, READER, EXTRACTOR = "model", "reader", "extractor"  # the kinds
ABLATION, REPRODUCE = "ablation", "reproduce"  # the prefixes of what is never released

ALIASES = ("candidate", "champion", "previous")
ARTIFACT = "model"

LEDGER_FORMAT = 1
LEDGER_EXPERIMENT = "{}-releases"  # after the experiment of the runs
SETTLING_SECONDS, LOOK_SECONDS = 2, 0.25
REMEMBERED = 200  # champions to roll back through; more would not fit in an MLflow parameter

log = logging.getLogger(__name__)


def registered_name(kind: str, synthetic: bool = False, prefix: str | None = None) -> str:
    """With a `prefix`, `kind` may be a variant too."""
    model = _model_name()
    if prefix:
        name = f"{prefix}-{kind}" if model == USUAL_NAME else f"{model}-{prefix}-{kind}"
    elif kind == MODEL:
        name = model
    else:
        name = f"glve-{kind}" if model == USUAL_NAME else f"{model}-{kind}"
    return name + DEMO_SUFFIX if synthetic else name


def is_kind(name: str, kind: str) -> bool:
    return name.removesuffix(DEMO_SUFFIX) == registered_name(kind)


def is_ours(name: str) -> bool:
    prefixes = tuple(registered_name("", prefix=prefix) for prefix in (ABLATION, REPRODUCE))
    is_unreleased = name.startswith(prefixes) and bool(re.fullmatch(NAME, name))
    return is_unreleased or any(is_kind(name, kind) for kind in (MODEL, READER, EXTRACTOR))


def _model_name() -> str:
    name = os.environ.get(NAME_VARIABLE, "").strip() or USUAL_NAME
    if not re.fullmatch(NAME, name) or len(name) > 200 or name.endswith(DEMO_SUFFIX):
        raise InputError(
            f"{NAME_VARIABLE} is {name[:100]!r}. Give it lower-case letters, digits, _, - and ., such as "
            f"main.cxr.reports, and don't end it with {DEMO_SUFFIX}."
        )
    return name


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
                source = f"{run.artifact_uri}/{ARTIFACT}"
                return self._create(name, source, run.id, {**tags, "identity": identity}, is_same)
            if not self.has_files(same[0]):
                self.tracker.files_at(same[0].source).log_artifacts(str(package()))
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

    def model(self, name: str) -> Any:
        """MLflow's record of a registered model, or None."""
        return unless(MISSING, call=lambda: self.client.get_registered_model(name))

    def aliases(self, name: str) -> dict[str, int]:
        model = self.model(name)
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
        return self.tracker.files_at(version.source.removesuffix(f"/{ARTIFACT}"))

    def size(self, version: Version, folder: str | None = None) -> int:
        """Of its files, in bytes."""
        entries = self.tracker.files_at(version.source).list_artifacts(folder)
        return sum(self.size(version, entry.path) if entry.is_dir else entry.file_size or 0 for entry in entries)

    def delete(self, version: Version, with_files: bool) -> None:
        """Its run stays, with its scores and its page."""
        self.client.delete_model_version(version.name, str(version.number))
        if with_files and self.has_files(version):
            self._beside(version).delete_artifacts(ARTIFACT)

    def has_files(self, version: Version) -> bool:
        return bool(self.tracker.files_at(version.source).list_artifacts(None))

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
            self.tracker.files_at(version.source).download_artifacts("", str(new / ARTIFACT))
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


@dataclass(frozen=True)
class ChampionHistory:
    entries: int  # the number of changes in the ledger
    champions: tuple[int, ...]  # the versions that were champion and not rolled back, the present one last
    withdrawn: int | None = None  # the last champion, if it or its alias has since been deleted in MLflow itself

    @property
    def champion(self) -> int | None:
        return self.champions[-1] if self.champions else None

    @property
    def previous(self) -> int | None:
        return self.champions[-2] if len(self.champions) > 1 else None


class Ledger:
    def __init__(self, registry: Registry, name: str) -> None:
        """Create the registered model if it is new. Only one worker can, and its run becomes the ledger."""
        self.registry = registry
        self.client = registry.client
        self.name = name
        model = registry.model(name)
        if not model or not self._exists(model.tags.get("ledger")):
            experiment = registry.tracker.experiment(LEDGER_EXPERIMENT.format(registry.tracker.experiment_name))
            run_id = self.client.create_run(experiment, run_name=name).info.run_id
            self.client.set_terminated(run_id)
            if model:
                self.client.set_registered_model_tag(name, "ledger", run_id)
            elif not unless(TAKEN, call=lambda: self.client.create_registered_model(name, {"ledger": run_id})):
                unless(DENIED, call=lambda: self.client.delete_run(run_id))
            model = self.client.get_registered_model(name)
        self.run_id = model.tags["ledger"]

    @staticmethod
    def is_kept(registry: Registry, name: str) -> bool:
        model = registry.model(name)
        return bool(model and "ledger" in model.tags)

    def read(self, settling_seconds: float = SETTLING_SECONDS) -> ChampionHistory:
        history, was_applied = self._last()
        if not was_applied:
            history = self._apply()
        aliases = self.registry.aliases(self.name)
        champion = aliases.get("champion")
        if champion == history.champion or (champion and not was_applied):
            return history
        if champion in history.champions and settling_seconds > 0:
            # A worker that lags may have set an earlier entry's alias just now. Unlike a user's change, it undoes that.
            time.sleep(LOOK_SECONDS)
            return self.read(settling_seconds - LOOK_SECONDS)
        if champion:  # someone moved the alias in MLflow itself, or the ledger is new. The alias wins, as it is served.
            earlier = history.champions
            if not earlier and aliases.get("previous", champion) != champion:
                earlier = (aliases["previous"],)
            return ChampionHistory(history.entries, (*earlier, champion))
        remaining = {version.number for version in self.registry.versions(self.name)} - {history.champion}
        kept = tuple(number for number in history.champions if number in remaining)
        return ChampionHistory(history.entries, kept, withdrawn=history.champion)

    def write(self, seen: ChampionHistory, champions: tuple[int, ...]) -> bool:
        """Record `champions`, unless another worker has changed the history since it was `seen`."""
        if not self.registry.tracker.get(self.run_id):  # someone deleted it, or its experiment
            experiment_id = self.client.get_run(self.run_id).info.experiment_id
            self.registry.tracker.experiment(self.client.get_experiment(experiment_id).name)
            self.client.restore_run(self.run_id)
        key = _key(seen.entries + 1)
        entry = json.dumps({"format_version": LEDGER_FORMAT, "line": champions[-REMEMBERED:], "id": uuid.uuid4().hex})
        try:
            self.client.log_param(self.run_id, key, entry)
        except TrackingError:
            if key not in self.client.get_run(self.run_id).data.params:
                raise
        won = self.client.get_run(self.run_id).data.params[key] == entry
        self._apply()
        return won

    def _exists(self, run_id: str | None) -> bool:
        return bool(run_id and unless(MISSING, call=lambda: self.client.get_run(run_id)))

    def _last(self) -> tuple[ChampionHistory, bool]:
        """Return the history in the last entry, and whether the aliases have been set from it."""
        data = self.client.get_run(self.run_id).data
        if not data.params:
            return ChampionHistory(0, ()), True
        key = _key(len(data.params))
        entry = json.loads(data.params[key])
        if entry["format_version"] > LEDGER_FORMAT:
            raise InputError(f"A later release of glve-cedt chose the champion of {self.name}. Upgrade this one.")
        return ChampionHistory(len(data.params), tuple(entry["line"])), key in data.tags

    def _apply(self) -> ChampionHistory:
        """Set the aliases from the last entry. Repeat if a newer one came in, whose aliases we may have undone."""
        history, _ = self._last()
        while True:
            self._set_alias("previous", history.previous)
            self._set_alias("champion", history.champion)
            latest, _ = self._last()
            if latest == history:
                break
            history = latest
        key = _key(history.entries)
        unless(INVALID, "BAD_REQUEST", call=lambda: self.client.set_tag(self.run_id, key, "applied"))
        return history

    def _set_alias(self, alias: str, number: int | None) -> None:
        if number and not self.registry.version(self.name, number):  # the version has been deleted
            number = None
        try:
            self.registry.set_alias(self.name, alias, number)
        except TrackingError:  # two workers inserted the same alias at once; the second try is an update
            self.registry.set_alias(self.name, alias, number)


def _key(entry: int) -> str:
    return f"change_{entry:06}"
