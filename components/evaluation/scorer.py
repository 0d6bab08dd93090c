"""The references of one split, ready to score any number of systems by the built-in metrics or a user's own."""

import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from glve_cedt.components.data.records import WITH_OWN_TABLE, Study
from glve_cedt.components.data.report_files import id_list
from glve_cedt.components.data.truth import relabelled, truth_of
from glve_cedt.components.evaluation.bootstrap import Interval, numbered, resampled_totals
from glve_cedt.components.evaluation.clinical import (
    FALSE_DENIAL_RATE,
    ChexbertF1,
    FalseDenials,
    FindingF1,
    Terms,
    mesh_truth,
)
from glve_cedt.components.evaluation.string_metrics import NO_JAVA, STRING_METRICS, MeanScore, Metric
from glve_cedt.components.evaluation.titles import TITLES
from glve_cedt.components.text.labeller.labels import FINDINGS, stated
from glve_cedt.components.text.labeller.lexicon import Lexicon, load_lexicon
from glve_cedt.components.text.overlap import ReportText
from glve_cedt.components.text.protocols import MANY_CUT, PROTOCOLS, ScoringProtocol
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.own_code import allow, call_own, folded, is_own, own_function

ALL_METRICS = ("bleu", "meteor", "rouge", "cider", "clinical", "diversity")  # CheXbert needs a checkpoint too
CHEXBERT = "chexbert"
LOGGED_BESIDE = ("loss", "loss_shuffled", "auroc_mean")  # in MLflow, after the same prefixes


def check_own_metrics(metrics: Sequence[str]) -> None:
    names = [metric.partition(":")[2] for metric in metrics]
    for metric, name in zip(metrics, names, strict=True):
        own_function(metric)
        if name in (*TITLES, *LOGGED_BESIDE) or names.count(name) > 1:
            raise InputError(f"{metric}: there is another score called {name}. Rename the function.")


def try_own_metrics(metrics: Sequence[str]) -> None:
    """Before hours of training, on two made-up studies."""
    check_own_metrics(metrics)
    reports = [ReportText(text, text.lower()) for text in ("The heart is enlarged.", "The lungs are clear.")]
    for metric in metrics:
        OwnMetric(metric, reports).statistics([reports[1], ReportText("", "")])


class OwnMetric:
    """A user's `module:function` from the reports and their references to a score for each study.

    The score has the function's name. It is the mean over the studies, so it has intervals and baselines.
    """

    def __init__(self, metric: str, references: Sequence[ReportText]) -> None:
        self.metric, self.references = metric, references

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        given = call_own(self.metric, *([text.raw for text in side] for side in (predictions, self.references)))
        try:
            scores = np.array([float(score) for score in given])
        except (TypeError, ValueError):
            scores = np.zeros(0)
        if len(scores) != len(predictions) or not np.isfinite(scores).all():
            raise InputError(
                f"{self.metric} must take a list of reports and a list of references, and return a finite number for "
                "each report, also for an empty one."
            )
        return np.column_stack([scores, np.ones(len(scores))])

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {self.metric.partition(":")[2]: totals[:, 0] / totals[:, 1]}


@dataclass(frozen=True)
class Method:
    """How reports are scored."""

    protocol: str = "r2gen"
    metrics: Sequence[str] = ALL_METRICS
    lexicon: Lexicon | None = None
    chexbert: str | None = None  # the path of its checkpoint
    resamples: int = 1000

    @classmethod
    def of(cls, settings: Any, lexicon: Lexicon | None) -> "Method":
        """From `EvaluateSettings`. Importing that class would rerun the scoring step after any edit of its file."""
        return cls(settings.protocol, settings.metrics, lexicon, settings.chexbert, settings.resamples)

    @classmethod
    def parse(
        cls, protocol: str, metrics: str | Collection[str], lexicon: Path | None, chexbert: str | None
    ) -> "Method":
        """From what a user typed. Naming a checkpoint adds CheXbert's metric."""
        names = metrics.replace(",", " ").split() if isinstance(metrics, str) else list(metrics)
        if chexbert:
            names.append(CHEXBERT)
        names = list(dict.fromkeys(map(folded, names)))
        allow(*names)
        check_choices(protocol.lower(), names, chexbert)
        return cls(protocol.lower(), names, load_lexicon(lexicon) if lexicon else None, chexbert)


@dataclass(frozen=True)
class OnSomeStudies:
    """A metric to which only the `counted` studies add."""

    metric: Metric
    counted: Sequence[bool]

    def statistics(self, predictions: Sequence[ReportText]) -> np.ndarray:
        of_counted = self.metric.statistics(list(compress(predictions, self.counted)))
        statistics = np.zeros((len(predictions), of_counted.shape[1]))
        statistics[np.array(self.counted)] = of_counted
        return statistics

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        """A resample that has none of the studies takes the totals of all."""
        return self.metric.scores(np.where(totals.any(axis=1, keepdims=True), totals, totals[0]))


def r2gen_protocol(training: Sequence[Study]) -> ScoringProtocol:
    """References are cut short, as for the published scores, unless they are a user's own or many would be cut."""
    reports, kinds = [study.report for study in training], {study.kind for study in training}
    published = ScoringProtocol.r2gen(reports)
    is_own_data = not kinds.isdisjoint(WITH_OWN_TABLE)
    is_from_file = kinds == {""}  # of references, and so of no known data set
    if is_own_data or (is_from_file and sum(map(published.cuts, reports)) >= MANY_CUT * len(reports)):
        return replace(published, max_words=None)
    return published


class Scorer:
    def __init__(self, studies: Sequence[Study], split: str, method: Method) -> None:
        check_choices(method.protocol, method.metrics, method.chexbert)
        self.method = method
        # Sorted, so that shuffles and resamples don't depend on the order of a file's rows.
        self.studies = sorted((study for study in studies if study.split == split), key=lambda study: study.id)
        if not self.studies:
            raise InputError(f"There is no study in the {split} split to score.")
        self.patients = numbered([study.person for study in self.studies])
        training = [study for study in studies if study.split == "train"]
        self.training_reports = [study.report for study in training]
        self.protocol = r2gen_protocol(training) if method.protocol == "r2gen" and training else ScoringProtocol.full()
        self.text = cache(lambda report: ReportText(report, self.protocol.prediction(report)))
        reference = cache(lambda report: ReportText(report, self.protocol.reference(report)))
        self.references = [reference(study.report) for study in self.studies]
        # A study with only an impression or labels counts in the clinical scores, and has no text to compare.
        self.has_text = [bool(study.report) for study in self.studies]
        self.written_references = list(compress(self.references, self.has_text))

        self.metrics: list[Metric] = []
        self.findings: dict[str, FindingF1] = {}
        self.unavailable: dict[str, str] = {}
        self.share_sizes: dict[str, int] = {}  # for each score that is a share, the number of its cases
        self._add_string_metrics(method.metrics)
        if "clinical" in method.metrics:
            self._add_clinical_metrics(method.lexicon)
        if CHEXBERT in method.metrics and method.chexbert:
            self._add_text_metric(ChexbertF1(self.written_references, method.chexbert))
        for name in filter(is_own, method.metrics):
            self._add_text_metric(OwnMetric(name, self.written_references))

    def _add_text_metric(self, metric: Metric) -> None:
        self.metrics.append(metric if all(self.has_text) else OnSomeStudies(metric, self.has_text))

    def _add_string_metrics(self, wanted: Collection[str]) -> None:
        if "meteor" in wanted and not shutil.which("java"):
            self.unavailable["meteor"] = NO_JAVA
        if "cider" in wanted and len({text.cleaned for text in self.written_references}) < 2:
            self.unavailable["cider"] = (
                "CIDEr weighs words by their rarity, so it needs two or more different references."
            )
        for name, metric in STRING_METRICS.items():
            if name in wanted and name not in self.unavailable:
                self._add_text_metric(metric(self.written_references))

    def _add_clinical_metrics(self, lexicon: Lexicon | None) -> None:
        terms = cache(lambda text: Terms(text.raw, lexicon))

        def term_f1(prediction: ReportText, reference: ReportText) -> float:
            return terms(prediction).f1(terms(reference)) if prediction.words else 0

        @cache
        def findings(text: ReportText) -> frozenset[str]:
            terms(text)  # computed here, while the labeller's parse of this report is still cached
            return stated(text.raw, lexicon) if text.words else frozenset()

        labelled = []
        for study, reference in zip(self.studies, self.references, strict=True):
            findings(reference)  # called here to share the labeller's cached parse with the next line
            labelled.append(relabelled(study, lexicon))
        truth = truth_of(labelled, FINDINGS)
        self.findings["clinical"] = FindingF1("clinical", truth, findings)
        if any(study.mesh for study in self.studies):
            self.findings["mesh"] = FindingF1("mesh", mesh_truth(self.studies), findings)
        else:
            reason = "The references have no MeSH codes; a manifest of the Open-i or Kaggle copy of IU X-ray has."
            self.unavailable |= {"mesh_macro_f1": reason, "mesh_micro_f1": reason}
        for metric in self.findings.values():
            self.metrics.append(metric)
            self.unavailable |= metric.unavailable
        if self.written_references:
            self._add_text_metric(MeanScore("term_f1", self.written_references, term_f1))
        if no_findings := self.unavailable.get("clinical_micro_f1"):
            self.unavailable[FALSE_DENIAL_RATE] = no_findings
        else:
            denials = FalseDenials(truth, lexicon)
            self.metrics.append(denials)
            self.share_sizes[FALSE_DENIAL_RATE] = sum(map(len, denials.truths))

    def align(self, predictions: Mapping[str, str]) -> list[ReportText]:
        """The predictions in the order of the references."""
        if mismatch := id_mismatch(predictions, [study.id for study in self.studies]):
            raise InputError(f"The predictions don't match the {self.studies[0].split} split: {mismatch}.")
        return [self.text(predictions[study.id]) for study in self.studies]

    def draws(self, *shufflings: Sequence[ReportText]) -> dict[str, np.ndarray]:
        """Each score on all the studies, then on each resample. Several shufflings of reports are averaged."""
        if not self.metrics:
            return {}
        blocks = [np.mean([metric.statistics(reports) for reports in shufflings], axis=0) for metric in self.metrics]
        edges = np.cumsum([block.shape[1] for block in blocks])[:-1]
        totals = np.split(resampled_totals(np.hstack(blocks), self.patients, self.method.resamples), edges, axis=1)
        draws: dict[str, np.ndarray] = {}
        for metric, block in zip(self.metrics, totals, strict=True):
            draws |= metric.scores(block)
        return draws

    def intervals(self, draws: Mapping[str, np.ndarray]) -> dict[str, Interval]:
        return {
            name: Interval.of_share(values, self.share_sizes[name]) if name in self.share_sizes else Interval.of(values)
            for name, values in draws.items()
            if len(values) > 1
        }

    def all_draws(self, predictions: Mapping[str, str]) -> dict[str, np.ndarray]:
        """As `draws`, and a single value for each score that can't be resampled."""
        reports = self.align(predictions)
        return self.draws(reports) | {
            name: np.array([value]) for name, value in self.scores_without_intervals(reports).items()
        }

    def scores_without_intervals(self, reports: Sequence[ReportText]) -> dict[str, float]:
        """Diversity and the number of empty reports. A resample repeats studies, so it can't measure diversity."""
        scores: dict[str, float] = {}
        if "diversity" in self.method.metrics:
            training = _cleaned(tuple(self.training_reports), self.protocol)
            scores = _diversity([report.cleaned for report in reports], training)
        return scores | {"empty_reports": sum(not report.words for report in reports)}


@lru_cache(maxsize=1)
def _cleaned(reports: tuple[str, ...], protocol: ScoringProtocol) -> frozenset[str]:
    return frozenset(map(protocol.prediction, reports))


def _diversity(reports: Sequence[str], training_reports: Collection[str]) -> dict[str, float]:
    """How varied the reports are. They have been cleaned, so case and punctuation don't count."""
    counts = Counter(reports)
    measures = {
        "distinct_reports": len(counts),
        "commonest_report_share": max(counts.values()) / len(reports),
        "repeated_sentence_share": sum(map(_repeats_a_sentence, reports)) / len(reports),
    }
    if training_reports:
        measures["copied_from_training_share"] = sum(report in training_reports for report in reports) / len(reports)
    return measures


def _repeats_a_sentence(report: str) -> bool:
    sentences = [sentence.strip() for sentence in report.split(".")[:-1]]
    return len(set(sentences)) < len(sentences)


def check_choices(protocol: str, metrics: Collection[str], chexbert: str | None = None) -> None:
    names = (*ALL_METRICS, CHEXBERT)
    if protocol not in PROTOCOLS:
        raise InputError(f"There is no protocol {protocol!r}. Choose {' or '.join(PROTOCOLS)}.")
    if unknown := [name for name in metrics if name not in names and not is_own(name)]:
        raise InputError(f"There is no metric {unknown[0]!r}. Choose from {', '.join(names)}, or module:function.")
    check_own_metrics(list(filter(is_own, metrics)))
    if not metrics:
        raise InputError(f"No metric was named. Choose from {', '.join(names)}.")
    if CHEXBERT in metrics and not (chexbert and Path(chexbert).expanduser().is_file()):
        fault = f"{chexbert} is not a file" if chexbert else "no checkpoint was named"
        raise InputError(
            f"The metric chexbert needs CheXbert's weights, and {fault}. "
            "Pass --chexbert chexbert.pth or, in a training, --set evaluate.chexbert=chexbert.pth."
        )


def id_mismatch(predicted: Collection[str], expected: Collection[str]) -> str:
    """Describe the ids that only one side has. The result is empty if there are none."""
    sides = {
        "missing (a reference but no prediction)": set(expected) - set(predicted),
        "extra (a prediction but no reference)": set(predicted) - set(expected),
    }
    return "; ".join(f"{len(ids)} {kind}: {id_list(ids)}" for kind, ids in sides.items() if ids)
