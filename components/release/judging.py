"""Running a candidate and its rivals on the gate's studies, and gathering the checks."""

from collections.abc import Sequence
from dataclasses import replace

from glve_cedt.components.data.records import Study
from glve_cedt.components.inference.ingested import IngestedStudies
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

UNSEEN = "nothing in the candidate was chosen on these studies"
TUNED_ON = f"the candidate was tuned on these studies, with none kept back. {OUTSIDE_SET}, or train it again"


class Judging:
    def __init__(self, registry: Registry, candidate: Version, champion: Version | None, settings: Settings) -> None:
        self.registry, self.workspace, self.settings = registry, registry.tracker.workspace, settings
        self.seen, self.champions = Seen.of(registry, candidate), Seen.of(registry, champion) if champion else Seen()
        self.studies = gate_studies(candidate, self.seen, self.champions, settings, self.workspace)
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
        studies, unseen = self.studies.judged, self.studies.unseen
        gate, candidate = Gate(studies, self.settings.gate, self.settings.evaluate), self._answers("candidate", studies)
        found += [
            GateCheck("unseen_studies", unseen, None, None, UNSEEN if unseen else TUNED_ON),
            *gate.floors(candidate),
        ]
        if "champion" in self.models:
            champion = self._answers("champion", studies)
            gaps = gate.differences(candidate, champion)
            found += [gate.gain(gaps, self._look()), *gate.losses(gaps), gate.lost_findings(candidate, champion)]
            found += self._on_champions_studies()
        if "parent" in self.models:
            parent = self._answers("parent", studies)
            counted = replace(gate.lost_findings(candidate, parent), passed=True, threshold=None)  # it is not served
            found += map(against_the_parent, [*gate.losses(gate.differences(candidate, parent)), counted])
        return found

    def _on_champions_studies(self) -> list[GateCheck]:
        """The candidate must hold where the champion was released, which may be another hospital than its own."""
        try:
            studies = champions_studies(self.seen, self.champions, self.settings.gate.min_studies, self.workspace)
        except InputError as error:
            text = f"it can't be judged on the studies that the champion was released on ({error})"
            return [GateCheck("champion_studies", False, None, None, text)]
        if not studies or _files(studies) == _files(self.studies.judged):
            return []
        gate = Gate(studies, self.settings.gate, self.settings.evaluate)
        candidate, champion = (self._answers(role, studies) for role in ("candidate", "champion"))
        gaps = {name: gap for name, gap in gate.differences(candidate, champion).items() if name != BLEU}
        return list(map(on_champions_studies, [*gate.of_its_claims(candidate), *gate.losses(gaps)]))

    def _look(self) -> int:
        """This one's number among the looks at this champion. The same version on the same studies keeps its own."""
        candidate, champion = self.versions["candidate"], str(self.versions["champion"])
        earlier = sorted(
            (decision["at"], decision["version"], decision["studies"]["fingerprint"])
            for version in self.registry.versions(candidate.name)
            for decision in decisions(version)
            if decision["champion"] == champion and any(check["name"] == GAIN for check in decision["checks"])
        )
        this = str(candidate), self.studies.fingerprint
        return list(dict.fromkeys([*(look[1:] for look in earlier), this])).index(this) + 1

    def _load(self, role: str) -> GateCheck:
        def failed(cause: object) -> GateCheck:
            return GateCheck(f"{role}_works", False, None, None, f"the {role} doesn't load and predict ({cause})")

        version = self.versions[role]
        device = str(choose_device(self.settings.device))  # a missing device is no fault of the model's
        try:
            predictor = Predictor(self.registry.download(version), str(version), device)
            networks = predictor.load_networks()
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

    def _answers(self, role: str, studies: Sequence[Study]) -> Answers:
        predictor = self.models[role]
        predictions, reader = (
            predictor.predict(IngestedStudies(predictor.model, studies, self.workspace)),
            predictor.model.reader,
        )
        return Answers(predictions, reader.description.calibration if reader else None)


def _files(studies: Sequence[Study]) -> set[str]:
    return {image.sha256 for study in studies for image in study.images}
