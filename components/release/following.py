"""A model that follows its alias, so that a server takes up a promotion or a rollback without a restart."""

import logging
import threading
from typing import TYPE_CHECKING, Self

from glve_cedt.components.release import references
from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.storage.workspace import Workspace

if TYPE_CHECKING:
    from glve_cedt.components.inference.predictor import Predictor

SECONDS_BETWEEN_LOOKS = 10
THREAD = "following"

alias_log = logging.getLogger(f"{__name__}.following")  # which the next line's filter leaves alone
references.log.addFilter(lambda record: record.threadName != THREAD)  # or each look would repeat its warnings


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
        self._predictor = self._load(ref if references.is_folder(ref) else self._version())
        self._last_failure = self._refusal = ""
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        if not references.is_folder(self.ref):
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
            if isinstance(error, references.RefusedVersion) and error.version == self._predictor.name:
                self._refusal = str(error)
            if str(error) != self._last_failure:
                outcome = "answers no more" if self._refusal else "goes on serving"
                alias_log.warning("%s %s, since %s can't be used: %s", self._predictor.name, outcome, self.ref, error)
            self._last_failure = str(error)

    def _version(self) -> str:
        registry = references.open_registry(Workspace.current(), self.ref)
        return str(references.usable_version(registry, self.ref, needs_champion=True))

    def _follow(self) -> None:
        while not self._stopped.wait(SECONDS_BETWEEN_LOOKS):
            self.look()

    def _load(self, ref: str) -> "Predictor":
        predictor = references.open_model(ref, *self._options)
        predictor.load_networks()
        if self._needs_reader:
            from glve_cedt.components.monitoring.log import version_of  # only here, since it is slow to import

            version_of(predictor)  # refuses a model that can't be logged
        return predictor
