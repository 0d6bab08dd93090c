"""Who is champion, agreed between any number of workers.

MLflow's aliases have no compare-and-set, but a run's parameter can be written only once. So each change of champion
is a numbered parameter of one run, and of two workers that claim the same number, one loses and has to look again.
The aliases follow the last entry, and whoever finds that a crash left them behind brings them up to date.
"""

import json
import uuid
from dataclasses import dataclass

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.client import INVALID, MISSING, TAKEN, TrackingError, unless
from glve_cedt.infra.mlflow.registry import Registry

FORMAT_VERSION = 1
EXPERIMENT = "glve-cedt-releases"
REMEMBERED = 200  # champions to roll back through; more would not fit in an MLflow parameter


@dataclass(frozen=True)
class ChampionHistory:
    entries: int  # the changes that the ledger holds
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
        """Creates the registered model if it is new: its unique name settles which run is the ledger."""
        self.registry = registry
        self.client = registry.client
        self.name = name
        model = unless(MISSING, call=lambda: self.client.get_registered_model(name))
        if not model or not self._exists(model.tags.get("ledger")):
            run_id = self.client.create_run(registry.tracker.experiment(EXPERIMENT), run_name=name).info.run_id
            self.client.set_terminated(run_id)
            if model:
                self.client.set_registered_model_tag(name, "ledger", run_id)
            elif not unless(TAKEN, call=lambda: self.client.create_registered_model(name, {"ledger": run_id})):
                self.client.delete_run(run_id)
            model = self.client.get_registered_model(name)
        self.run_id = model.tags["ledger"]

    @staticmethod
    def is_kept(registry: Registry, name: str) -> bool:
        model = unless(MISSING, call=lambda: registry.client.get_registered_model(name))
        return bool(model and "ledger" in model.tags)

    def read(self) -> ChampionHistory:
        history, applied = self._last()
        if not applied:
            history = self._apply()
        aliases = self.registry.aliases(self.name)
        champion = aliases.get("champion")
        if champion == history.champion or (not applied and champion):
            return history
        if champion:  # someone moved the alias in MLflow itself, or the ledger is new. What is served is the champion.
            earlier = history.champions or ([aliases["previous"]] if "previous" in aliases else [])
            return ChampionHistory(history.entries, (*earlier, champion))
        remaining = {version.number for version in self.registry.versions(self.name)} - {history.champion}
        kept = tuple(number for number in history.champions if number in remaining)
        return ChampionHistory(history.entries, kept, withdrawn=history.champion)

    def write(self, seen: ChampionHistory, champions: tuple[int, ...]) -> bool:
        """Record `champions`, unless another worker has changed the history since it was `seen`."""
        if not self.registry.tracker.get(self.run_id):  # someone deleted it, or its experiment
            self.registry.tracker.experiment(EXPERIMENT)
            self.client.restore_run(self.run_id)
        key = _key(seen.entries + 1)
        entry = json.dumps({"format_version": FORMAT_VERSION, "line": champions[-REMEMBERED:], "id": uuid.uuid4().hex})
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
        data = self.client.get_run(self.run_id).data
        if not data.params:
            return ChampionHistory(0, ()), True
        key = _key(len(data.params))
        entry = json.loads(data.params[key])
        if entry["format_version"] > FORMAT_VERSION:
            raise InputError(f"A later release of glve-cedt chose the champion of {self.name}. Upgrade this one.")
        return ChampionHistory(len(data.params), tuple(entry["line"])), key in data.tags

    def _apply(self) -> ChampionHistory:
        """Repeats until no entry came in meanwhile, since our writes may have landed on top of a later one's."""
        history = None
        while history != (history := self._last()[0]):
            for alias, number in (("previous", history.previous), ("champion", history.champion)):
                self._set_alias(alias, number if number and self.registry.version(self.name, number) else None)
        key = _key(history.entries)
        unless(INVALID, "BAD_REQUEST", call=lambda: self.client.set_tag(self.run_id, key, "applied"))
        return history

    def _set_alias(self, alias: str, number: int | None) -> None:
        try:
            self.registry.set_alias(self.name, alias, number)
        except TrackingError:  # two workers inserted the same alias at once; the second try is an update
            self.registry.set_alias(self.name, alias, number)


def _key(entry: int) -> str:
    return f"change_{entry:06}"
