"""How far a running flow has come, and how long it has left. It imports nothing slow, so `glve status` is quick."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glve_cedt.infra.steps.folder import History, OnEpoch
from glve_cedt.infra.storage.workspace import Workspace, alive

if TYPE_CHECKING:  # pydantic is slow to import
    from glve_cedt.infra.settings import Settings

# The stages of a training run, as its estimate and its status name them.
INGEST = "ingest"
VALIDATE = "validate"
PRETRAIN = "pretrain GLVE"
SCORE_PRETRAINING = "score the pretrained GLVE"
CALIBRATE = "calibrate the reader"
SCORE_READER = "score the reader"
REGISTER = "register"

Note = tuple[str, float, str]  # a stage, the share of it that is done, and words for that, such as "epoch 3 of 6"
TRUSTED = 0.2  # the estimate's own pace counts for as much as this share of the run, beside the pace so far


def reusable_stages(settings: "Settings", pretrains: bool, has_writer: bool) -> list[str]:
    """Those that a later run can reuse, in their order."""
    names = [PRETRAIN, SCORE_PRETRAINING] if pretrains else []
    if settings.findings.enabled:
        names += [
            *(member_stage(settings, number) for number in range(settings.reader.members)),
            CALIBRATE,
            SCORE_READER,
        ]
    if has_writer:
        names += [writer_stage(settings, seed) for seed in settings.seeds]
        names += [reports_stage(settings, seed) for seed in settings.seeds]
    return names


def member_stage(settings: "Settings", member: int) -> str:
    return f"train the reader, member {member + 1} of {settings.reader.members}"


def writer_stage(settings: "Settings", seed: int) -> str:
    return f"train the writer, {_place(settings, seed)}"


def reports_stage(settings: "Settings", seed: int) -> str:
    return f"write and score reports, {_place(settings, seed)}"


def _place(settings: "Settings", seed: int) -> str:
    return f"seed {settings.seeds.index(seed) + 1} of {len(settings.seeds)}"


@dataclass
class Status:
    flow: str = ""
    run_id: str | None = None  # MLflow's
    activity: str = "starting"  # the newest step, which is shown outside the stages
    forward: Callable[[Note], object] | None = None  # on a worker: to the flow
    _planned: dict[str, float] = field(default_factory=dict)  # each stage's estimated seconds
    _shares: dict[str, float] = field(default_factory=dict)
    _under_way: dict[str, str] = field(default_factory=dict)
    _planned_at: float = 0.0
    _advanced_at: float = 0.0

    def expect(self, seconds: Mapping[str, float]) -> None:
        """The stages to come. A reused one takes 0 seconds."""
        self._planned = dict(seconds)
        self._shares = {stage: 1.0 for stage, time_needed in seconds.items() if not time_needed}
        self._planned_at = self._advanced_at = time.monotonic()

    def begin(self, name: str) -> None:
        self.note((name, 0.0, ""))

    def finish(self, name: str) -> None:
        self.note((name, 1.0, ""))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.begin(name)
        yield
        self.finish(name)

    def following(self, name: str, epochs: int, on_epoch: OnEpoch) -> OnEpoch:
        """`on_epoch`, which now notes the stage's progress too."""

        def noted(history: History) -> None:
            self.note((name, len(history) / (epochs + 0.5), f", epoch {min(epochs, len(history) + 1)} of {epochs}"))
            on_epoch(history)

        self.note((name, 0.0, f", epoch 1 of {epochs}"))
        return noted

    def note(self, note: Note) -> None:
        """Any thread may call it, so the dictionaries are replaced and not changed."""
        if self.forward:
            self.forward(note)
        name, share, words = note
        if share > self._shares.get(name, 0):
            self._shares = self._shares | {name: share}
            self._advanced_at = time.monotonic()
        is_over = self._shares.get(name) == 1 and (share == 1 or name in self._planned)
        self._under_way = {stage: text for stage, text in self._under_way.items() if stage != name}
        self._under_way |= {} if is_over else {name: name + words}

    @property
    def seconds_left(self) -> int | None:
        """The estimate of what is left, corrected by the pace so far."""
        total = sum(self._planned.values())
        if not total:
            return None
        done = sum(seconds * self._shares.get(stage, 0) for stage, seconds in self._planned.items())
        pace = (self._advanced_at - self._planned_at + TRUSTED * total) / (done + TRUSTED * total)
        waiting = self._planned.keys() - self._shares.keys() - self._under_way.keys()
        least = pace * sum(self._planned[stage] for stage in waiting)
        return round(max(least, pace * (total - done) - (time.monotonic() - self._advanced_at)))

    def to_json(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "flow": self.flow,
            "stage": "; ".join(sorted(self._under_way.values())) or self.activity,
            "done": sum(self._shares.get(stage) == 1 for stage in self._planned or self._shares),
            "total": len(self._planned) or None,
            "seconds_left": self.seconds_left,
        }


def status_file(workspace: Workspace, flow_run_id: str) -> Path:
    return workspace.running / "status" / f"{flow_run_id}.json"


def running_flows(workspace: Workspace) -> list[dict[str, Any]]:
    statuses = []
    for marker in sorted(alive(workspace, "prefect")):
        with suppress(FileNotFoundError):  # it is just starting or ending
            statuses.append(json.loads(status_file(workspace, marker.name).read_bytes()))
    return statuses


def status_text(status: Mapping[str, Any]) -> str:
    text = f"{status['flow']}: {status['stage']}"
    if status["total"]:
        text += f". {status['done']} of {status['total']} stages are done"
    return (
        f"{text}." if status["seconds_left"] is None else f"{text}, and about {duration(status['seconds_left'])} left."
    )


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
