"""Running a candidate and its rivals on the gate's studies, and gathering the checks."""

from collections.abc import Sequence
from dataclasses import replace

from glve_cedt.components.data.records import Study
from glve_cedt.components.inference.ingested import read_and_write
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.release.gate import (
    BLEU,
    GAIN,
    Answers,
    Gate,
    GateCheck,
    against_the_parent,
    on_champions_studies,
)
from glve_cedt.components.release.held_out import OUTSIDE_SET, champions_studies, gate_studies
from glve_cedt.components.release.lineage import ADAPTED, Lineage, decisions
from glve_cedt.components.release.seen import Seen
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.client import MISSING, TrackingError
from glve_cedt.infra.mlflow.registry import Registry, Version
from glve_cedt.infra.own_code import NotNamed

UNSEEN = "nothing in the candidate was chosen on these studies"
TUNED_ON = f"the candidate was tuned on these studies, with none kept back. {OUTSIDE_SET}, or train it again"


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
        found += [
            GateCheck("unseen_studies", unseen, None, None, UNSEEN if unseen else TUNED_ON),
            *gate.floors(candidate),
        ]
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
            found += map(against_the_parent, [*gate.losses(gate.differences(candidate, parent)), only_reported])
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
        return [on_champions_studies(check, len(studies)) for check in checks]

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
        return GateCheck(
            f"{role}_works", True, None, None, f"the {role} loads and predicts, in the {predictor.style} style"
        )

    def _answers(self, role: str, gate: Gate) -> Answers:
        predictor = self.models[role]
        predictions = read_and_write(predictor, gate.studies, self.workspace)
        reader = predictor.model.reader
        return gate.answers(predictions, reader.description.calibration if reader else None)


def _files(studies: Sequence[Study]) -> set[str]:
    return {image.sha256 for study in studies for image in study.images}
