"""Finding the model that a user names: an alias, a version number, `name/version`, `name@alias` or a folder.

A server follows its alias, so that it takes up a promotion or a rollback without a restart.
"""

import logging
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from glve_cedt.components.release.lineage import ADAPTED, Lineage, is_refused
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.mlflow.registry import (
    ALIASES,
    DEMO_SUFFIX,
    MODEL,
    READER,
    ChampionHistory,
    Ledger,
    Registry,
    Version,
    registered_name,
)
from glve_cedt.infra.mlflow.tracking import Tracker, has_store
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from glve_cedt.components.inference.predictor import Predictor

Opened = TypeVar("Opened", bound="Predictor")
REFERENCE = re.compile(
    r"(?:models:/)?(?:(?P<name>[\w.-]+)[/@])?@?(?:v?(?P<number>\d{1,9})|(?P<alias>[\w-]+))", re.ASCII
)
NO_MODEL = "No model is registered yet. Train one with `glve run` or `glve demo`, or name an exported folder."
REPLACED = "replaced_candidate"  # a version's tag

log = logging.getLogger(__name__)


class RefusedVersion(InputError):
    def __init__(self, version: Version) -> None:
        super().__init__(
            f"The gate has refused {version}, so it is used only by its number: --model {version.number}. "
            "`glve models` lists the versions."
        )
        self.version = str(version)


def open_model(
    ref: str | int | Path, style: str | None = None, input_check: bool = True, device: str = "auto"
) -> "Predictor":
    """Each network is loaded only when an answer needs it."""
    folder, name = locate(ref)
    from glve_cedt.components.inference.predictor import Predictor  # last, so that a wrong name waits for no PyTorch

    return open_located(Predictor, folder, name, style, input_check, device)


def locate(ref: str | int | Path) -> tuple[Path, str | None]:
    """The model's folder and, if it is registered, its version."""
    if is_folder(ref):
        return Path(str(ref)).expanduser(), None
    registry = open_registry(Workspace.current(), str(ref))
    version = usable_version(registry, str(ref))
    return registry.download(version), str(version)


def open_located(
    kind: type[Opened], folder: Path, name: str | None, style: str | None, input_check: bool, device: str
) -> Opened:
    from glve_cedt.infra.devices import device_name, prediction_device

    predictor = kind(folder, name, str(prediction_device(str(device)))).with_options(style, input_check)
    log.info("The device is %s.", device_name(predictor.model.device))
    if predictor.synthetic:
        log.warning("%s was trained on synthetic phantoms. Its reports on real images mean nothing.", predictor.name)
    return predictor


def is_folder(ref: str | int | Path) -> bool:
    """A bare alias or number means the registry, even beside a folder of that name: write `./3` for the folder."""
    text = str(ref)
    return isinstance(ref, Path) or (Path(text).expanduser().is_dir() and text not in ALIASES and not text.isdigit())


def open_registry(workspace: Workspace, wanted: str = "champion") -> Registry:
    if not has_store(workspace):
        raise InputError(NO_MODEL if wanted in ALIASES else f"'{wanted}' is not a folder. {NO_MODEL}")
    return Registry(Tracker(workspace))


def in_order_of_use() -> list[str]:
    return [registered_name(kind, synthetic) for synthetic in (False, True) for kind in (MODEL, READER)]


def released_name(registry: Registry) -> str:
    """The registered model that a bare alias or number refers to: the first in order of use that has a version."""
    name = next(filter(registry.versions, in_order_of_use()), None)
    if not name:
        raise InputError(NO_MODEL)
    if name.endswith(DEMO_SUFFIX):
        log.info("There is no real model yet: using the synthetic %s.", name)
    return name


def current_aliases(registry: Registry, name: str) -> dict[str, int]:
    """The aliases. If the champion was deleted in MLflow, which drops its alias, the champion before it stands in."""
    aliases = registry.aliases(name)
    if "champion" in aliases:
        if aliases.get("previous") == aliases["champion"]:  # left by a rollback without the right to delete it
            del aliases["previous"]
        return aliases
    history = champion_history(registry, name)
    if not history.champion:
        return aliases
    if history.withdrawn:
        log.warning(
            "The champion %s/%d or its alias was deleted in MLflow, so the earlier champion, version %d, stands in. "
            "`glve rollback` makes that final.",
            name,
            history.withdrawn,
            history.champion,
        )
    standing_in = aliases | {"champion": history.champion, "previous": history.previous}
    return {alias: number for alias, number in standing_in.items() if number}


def name_candidate(registry: Registry, version: Version) -> None:
    """It notes the candidate before it, which stands in again if the gate refuses this one."""
    earlier = registry.aliases(version.name).get("candidate")
    if earlier not in (None, version.number):
        registry.tag(version, {REPLACED: f"{version.name}/{earlier}"})
    registry.set_alias(version.name, "candidate", version.number)


def usable_version(registry: Registry, ref: str, needs_champion: bool = False) -> Version:
    """As `find_version`, for a model that is to answer, or to be built on or handed out."""
    version = find_version(registry, ref, needs_champion)
    is_refused_candidate = ref.strip().lower().endswith("candidate") and is_refused(version)
    if is_refused_candidate and current_aliases(registry, version.name).get("champion") != version.number:
        raise RefusedVersion(version)
    return version


def find_version(registry: Registry, ref: str, needs_champion: bool = False) -> Version:
    """Until there has been a champion, the newest candidate that the gate has not refused stands in for one."""
    parts = REFERENCE.fullmatch(ref.strip().lower())
    if not parts:
        raise InputError(f"'{ref}' is not a folder, an alias or a version. `glve models` lists the versions.")
    name = parts["name"] or released_name(registry)
    alias = parts["alias"]
    aliases = current_aliases(registry, name) if alias in ("champion", "previous") else registry.aliases(name)
    if alias == "champion" and alias not in aliases:
        if lost := champion_history(registry, name).withdrawn:
            raise InputError(
                f"{name} has no champion: version {lost} or its alias was deleted in MLflow, and no earlier champion "
                "is left. Release another with `glve promote`, or name a version that has not passed the gate."
            )
        if needs_champion:
            raise InputError(
                f"{name} has no champion. Release one with `glve promote`, or name a version with --model."
            )
        candidate = registry.version(name, aliases["candidate"]) if "candidate" in aliases else None
        if candidate:
            standing_in = _not_refused(registry, candidate)
            log.warning("%s has no champion yet: using %s, which has not passed the gate.", name, standing_in)
            return standing_in
    number = int(parts["number"]) if parts["number"] else aliases.get(alias)
    version = registry.version(name, number) if number else None
    if version is None:
        raise InputError(f"'{ref}' is not a folder, or an alias or version of {name}. `glve models` lists them.")
    return version


def _not_refused(registry: Registry, candidate: Version) -> Version:
    """Going back through the candidates and, where an adapted one replaced none, to its parent."""
    version: Version | None = candidate
    passed_over = set()
    while version and str(version) not in passed_over:
        if not is_refused(version):
            return version
        passed_over.add(str(version))
        lineage = Lineage.of(version)
        version = registry.named(version.tags.get(REPLACED) or (lineage.parent if lineage.origin == ADAPTED else ""))
    raise RefusedVersion(candidate)


def champion_history(registry: Registry, name: str) -> ChampionHistory:
    return Ledger(registry, name).read() if Ledger.is_kept(registry, name) else ChampionHistory(0, ())


SECONDS_BETWEEN_LOOKS = 10
THREAD = "following"

alias_log = logging.getLogger(f"{__name__}.following")  # which the next line's filter leaves alone
log.addFilter(lambda record: record.threadName != THREAD)  # or each look would repeat its warnings


class FollowedModel:
    """Inside a `with` block, a thread looks at the alias. A request keeps the model that it has taken."""

    def __init__(
        self,
        ref: str,
        style: str | None = None,
        input_check: bool = True,
        device: str = "auto",
        for_the_log: bool = False,
    ) -> None:
        self.ref, self._options, self._needs_reader = ref, (style, input_check, device), for_the_log
        self._predictor = self._load(ref if is_folder(ref) else self._version())
        self._last_failure = self._refusal = ""
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        if not is_folder(self.ref):
            threading.Thread(target=self._follow, name=THREAD, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def current(self) -> "Predictor":
        if self._refusal:
            raise GlveError(self._refusal)
        return self._predictor

    def look(self) -> None:
        try:
            version = self._version()
            if version != self._predictor.name:
                self._predictor = self._load(version)
                alias_log.info("%s is %s now, which takes over.", self.ref, version)
            self._last_failure = self._refusal = ""
        except Exception as error:  # whatever else goes wrong, the old version is better than none
            if isinstance(error, RefusedVersion) and error.version == self._predictor.name:
                self._refusal = str(error)
            if str(error) != self._last_failure:
                outcome = "answers no more" if self._refusal else "goes on serving"
                alias_log.warning("%s %s, since %s can't be used: %s", self._predictor.name, outcome, self.ref, error)
            self._last_failure = str(error)

    def _version(self) -> str:
        registry = open_registry(Workspace.current(), self.ref)
        return str(usable_version(registry, self.ref, needs_champion=True))

    def _follow(self) -> None:
        while not self._stopped.wait(SECONDS_BETWEEN_LOOKS):
            self.look()

    def _load(self, ref: str) -> "Predictor":
        predictor = open_model(ref, *self._options)
        predictor.load_networks()
        if self._needs_reader:
            from glve_cedt.components.monitoring.log import version_of  # only here, since it is slow to import

            version_of(predictor)  # refuses a model that can't be logged
        return predictor
