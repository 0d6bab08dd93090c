"""Steps that run once. A step is a call of a function, and its folder is named by its identity.

A finished step is reused, an interrupted one finds its checkpoints, and with an S3 prefix any worker can do either.
"""

import inspect
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic import TypeAdapter

from glve_cedt.infra.errors import GlveError
from glve_cedt.infra.progress import doing
from glve_cedt.infra.steps.folder import RECORD, Artifact, OnEpoch, StepContext, StepFolder
from glve_cedt.infra.steps.provenance import StepIdentity
from glve_cedt.infra.storage import s3
from glve_cedt.infra.storage.files import PARTIAL, remove
from glve_cedt.infra.storage.workspace import Workspace, exclusive

# `--fresh calibrate` stands for these kinds of step. In older workspaces, their folders all have that name.
CALIBRATION = ("join", "check", "thresholds", "bundle")
STEPS = (
    "label",
    "plan",
    "pretrain",
    "finetune",
    "calibrate",
    *CALIBRATION,
    "read",
    "text",
    "train",
    "assemble",
    "generate",
    "score",
    "adapt",
)

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Unfinished(Exception):
    """A step has no result yet, and was only looked for."""


@dataclass(frozen=True)
class FinishedStep(Generic[Result]):
    result: Result
    output: Artifact
    output_uri: str  # where any worker finds the output
    reused: bool


@dataclass
class Steps:
    workspace: Workspace
    storage_uri: str | None
    fresh: Collection[str] = ()  # the kinds of step to compute again even if they have a result
    device: str = "auto"
    devices: int = 1
    only_looks: bool = False  # then a step without a result raises Unfinished
    on_activity: Callable[[str], object] = lambda activity: None
    _checked: dict[str, StepFolder] = field(default_factory=dict)  # those whose output this run has found whole
    requested: set[str] = field(default_factory=set)  # the steps that this run, or a worker for it, has asked for
    _told_of_upgrade: bool = False

    def run(
        self,
        kind: str,
        activity: str,
        call: partial[Result],
        *,
        environment: Any = None,
        on_epoch: OnEpoch | None = None,
    ) -> FinishedStep[Result]:
        """Make the call, unless it was made before. The log calls it `activity`, such as "Training the reader".

        A function with the parameter `context` gets a StepContext.
        """
        identity = StepIdentity.of(call, environment)
        name = _name(kind, identity)
        if self.only_looks:
            return _finished(call, self._found(kind, name), reused=True)
        folder = self._folder(name)
        is_first_request = name not in self.requested
        self.requested.add(name)
        with doing(activity), exclusive(self.workspace, name):
            if self._is_fresh(kind) and is_first_request:
                remove(folder.path)
                if folder.remote:
                    s3.delete(f"{folder.remote}/")
            folder = self._checked.get(name, folder)
            reused = name in self._checked or folder.load() or folder.fetch()
            if reused:
                if is_first_request:
                    log.info("%s: done in an earlier run", activity)
                if not folder.is_published():
                    folder.publish()
            else:
                self._explain_rerun(kind, identity)
                log.info("%s", activity)
                self.on_activity(activity)
                is_damaged_on_s3 = folder.is_published()  # it is there, and yet it didn't load
                folder.finish(_result_type(call).dump_python(self._compute(call, folder, on_epoch), mode="json"))
                if is_damaged_on_s3 or not folder.is_published():
                    folder.publish()
                else:  # another machine finished first, and all machines must continue from the same result
                    folder.fetch()
        return _finished(call, folder, reused)

    def adopt(self, names: set[str]) -> None:
        """Count a worker's steps as this run's. Where it has redone one on S3, the copy in this workspace is stale."""
        for name in names - self.requested:
            if self.storage_uri and self._is_fresh(name.partition("-")[0]):
                with exclusive(self.workspace, name):
                    remove(self._folder(name).path)
        self.requested |= names

    def local_copy(self, output: Artifact) -> Artifact:
        """Return the output of a step that another process finished, from S3 if this workspace lacks it."""
        name = output.folder.parent.name
        folder = self._folder(name)
        with exclusive(self.workspace, name):
            is_here = folder.load() and folder.output_digest == output.fingerprint
            if not is_here and not (folder.fetch() and folder.output_digest == output.fingerprint):
                raise GlveError(
                    f"The result of {name} is missing. Give the flow and its workers the same AWS_* variables."
                )
        return Artifact(folder.output, output.fingerprint)

    def share(self, *files: Path) -> str:
        """Copy files of the workspace to S3, if it is in use. Return the address of the last file."""
        return [s3.share(path, self.storage_uri, self.workspace) for path in files][-1]

    def _is_fresh(self, kind: str) -> bool:
        return kind in self.fresh or (kind in CALIBRATION and "calibrate" in self.fresh)

    def _found(self, kind: str, name: str) -> StepFolder:
        """It waits for no lock of an unfinished step, which another run may hold for hours."""
        folder = self._folder(name)
        if name in self._checked:
            return self._checked[name]
        if self._is_fresh(kind) or not ((folder.path / RECORD).exists() or folder.is_published()):
            raise Unfinished(name)
        with exclusive(self.workspace, name):
            if not (folder.load() or folder.fetch()):
                raise Unfinished(name)
        self._checked[name] = folder
        return folder

    def _folder(self, name: str) -> StepFolder:
        remote = f"{self.storage_uri.rstrip('/')}/steps/{name}" if self.storage_uri else None
        return StepFolder(self.workspace.steps / name, remote)

    def _compute(self, call: partial[Result], folder: StepFolder, on_epoch: OnEpoch | None) -> Result:
        for leftover in list(folder.path.rglob(f".*{PARTIAL}")):
            remove(leftover)
        if "context" not in inspect.signature(call).parameters:
            return call()
        context = StepContext(
            workspace=self.workspace,
            device=self.device,
            output=folder.output,
            checkpoints=folder.checkpoints,
            on_epoch=on_epoch or (lambda history: None),
            on_checkpoint=folder.share_checkpoints,
            devices=self.devices,
        )
        return call(context=context)

    def _explain_rerun(self, kind: str, identity: StepIdentity) -> None:
        same_inputs = self.workspace.steps.glob(f"{kind}-{identity.inputs}-*")
        ran_with_other_code = any(not path.name.endswith(f"-{identity.code}") for path in same_inputs)
        if ran_with_other_code and not self._told_of_upgrade:
            self._told_of_upgrade = True
            log.info(
                "Some steps are computed again: glve-cedt, or a library that they use, has changed since they last "
                "ran here. Registered models are not affected."
            )


def _finished(call: partial[Result], folder: StepFolder, reused: bool) -> FinishedStep[Result]:
    output = Artifact(folder.output, folder.output_digest)
    return FinishedStep(_result_type(call).validate_python(folder.result), output, folder.output_uri, reused)


def _result_type(call: partial[Result]) -> TypeAdapter[Result]:
    return TypeAdapter(get_type_hints(call.func)["return"])


def _name(kind: str, identity: StepIdentity) -> str:
    return f"{kind}-{identity.inputs}-{identity.code}"
