"""Promotion through the gate, and rollback. Each decision is stored on the version that it is about."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from glve_cedt.components.data.records import Study
from glve_cedt.components.inference.cached_studies import read_and_write
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.release.card import annotate
from glve_cedt.components.release.gate import (
    BLEU,
    GAIN,
    OUTSIDE_SET,
    SIZE_CHECKS,
    TOO_FEW,
    Answers,
    Gate,
    GateCheck,
    champions_studies,
    gate_studies,
)
from glve_cedt.components.release.lineage import ADAPTED, DECISION, RECORD_VERSION, SUCCESSOR_TAG, Lineage, decisions
from glve_cedt.components.release.packaging import reader_as_model
from glve_cedt.components.release.seen import GATE, TEST, TRAIN, VAL, Seen
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import MODEL, READER, Ledger, Registry, Version, is_kind, registered_name
from glve_cedt.infra.mlflow.tracking import MISSING, TrackingError
from glve_cedt.infra.own_code import NotNamed
from glve_cedt.infra.settings import Settings
from glve_cedt.infra.settings_loading import as_overrides

UNSEEN = "nothing in the candidate was chosen on these studies"
TUNED_ON = f"the candidate was tuned on these studies, with none kept back. {OUTSIDE_SET}, or train it again"
MAX_REASON = 1000


class Judging:
    def __init__(self, registry: Registry, candidate: Version, champion: Version | None, settings: Settings) -> None:
        self.registry, self.workspace, self.settings = registry, registry.tracker.workspace, settings
        self.candidate_seen = Seen.of(registry, candidate)
        self.champion_seen = Seen.of(registry, champion) if champion else Seen()
        self.studies = gate_studies(candidate, self.candidate_seen, self.champion_seen, settings, self.workspace)
        self.versions = {"candidate": candidate} | ({"champion": champion} if champion else {})
        lineage = Lineage.of(candidate)
        parent = registry.named(lineage.parent) if lineage.origin == ADAPTED else None
        if parent and str(parent) != str(champion):
            self.versions["parent"] = parent
        self.models: dict[str, Predictor] = {}  # by role, those that work

    def checks(self) -> list[GateCheck]:
        found = [self._load(role) for role in self.versions]
        if "candidate" not in self.models:
            return found[:1]
        unseen = self.studies.unseen
        gate = Gate(self.studies.judged, self.settings.gate, self.settings.evaluate)
        candidate = self._answers("candidate", gate)
        found.append(GateCheck("unseen_studies", unseen, None, None, UNSEEN if unseen else TUNED_ON))
        found += gate.floors(candidate)
        if "champion" in self.models:
            champion = self._answers("champion", gate)
            gaps = gate.differences(candidate, champion)
            lost = gate.lost_findings(candidate.calibration, champion.calibration)
            found += [gate.gain(gaps, self._challenger_number()), *gate.losses(gaps), lost]
            found += self._on_champions_studies()
        if "parent" in self.models:
            parent = self._answers("parent", gate)
            lost = gate.lost_findings(candidate.calibration, parent.calibration)
            only_reported = replace(lost, passed=True, threshold=None)  # the parent is not the model in service
            for check in (*gate.losses(gate.differences(candidate, parent)), only_reported):
                found.append(replace(check, name=f"parent_{check.name}", text=check.text.replace("champion", "parent")))
        return found

    def _on_champions_studies(self) -> list[GateCheck]:
        """The candidate must hold where the champion was released, which may be another hospital than its own."""
        least = self.settings.gate.min_studies
        try:
            studies = champions_studies(self.candidate_seen, self.champion_seen, least, self.workspace)
        except InputError as error:
            text = f"it can't be judged on the studies that the champion was released on ({error})"
            return [GateCheck("champion_studies", False, None, None, text)]
        if not studies or _files(studies) == _files(self.studies.judged):
            return []
        gate = Gate(studies, self.settings.gate, self.settings.evaluate)
        candidate, champion = (self._answers(role, gate) for role in ("candidate", "champion"))
        gaps = {name: gap for name, gap in gate.differences(candidate, champion).items() if name != BLEU}
        checks = [*gate.claim_floors(candidate), *gate.losses(gaps)]
        where = f"on the {len(studies):,} studies that the champion was released on"
        return [
            replace(check, name=f"champion_studies_{check.name}", text=f"{where}, {check.text}") for check in checks
        ]

    def _challenger_number(self) -> int:
        """Counted from 1 for each champion. A version that is judged again on the same studies keeps its number."""
        candidate, champion = self.versions["candidate"], str(self.versions["champion"])
        earlier = sorted(
            (decision["at"], decision["version"], decision["studies"]["fingerprint"])
            for version in self.registry.versions(candidate.name)
            for decision in decisions(version)
            if decision["champion"] == champion and any(check["name"] == GAIN for check in decision["checks"])
        )
        this = str(candidate), self.studies.fingerprint
        challengers = [(version, fingerprint) for _, version, fingerprint in earlier]
        return list(dict.fromkeys([*challengers, this])).index(this) + 1

    def _load(self, role: str) -> GateCheck:
        def failed(cause: object) -> GateCheck:
            return GateCheck(f"{role}_works", False, None, None, f"the {role} doesn't load and predict ({cause})")

        version = self.versions[role]
        device = str(choose_device(self.settings.device))  # a missing device is no fault of the model's
        try:
            predictor = Predictor(self.registry.download(version), str(version), device)
            networks = predictor.load_networks()
        except NotNamed:  # no fault of the model's, so no decision is recorded
            raise
        except (InputError, TrackingError) as error:
            if isinstance(error, TrackingError) and error.code != MISSING:
                raise
            return failed(error)
        if not all(parameter.isfinite().all() for network in networks for parameter in network.parameters()):
            return failed("its weights are not all finite")
        self.models[role] = predictor
        text = f"the {role} loads and predicts, in the {predictor.style} style"
        return GateCheck(f"{role}_works", True, None, None, text)

    def _answers(self, role: str, gate: Gate) -> Answers:
        predictor = self.models[role]
        predictions = read_and_write(predictor, gate.studies, self.workspace)
        reader = predictor.model.reader
        return gate.answers(predictions, reader.description.calibration if reader else None)


def _files(studies: Sequence[Study]) -> set[str]:
    return {image.sha256 for study in studies for image in study.images}


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    version: str
    outcome: str  # promoted, forced, refused, overtaken, unchanged, rolled back or restored
    summary: str
    champion: str | None = None  # the one that it was judged against
    reason: str | None = None
    studies: dict[str, Any] = field(default_factory=dict)
    checks: list[GateCheck] = field(default_factory=list)
    loosened: dict[str, float] = field(default_factory=dict)  # the thresholds that were looser than their defaults
    at: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))

    def to_json(self) -> dict[str, Any]:
        return {"format_version": RECORD_VERSION, **asdict(self)}


def check_reason(force: bool, reason: str | None) -> None:
    if force and not (reason or "").strip():
        raise InputError('Forcing a promotion needs a reason, which is recorded: --force --reason "...".')
    if len(reason or "") > MAX_REASON:
        raise InputError(f"The reason is over {MAX_REASON:,} characters. Shorten it.")


def promote(
    registry: Registry, candidate: Version, settings: Settings, force: bool = False, reason: str | None = None
) -> Decision:
    check_reason(force, reason)
    if not (reason or "").strip():
        settings.gate.require_reason()
        reason = settings.gate.reason
    if is_kind(candidate.name, READER):
        candidate = reader_as_model(registry, candidate)
    if not is_kind(candidate.name, MODEL):
        released = " and ".join(map(registered_name, (MODEL, READER)))
        raise InputError(f"{candidate} is an ablation or an extractor. Only {released} are released.")
    ledger = Ledger(registry, candidate.name)
    while True:
        history = ledger.read()
        if history.champion == candidate.number:
            if history.withdrawn and not ledger.write(history, history.champions):
                continue
            return Decision(str(candidate), "unchanged", f"{candidate} is the champion already.")
        champion = registry.version(candidate.name, history.champion) if history.champion else None
        # The decision is stored first, so that no crash leaves a champion without its record.
        decision = _store(registry, candidate, _judge(registry, candidate, champion, settings, force, reason))
        if decision.outcome == "refused":
            return decision
        if ledger.write(history, (*history.champions, candidate.number)):
            if champion:
                successor = {"at": decision.at, "summary": f"{candidate} took its place as the champion."}
                annotate(registry, champion, {SUCCESSOR_TAG: json.dumps(successor)})
            return decision
        overtaken = f"The champion changed before {candidate} could take its place, so it is judged again."
        log.info(_store(registry, candidate, Decision(str(candidate), "overtaken", overtaken)).summary)


def rollback(registry: Registry, name: str, reason: str | None = None) -> Decision:
    """Each rollback goes one champion further back. Only the gate brings a rolled-back version in again."""
    check_reason(False, reason)
    ledger = Ledger(registry, name)
    history = ledger.read()
    last = history.withdrawn or history.champion
    before = history.champions if history.withdrawn else history.champions[:-1]
    earlier = list(filter(None, (registry.version(name, number) for number in before)))
    if not earlier:
        raise InputError(f"{name} has no earlier champion to go back to. `glve models` lists its versions.")
    if not ledger.write(history, tuple(version.number for version in earlier)):
        raise InputError(f"The champion of {name} changed just now, so nothing was rolled back. See `glve models`.")
    restored, dropped = earlier[-1], f"{name}/{last}"
    summary = f"Rolled back from {dropped}: {restored} is the champion again."
    if reason:
        summary += f" Reason: {reason}"
    version = registry.version(name, last) if last else None
    if version:
        _store(registry, version, Decision(dropped, "rolled back", summary, reason=reason))
    return _store(registry, restored, Decision(str(restored), "restored", summary, dropped, reason))


def _judge(
    registry: Registry,
    candidate: Version,
    champion: Version | None,
    settings: Settings,
    force: bool,
    reason: str | None,
) -> Decision:
    judging = Judging(registry, candidate, champion, settings)
    studies, loosened = judging.studies, settings.gate.loosened
    log.info("Judging %s on %d studies of %s.", candidate, len(studies.judged), studies.note)
    found = judging.checks()
    failures, model = _failures(found), judging.models.get("candidate")
    if not failures:
        outcome, summary = "promoted", f"{candidate} passed the gate and is the champion."
    elif force and model:  # a model that can't predict can't be forced through
        outcome, summary = "forced", f"{candidate} was forced past the gate ({failures})."
    else:
        outcome, summary = "refused", f"{candidate} was refused: {failures}."
    if loosened:
        summary += f" The gate was loosened: {', '.join(as_overrides(loosened))}."
    if loosened or outcome == "forced":
        summary += f" Reason: {reason}"
    if outcome != "refused":
        (judging.candidate_seen.having(TRAIN, VAL, TEST, GATE) + studies.outside_set).store(registry, candidate)
    record = {
        "count": len(studies.judged),
        "left_out": studies.left_out,
        "source": studies.note,
        "fingerprint": studies.fingerprint,
        "style": model.style if model else None,
    }
    against = str(champion) if champion else None
    return Decision(str(candidate), outcome, summary, against, reason, record, found, loosened)


def _failures(found: list[GateCheck]) -> str:
    """With too few studies only that is said, since the other figures mean little."""
    failed = [check for check in found if not check.passed]
    if few := [check.text for check in failed if check.name in SIZE_CHECKS]:
        return f"{TOO_FEW}: {'; '.join(few)}. {OUTSIDE_SET}"
    return "; ".join(check.text for check in failed)


def _store(registry: Registry, version: Version, decision: Decision) -> Decision:
    key = DECISION + "".join(filter(str.isdigit, decision.at))[:20]
    annotate(registry, version, {key: json.dumps(decision.to_json(), ensure_ascii=False), "gate": decision.outcome})
    return decision
