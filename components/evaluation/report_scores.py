"""One system's scores on one split, beside the blind baselines, and what they mean in plain sentences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import Difference, Interval, differences
from glve_cedt.components.evaluation.clinical import FindingScore
from glve_cedt.components.evaluation.scorer import Method, Scorer
from glve_cedt.components.evaluation.titles import number
from glve_cedt.components.text.overlap import Bleu, Occurrence, ReportText
from glve_cedt.components.text.protocols import ScoringProtocol
from glve_cedt.components.text.wording import percentage

NEAR_ZERO = 0.05
FEW_DISTINCT = 0.05  # distinct reports for each study
ONE_REPORT_DOMINATES = 0.5

FORMAT_VERSION = 1
SHUFFLES = 10
SHUFFLE_SEED = 1

Margins = Mapping[str, Mapping[str, Difference]]


def reads_image(margins: Margins) -> bool | None:
    """Whether clinical micro F1 is above that of the shuffled reports, with 95 % confidence. None if it is unknown."""
    margin = margins.get("shuffled", {}).get("clinical_micro_f1")
    return None if margin is None or margin.lower_bound is None else margin.ahead


def verdict(studies: int, scores: Mapping[str, float], margins: Margins) -> str:
    sentences = [_against_shuffled(margins), _wording_alone(margins), _against_constant(margins)]
    if scores.get("clinical_macro_f1", 1) < NEAR_ZERO:
        sentences.append(
            f"A clinical macro F1 of {scores['clinical_macro_f1']:.3f} means that it gets almost none of the abnormal "
            "findings right, whatever its BLEU: calling every study normal scores 0."
        )
    if "distinct_reports" in scores and studies > 1:
        distinct = int(scores["distinct_reports"])
        share = scores["commonest_report_share"]
        if distinct == 1:
            sentences.append(f"It writes the same report for all {studies} studies.")
        elif distinct < FEW_DISTINCT * studies or share > ONE_REPORT_DOMINATES:
            sentences.append(
                f"It repeats stock text: {distinct} distinct reports for {studies} studies, "
                f"and {percentage(share)} get the same one."
            )
    if empty := int(scores["empty_reports"]):
        sentences.append(f"Empty reports, which score 0: {empty} of {studies}.")
    return " ".join(filter(None, sentences))


def _against_shuffled(margins: Margins) -> str:
    if reads_image(margins) is None:
        return (
            "Whether the model reads the image can't be told: that takes clinical scores with intervals, "
            "on several studies of which some have findings."
        )
    margin = margins["shuffled"]["clinical_micro_f1"]
    opening = "There is no evidence that the model reads findings from the image"
    if margin.ahead:
        opening = "The model reads the image"
    return (
        f"{opening}: its clinical micro F1 is {margin.a:.3f}, against {margin.b:.3f} with its reports dealt to the "
        f"wrong studies (one-sided 95% lower bound of the gain: {margin.lower_bound:+.3f})."
    )


def _wording_alone(margins: Margins) -> str:
    bleu = margins.get("shuffled", {}).get("bleu_4")
    if reads_image(margins) is False and bleu and bleu.ahead:
        return f"Its wording does vary with the study: shuffling lowers BLEU-4 from {bleu.a:.4f} to {bleu.b:.4f}."
    return ""


def _against_constant(margins: Margins) -> str:
    clauses: list[str] = []
    for metric, label in {"bleu_4": "BLEU-4", "clinical_micro_f1": "clinical micro F1"}.items():
        if gap := margins.get("constant", {}).get(metric):
            otherwise = "does not clearly beat" if gap.difference > 0 else "does not beat"
            outcome = "beats" if gap.ahead else otherwise
            rival = "that report" if clauses else "one fixed report"
            clauses.append(f"{outcome} {rival} on {label} ({number(metric, gap.a)} against {number(metric, gap.b)})")
    return f"It {', and '.join(clauses)}." if clauses else ""


@dataclass(frozen=True)
class Evaluation:
    """It holds no report text, so it may leave the machine. What can't be computed is in `unavailable`, never 0."""

    n: int
    split: str
    protocol: str  # the protocol that was used, which is `full` if there is no training split
    metrics: dict[str, float]
    unavailable: dict[str, str]  # the reason, by metric or baseline
    intervals: dict[str, Interval]
    per_finding: dict[str, FindingScore]
    mesh_per_finding: dict[str, FindingScore]
    baselines: dict[str, dict[str, float]]  # the scores, by baseline and metric
    margins: dict[str, dict[str, Difference]]  # the system's lead, by baseline and metric
    constant_study: str | None  # the training study whose report is the constant baseline
    reads_image: bool | None  # None where it can't be told
    verdict: str
    cut_references: int = field(default=0, kw_only=True)  # by the protocol

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def evaluate(predictions: Mapping[str, str], studies: Sequence[Study], split: str, method: Method) -> Evaluation:
    """Score a report for each study of `split`. The other splits give the vocabulary and the constant baseline."""
    scorer = Scorer(studies, split, method)
    reports = scorer.align(predictions)
    unavailable = dict(scorer.unavailable)
    draws = scorer.draws(reports)
    scores = {name: float(values[0]) for name, values in draws.items()} | scorer.scores_without_intervals(reports)
    if "diversity" in method.metrics and not scorer.training_reports:
        unavailable["copied_from_training_share"] = "The references have no training split."

    blind = {}
    constant = constant_study(studies, scorer.protocol)
    if constant:
        blind["constant"] = scorer.draws([scorer.text(constant.report)] * len(reports))
    else:
        unavailable["constant_baseline"] = "The references have no training split to take a report from."
    if len(reports) > 1:
        blind["shuffled"] = scorer.draws(*shuffles(reports))
    else:
        unavailable["shuffled_baseline"] = "One report can't be dealt to another study."
    if scorer.patients.max() == 0:
        unavailable["intervals"] = "One patient can't be resampled."
    margins = {
        baseline: {name: Difference.of(draws[name], blind_draws[name]) for name in draws}
        for baseline, blind_draws in blind.items()
    }

    per_finding = {truth: metric.per_finding(reports) for truth, metric in scorer.findings.items()}
    return Evaluation(
        n=len(reports),
        split=split,
        protocol=scorer.protocol.name,
        metrics=scores,
        unavailable=unavailable,
        intervals=scorer.intervals(draws),
        per_finding=per_finding.get("clinical", {}),
        mesh_per_finding=per_finding.get("mesh", {}),
        baselines={baseline: {name: gap.b for name, gap in gaps.items()} for baseline, gaps in margins.items()},
        margins=margins,
        constant_study=constant.id if constant else None,
        reads_image=reads_image(margins),
        verdict=verdict(len(reports), scores, margins),
        cut_references=sum(scorer.protocol.cuts(text.raw) for text in scorer.written_references),
    )


def constant_study(studies: Sequence[Study], protocol: ScoringProtocol) -> Study | None:
    """The training study whose report has the best BLEU-4 on validation, or on training if there is no validation."""
    training = sorted((study for study in studies if study.split == "train"), key=lambda study: study.id)
    if not training:
        return None
    scored = [study for study in studies if study.split == "val"] or training
    candidates = list({study.report: study for study in reversed(training)}.values())  # each report's first study
    reports, references = (tuple(study.report for study in part) for part in (candidates, scored))
    return candidates[_best_constant(reports, references, protocol)]


@lru_cache(maxsize=2)  # for each of a run's scored splits
def _best_constant(candidates: tuple[str, ...], scored: tuple[str, ...], protocol: ScoringProtocol) -> int:
    # A fixed report's matches over a corpus are the sum, over its n-grams, of the number of references that have each.
    references_with: Counter[Occurrence] = Counter()
    length = 0
    for report in scored:
        reference = ReportText(report, protocol.reference(report))
        length += len(reference.words)
        for occurrences in reference.occurrences:
            references_with.update(occurrences)

    totals = []
    for report in candidates:
        orders = ReportText(report, protocol.prediction(report)).occurrences
        matched = [sum(filter(None, map(references_with.get, occurrences))) for occurrences in orders]
        written = [len(occurrences) * len(scored) for occurrences in orders]
        totals.append([*matched, *written, length])
    return int(Bleu.scores(np.array(totals))["bleu_4"].argmax())


def shuffles(reports: Sequence[ReportText]) -> list[list[ReportText]]:
    """Several shufflings. In each, the studies form a random ring, and each takes its neighbour's report."""
    random = np.random.default_rng(SHUFFLE_SEED)
    shufflings = []
    for _ in range(SHUFFLES):
        ring = random.permutation(len(reports))
        shufflings.append([reports[giver] for giver in np.roll(ring, 1)[ring.argsort()]])
    return shufflings


@dataclass(frozen=True)
class Comparison:
    n: int
    split: str
    protocol: str
    metrics: dict[str, Difference]
    unavailable: dict[str, str]


def compare(
    a: Mapping[str, str], b: Mapping[str, str], studies: Sequence[Study], split: str, method: Method
) -> Comparison:
    scorer = Scorer(studies, split, method)
    gaps = differences([scorer.all_draws(a)], [scorer.all_draws(b)])
    return Comparison(len(scorer.studies), split, scorer.protocol.name, gaps, scorer.unavailable)
