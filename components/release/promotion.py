"""Promotion through the gate, and rollback. Each decision is stored on the version that it is about."""

import json
import logging
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from glve_cedt.components.release.card import annotate
from glve_cedt.components.release.gate import SIZE_CHECKS, TOO_FEW, GateCheck
from glve_cedt.components.release.held_out import OUTSIDE_SET
from glve_cedt.components.release.judging import Judging
from glve_cedt.components.release.lineage import DECISION, RECORD_VERSION, SUCCESSOR_TAG
from glve_cedt.components.release.packaging import reader_as_model
from glve_cedt.components.release.seen import GATE, TEST, TRAIN, VAL
from glve_cedt.infra.config.loading import as_overrides
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.ledger import Ledger
from glve_cedt.infra.mlflow.names import MODEL, READER, is_kind, registered_name
from glve_cedt.infra.mlflow.registry import Registry, Version

MAX_REASON = 1000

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
