"""Scores for what reports say, whatever their wording: the findings that they state or deny, and their facts.

The Open-i curators' MeSH codes are a second truth, to measure the labeller by. No training step may see them.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import NO_FINDING
from glve_cedt.components.text.labeller.anatomy import ruled_out
from glve_cedt.components.text.labeller.labels import FINDINGS, facts, states
from glve_cedt.components.text.labeller.lexicon import Lexicon, tokens
from glve_cedt.components.text.labeller.scope import State
from glve_cedt.components.text.overlap import ReportText, f1_score

# What a fact weighs in term F1.
NORMAL_WEIGHT = 1
DETAIL_WEIGHT = 2  # a size or a side
DISEASE_WEIGHT = 4

FALSE_DENIAL_RATE = "false_denial_rate"
MACRO_MIN_SUPPORT = 10

# CheXbert's heads are in the order of FINDINGS.
FIVE = ("cardiomegaly", "edema", "consolidation", "atelectasis", "pleural_effusion")
COLUMNS = {14: list(range(len(FINDINGS))), 5: list(map(FINDINGS.index, FIVE))}
POSITIVE, UNCERTAIN = 1, 3  # the other codes are 0 for not mentioned, and 2 for negative
RULES = {"positive": (POSITIVE, UNCERTAIN), "negative": (POSITIVE,)}  # by what an uncertain label counts as
CHEXBERT_SCORES = {
    (size, average, rule): f"chexbert_{size}_{average}_f1_uncertain_{rule}"
    for rule, size, average in product(RULES, COLUMNS, ("micro", "macro"))
}


class Terms:
    """A report's facts with their weights, for term F1. They are worked out once however often it is compared."""

    def __init__(self, text: str, lexicon: Lexicon | None = None) -> None:
        self.text = text
        self.weights = _weighted_facts(text, lexicon)
        self.total = sum(self.weights.values())

    def f1(self, other: "Terms") -> float:
        """Two reports without any facts score 1 only if they have words, and the same words."""
        if not self.weights and not other.weights:
            words = _words(self.text)
            return 1.0 if words and words == _words(other.text) else 0.0
        shared = sum(weight for fact, weight in self.weights.items() if fact in other.weights)
        return float(f1_score(shared, self.total + other.total))


def _weighted_facts(text: str, lexicon: Lexicon | None) -> dict[tuple[str, str], int]:
    weights = {}
    for fact in facts(text, lexicon):
        if fact.state == State.ABSENT:
            weights[fact.subject, "normal"] = NORMAL_WEIGHT
        else:
            weights[fact.subject, "abnormal"] = DISEASE_WEIGHT
            weights |= {(fact.subject, detail): DETAIL_WEIGHT for detail in fact.details}
    return weights


def _words(text: str) -> list[str]:
    return [token.word for token in tokens(text) if token.word.isalnum()]


@dataclass(frozen=True)
class FindingScore:
    support: int  # studies that have the finding, by their reference or their codes
    predicted: int
    matched: int
    f1: float | None  # None without support
    in_macro: bool


class FindingF1:
    """The findings that predictions state, against each study's true findings. Unknown findings don't count."""

    def __init__(self, prefix: str, truth: np.ndarray, stated: Callable[[ReportText], Collection[str]]) -> None:
        """`truth` is [study, finding] in the order of FINDINGS, with NaN where it is unknown."""
        self.prefix, self.stated = prefix, stated
        self.known, self.truth = ~np.isnan(truth), truth == 1
        self.in_micro = np.array(FINDINGS) != NO_FINDING
        # Chosen once on all the studies, so that every resample and baseline averages the same findings.
        self.in_macro = self.in_micro & (self.truth.sum(axis=0) >= MACRO_MIN_SUPPORT)

        self.unavailable = {}
        if not self.in_macro.any():
            self.unavailable[f"{prefix}_macro_f1"] = f"No finding is present in {MACRO_MIN_SUPPORT} or more references."
        if not self.truth[:, self.in_micro].any():
            self.unavailable[f"{prefix}_micro_f1"] = "No finding is present in any reference."

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        """[study, 3 × finding]: whether it is true, whether it is predicted, and whether it is both."""
        stated = [[finding in findings for finding in FINDINGS] for findings in map(self.stated, predictions)]
        predicted = np.array(stated) & self.known
        return np.hstack([self.truth, predicted, self.truth & predicted])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        support, predicted, matched = np.split(totals, 3, axis=1)
        macro = f1_score(matched, support + predicted)[:, self.in_macro].sum(axis=1) / max(self.in_macro.sum(), 1)
        support, predicted, matched = (counts[:, self.in_micro].sum(axis=1) for counts in (support, predicted, matched))
        micro = f1_score(matched, support + predicted)
        scores = {f"{self.prefix}_macro_f1": macro, f"{self.prefix}_micro_f1": micro}
        return {name: values for name, values in scores.items() if name not in self.unavailable}

    def per_finding(self, predictions: Sequence[ReportText]) -> dict[str, FindingScore]:
        counts = self.statistics(predictions).sum(axis=0).reshape(3, -1)
        scores = {}
        for column, finding in enumerate(FINDINGS):
            support, predicted, matched = counts[:, column].tolist()
            f1 = float(f1_score(matched, support + predicted)) if support else None
            scores[finding] = FindingScore(support, predicted, matched, f1, bool(self.in_macro[column]))
        return scores


class FalseDenials:
    """The share of the references' findings that the reports deny, by name or by a blanket "the lungs are clear"."""

    def __init__(self, truth: np.ndarray, lexicon: Lexicon | None) -> None:
        self.truths = [set(compress(FINDINGS, row)) - {NO_FINDING} for row in (truth == 1).tolist()]
        self.denied = cache(lambda text: denied_by(text.raw, lexicon))

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        pairs = zip(predictions, self.truths, strict=True)
        return np.array([[len(truth & self.denied(text)), len(truth)] for text, truth in pairs])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {FALSE_DENIAL_RATE: totals[:, 0] / np.maximum(totals[:, 1], 1)}


def denied_by(report: str, lexicon: Lexicon | None) -> set[str]:
    """The findings that a report rules out and doesn't also state: "otherwise clear" denies no stated finding."""
    said = states(report, lexicon)
    normal = {subject for subject, state in said.items() if state == State.ABSENT}
    return ruled_out(normal) - (said.keys() - normal)


class Code(NamedTuple):
    """A MeSH heading. Where qualifiers are named, a code needs one of `needs` and none of `unless`."""

    heading: str
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()


ENLARGED = ("enlarged", "borderline", "prominent")
OUTSIDE_THE_LUNG = ("breast", "ribs", "sternum", "spine", "thoracic vertebrae", "humerus", "shoulder", "abdomen")
CODES = {
    "enlarged_cardiomediastinum": (Code("Mediastinum", needs=ENLARGED),),
    "cardiomegaly": (
        Code("Cardiomegaly"),
        Code("Cardiac Shadow", needs=ENLARGED),
        Code("Heart", needs=ENLARGED),
        Code("Heart Atria", needs=ENLARGED),
        Code("Heart Ventricles", needs=ENLARGED),
    ),
    "lung_opacity": (
        Code("Opacity", unless=OUTSIDE_THE_LUNG),
        Code("Density", unless=OUTSIDE_THE_LUNG),
        Code("Airspace Disease"),
        Code("Infiltrate"),
    ),
    "lung_lesion": (Code("Nodule", unless=OUTSIDE_THE_LUNG), Code("Mass", unless=OUTSIDE_THE_LUNG)),
    "edema": (Code("Pulmonary Edema"), Code("Pulmonary Congestion"), Code("Heart Failure")),
    "consolidation": (Code("Consolidation"),),
    "pneumonia": (Code("Pneumonia"),),
    "atelectasis": (Code("Pulmonary Atelectasis"),),
    "pneumothorax": (Code("Pneumothorax"), Code("Hydropneumothorax"), Code("Hemopneumothorax")),
    "pleural_effusion": (
        Code("Pleural Effusion"),
        Code("Hemothorax"),
        Code("Hydropneumothorax"),
        Code("Hemopneumothorax"),
    ),
    "pleural_other": (Code("Thickening", needs=("pleura",)),),
    "fracture": (Code("Fractures, Bone"),),
    "support_devices": (
        Code("Catheters, Indwelling"),
        Code("Tube, Inserted"),
        Code("Implanted Medical Device"),
        Code("Medical Device"),
        Code("Stents"),
    ),
    "no_finding": (Code("normal"),),
}
MESH_FINDINGS = tuple(CODES)


def mesh_findings(codes: Sequence[str]) -> frozenset[str]:
    """The findings that a study's `MeSH/major` strings, such as "Cardiomegaly/mild", stand for."""
    parsed = [[" ".join(part.lower().split()) for part in code.split("/")] for code in codes]
    return frozenset(
        finding
        for finding, wanted in CODES.items()
        for heading, *qualifiers in parsed
        if any(_matches(code, heading, set(qualifiers)) for code in wanted)
    )


def mesh_truth(studies: Sequence[Study]) -> np.ndarray:
    """[study, finding] in the order of FINDINGS, with NaN for a study without codes."""
    truth = np.full((len(studies), len(FINDINGS)), np.nan)
    for row, study in enumerate(studies):
        if study.mesh:
            present = mesh_findings(study.mesh)
            truth[row] = [finding in present for finding in FINDINGS]
    return truth


def _matches(code: Code, heading: str, qualifiers: set[str]) -> bool:
    has_needed = not code.needs or not qualifiers.isdisjoint(code.needs)
    return heading == code.heading.lower() and has_needed and qualifiers.isdisjoint(code.unless)


class ChexbertF1:
    """F1 of CheXbert's labels, in the eight forms that papers print.

    As in the papers, `no_finding` is one of the 14, and a finding that neither side has scores 0.
    """

    def __init__(self, references: Sequence[ReportText], checkpoint: str) -> None:
        from glve_cedt.components.evaluation.chexbert import labeller  # PyTorch is slow to import

        self.labeller = labeller(checkpoint)
        self.truth = self._positives(references)

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        """[study, 2 × rule × finding]: the true plus the predicted positives, and then the true positives."""
        predicted = self._positives(predictions)
        return np.hstack([self.truth + predicted, self.truth * predicted]).reshape(len(predictions), -1)

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        counts = totals.reshape(len(totals), 2, len(RULES), -1)
        scores = {}
        for (size, average, rule), name in CHEXBERT_SCORES.items():
            chosen = counts[:, :, list(RULES).index(rule)][..., COLUMNS[size]]
            if average == "micro":
                chosen = chosen.sum(axis=2, keepdims=True)
            scores[name] = f1_score(chosen[:, 1], chosen[:, 0]).mean(axis=1)
        return scores

    def _positives(self, texts: Sequence[ReportText]) -> np.ndarray:
        """[study, rule, finding]"""
        codes = self.labeller.codes([text.raw for text in texts])
        return np.stack([np.isin(codes, positive) for positive in RULES.values()], axis=1).astype(int)
