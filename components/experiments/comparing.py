"""`glve compare`: two files, versions or audits on the same studies, or two recipes by their seeds.

One score decides the winner, since of twenty scores one is likely to differ by luck.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.report_files import read_references
from glve_cedt.components.data.splits import is_reserved
from glve_cedt.components.evaluation.audit import WITHOUT_REFERENCES
from glve_cedt.components.evaluation.bootstrap import Difference, Draws, differences, stacked
from glve_cedt.components.evaluation.comparison import better_side, comparable_draws
from glve_cedt.components.evaluation.finding_scores import FindingScorer
from glve_cedt.components.evaluation.report_scores import Comparison
from glve_cedt.components.evaluation.scorer import Method, Scorer
from glve_cedt.components.evaluation.scoring import Pairing, pair
from glve_cedt.components.evaluation.titles import bounds, number, title
from glve_cedt.components.experiments.systems import WITHOUT_TRAINING, Logged, System, Training, chosen_split, is_file
from glve_cedt.components.inference.prediction import STYLES
from glve_cedt.components.release.lineage import differing
from glve_cedt.components.reporting.account import paragraphs, settings_text, wrap
from glve_cedt.components.reporting.score_tables import comparison_text
from glve_cedt.infra.errors import InputError, one_of

OF_THE_FINDINGS, OF_THE_WORDING = "clinical_micro_f1", "bleu_4"
MORE_SEEDS = "one training can't tell an idea from luck. Train each with --seeds 0,1,2"
MORE_READERS = (
    "the interval leaves out the luck of training a reader, which a run does once. Repeat each run with "
    "--set finetune.seed=1 and 2, and compare A0,A1,A2 with B0,B1,B2"
)

NOT_RECORDED = "The code differs, and an earlier release didn't record its files."


@dataclass(frozen=True)
class Verdict:
    metric: str | None  # None where no score has an interval
    winner: str | None  # a or b
    text: str

    @classmethod
    def of(cls, a: System, b: System, gaps: Mapping[str, Difference], by: str | None) -> "Verdict":
        deciding = [name for name, gap in gaps.items() if gap.interval]
        if not deciding:
            return cls(None, None, "No winner: no score has an interval.")
        usual = [OF_THE_WORDING] if _state_the_same(a, b) else [OF_THE_FINDINGS, OF_THE_WORDING]
        default = next((name for name in usual if name in deciding), deciding[0])
        metric = one_of(by, deciding, "score") if by else default
        gap = gaps[metric]
        figures = f"A - B is {number(metric, gap.difference, '+')} ({bounds(metric, gap.interval, '+')})"
        opening = f"By {title(metric)}, {figures}."
        if lacking := _lacking(a, b) or _lacking(b, a):
            return cls(metric, None, f"{opening} No winner: {lacking}.")
        winner = better_side(metric, gap)
        if not winner:
            return cls(metric, None, f"{opening} No winner: the interval includes 0.")
        return cls(metric, winner, f"{opening} {winner.upper()} is better.")


def _state_the_same(a: System, b: System) -> bool:
    """Then only their wording can differ."""
    first, second = a.trainings[0].predictions, b.trainings[0].predictions
    shared = first.keys() & second.keys()
    return bool(shared) and all(first[id].states and first[id].states == second[id].states for id in shared)


def _lacking(system: System, other: System) -> str | None:
    """Why a recipe's trainings say too little about its luck. A reader that both sides share brings none."""
    if not system.is_recipe or len(system.by_reader) > 1:
        return None
    first = system.trainings[0]
    if first.has_reader and not all(map(first.shares_a_reader_with, other.trainings)):
        return MORE_READERS
    is_reader_alone = first.has_reader and first.seed is None  # it has no writer, and so no seeds
    return MORE_SEEDS if len(system.trainings) == 1 and not is_reader_alone else None


@dataclass(frozen=True)
class Compared:
    a: System
    b: System
    pairing: Pairing
    comparison: Comparison
    verdict: Verdict

    def to_json(self) -> dict[str, Any]:
        a, b = self.a, self.b
        return {
            "a": a.name,
            "b": b.name,
            "style": {"a": a.style, "b": b.style},
            "seeds": {"a": len(a.trainings), "b": len(b.trainings)},
            **asdict(self.comparison),
            "verdict": asdict(self.verdict),
            "left_out": self.pairing.left_out,
            "settings": dict(zip("ab", differing([a.settings, b.settings]), strict=True)),
            "code": self._differing("files"),
        }

    def text(self) -> str:
        a, b = self.a, self.b
        settings = dict(zip("AB", differing([a.settings, b.settings]), strict=True))
        return paragraphs(
            self.pairing.note(),
            comparison_text(self.comparison, _described(a), _described(b), by_seeds=a.is_recipe or b.is_recipe),
            settings_text(settings) if a.settings and b.settings else "",
            self._code_text() if a.flow and b.flow else "",
            wrap(self.verdict.text),
        )

    def _code_text(self) -> str:
        files, libraries = self._differing("files"), self._differing("libraries")
        if files is None:
            return NOT_RECORDED
        lines = ["The code differs in:", *(f"  {file}" for file in files)] if files else ["The code is the same."]
        return "\n".join([*lines, f"These libraries' versions differ: {', '.join(libraries)}."] if libraries else lines)

    def _differing(self, kind: str) -> list[str] | None:
        """The `files` or the `libraries` that differ. None where that isn't known."""
        a, b = self.a, self.b
        if not (a.flow and b.flow):
            return None
        if not (a.code and b.code):
            return [] if a.flow.tags.get("code") == b.flow.tags.get("code") else None
        of_a, of_b = a.code[kind], b.code[kind]
        return sorted(name for name in of_a.keys() | of_b.keys() if of_a.get(name) != of_b.get(name))


def compare_systems(
    refs: Sequence[str],
    references: Path | None,
    on: str | None,
    style: str | None,
    method: Method,
    partial: bool,
    section: str,
    by: str | None = None,
) -> Compared:
    """Without `style`, each has its served one. `by` is the score that decides the verdict."""
    style = one_of(style, STYLES, "style") if style else None
    logged = {ref: Logged.named(ref) for ref in refs if not is_file(ref)}
    split = chosen_split(on, list(logged.values()))
    a, b = (logged[ref].system(split, style) if ref in logged else System.of_file(ref, section) for ref in refs)
    if references:
        studies = read_references(references, section)
    elif logged:
        studies = _own_references(a, b, split)
    else:
        raise InputError(f"{a.name} and {b.name} are files, which bring no references. Add --references.")
    systems = {f"A ({a.name})": a.reports, f"B ({b.name})": b.reports}
    if split == "val" and any(side.flow and side.flow.tags.get("flow") not in WITHOUT_TRAINING for side in (a, b)):
        systems, studies = _without_reserved(systems, studies, [a, b])
    pairing = pair(systems, str(references or "their data"), studies, split, partial, needs_reports=bool(references))
    if not all(study.report for study in pairing.studies if study.split == pairing.split):
        method = replace(method, metrics=WITHOUT_REFERENCES)
    scorer = Scorer(pairing.studies, pairing.split, method)
    draws = _draws([*a.trainings, *b.trainings], scorer)
    gaps = differences(_replicates(a, draws), _replicates(b, draws))
    comparison = Comparison(len(scorer.studies), pairing.split, scorer.protocol.name, gaps, scorer.unavailable)
    return Compared(a, b, pairing, comparison, Verdict.of(a, b, gaps, by))


def _draws(trainings: Sequence[Training], scorer: Scorer) -> dict[Training, Draws]:
    """The scores of each one's reports and, if all are models, of its findings."""
    studies, method = scorer.studies, scorer.method
    draws = [scorer.all_draws({study.id: training.reports[study.id] for study in studies}) for training in trainings]
    if all(training.predictions for training in trainings):
        by_study = ([training.predictions[study.id] for study in studies] for training in trainings)
        scorers = [FindingScorer.of(studies, predictions, method.lexicon, method.resamples) for predictions in by_study]
        pairs = zip(comparable_draws(scorers), draws, strict=True)
        draws = [of_findings | of_reports for of_findings, of_reports in pairs]
    return dict(zip(trainings, draws, strict=True))


def _replicates(system: System, draws: Mapping[Training, Draws]) -> list[Draws]:
    """Each training's scores. Where it has several readers, the mean of a reader's seeds counts as one training."""
    if len(system.by_reader) == 1:
        return [draws[training] for training in system.trainings]
    groups = ([draws[training] for training in group] for group in system.by_reader)
    return [{name: values.mean(axis=0) for name, values in stacked(group).items()} for group in groups]


def _described(system: System) -> str:
    parts = [system.name, f"{system.style} style" if system.style else ""]
    count, readers = len(system.trainings), len(system.by_reader)
    if count > 1:
        parts.append(f"the mean of {count} seeds")
    if readers < count:
        parts.append("which share one reader" if readers == 1 else f"on {readers} readers")
    return ", ".join(filter(None, parts))


def _own_references(a: System, b: System, split: str) -> list[Study]:
    """A's data or, for a file, B's. Of the split, only the studies that one of them has read."""
    images = {study.id: {image.sha256 for image in study.images} for study in b.studies if study.split == split}
    for study in a.studies:
        if study.split == split and study.id in images and images[study.id].isdisjoint(i.sha256 for i in study.images):
            raise InputError(
                f"{a.name} and {b.name} were scored on different studies with the same ids. Audit both on one set."
            )
    read = a.reports.keys() | b.reports.keys()
    return [study for study in a.studies or b.studies if study.split != split or study.id in read]


def _without_reserved(
    systems: dict[str, dict[str, str]], studies: list[Study], logged: Sequence[System]
) -> tuple[dict[str, dict[str, str]], list[Study]]:
    """A file, or an earlier release's run, may have reports for the gate's studies. Nothing is chosen by those."""
    share = max(float(system.settings.get("gate.reserve", 0)) for system in logged)
    validation = [study for system in logged for study in system.studies if study.split == "val"]
    reserved = {study.id for study in validation if is_reserved(study.patient, share)}
    if all(study.id in reserved for study in studies if study.split == "val"):
        return systems, studies
    kept = {name: {id: text for id, text in reports.items() if id not in reserved} for name, reports in systems.items()}
    return kept, [study for study in studies if study.split != "val" or study.id not in reserved]
