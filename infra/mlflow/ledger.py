"""The history of champions, which any number of workers can change safely at the same time.

MLflow's aliases have no compare-and-set, but a run's parameter can be written only once. So each change of champion
is a numbered parameter of one run, and of two workers that claim the same number, one loses and has to look again.
The aliases are then set from the last entry. If a crash left them out of date, the next read repairs them.
"""

import json
import time
import uuid
from dataclasses import dataclass

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.client import DENIED, INVALID, MISSING, TAKEN, TrackingError, unless
from glve_cedt.infra.mlflow.registry import Registry

FORMAT_VERSION = 1
EXPERIMENT = "{}-releases"  # after the experiment of the runs
SETTLING_SECONDS, LOOK_SECONDS = 2, 0.25
REMEMBERED = 200  # champions to roll back through; more would not fit in an MLflow parameter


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
        model = unless(MISSING, call=lambda: self.client.get_registered_model(name))
        if not model or not self._exists(model.tags.get("ledger")):
            experiment = registry.tracker.experiment(EXPERIMENT.format(registry.tracker.experiment_name))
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
        model = unless(MISSING, call=lambda: registry.client.get_registered_model(name))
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
        """Return the history in the last entry, and whether the aliases have been set from it."""
        data = self.client.get_run(self.run_id).data
        if not data.params:
            return ChampionHistory(0, ()), True
        key = _key(len(data.params))
        entry = json.loads(data.params[key])
        if entry["format_version"] > FORMAT_VERSION:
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
