"""The promotion gate: the studies on which it judges, and its checks of each model's predictions for them.

The studies are those that set no weight, threshold or choice of the candidate's. Each model is judged in the style
that it serves. A candidate must meet each floor. Against the champion there is one rule: clearly better in one score,
and no more than a margin worse in clinical F1 or BLEU-4. A score that these studies or models lack is not compared.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from glve_cedt.components.data.data_source import DataSource, table_or_kind
from glve_cedt.components.data.images.batches import views_present
from glve_cedt.components.data.ingest import ingest_source, with_local_images
from glve_cedt.components.data.leakage import with_section
from glve_cedt.components.data.records import WITH_OWN_TABLE, Study, not_absent
from glve_cedt.components.data.truth import BROADER_FINDING, NO_FINDING, has_truth, relabelled, truth_of
from glve_cedt.components.evaluation.bootstrap import Difference
from glve_cedt.components.evaluation.chexbert import chexbert_states, with_chexbert_labels
from glve_cedt.components.evaluation.comparison import LOWER_IS_BETTER, compare_findings
from glve_cedt.components.evaluation.finding_scores import FindingScorer, FindingTable, report_shares
from glve_cedt.components.evaluation.report_scores import compare
from glve_cedt.components.evaluation.scorer import CHEXBERT, Method
from glve_cedt.components.evaluation.titles import number
from glve_cedt.components.inference.prediction import GROUNDED, Prediction, reports_by_id
from glve_cedt.components.reader.assessment import Abilities, Calibration
from glve_cedt.components.reader.calibration import CLEARLY, bound_tests, clearly_broken
from glve_cedt.components.reader.logits import Z_95
from glve_cedt.components.release.lineage import ADAPTED, IMPORTED, Lineage
from glve_cedt.components.release.seen import GATE, RELEASE, TEST, TRAIN, VAL, Seen
from glve_cedt.components.reporting.grading import lost_text
from glve_cedt.components.text.finding_names import noun
from glve_cedt.components.text.labeller.labels import FINDINGS
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.text.overlap import f1_score
from glve_cedt.components.text.wording import percentage
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Version
from glve_cedt.infra.settings import EvaluateSettings, GateSettings, Settings
from glve_cedt.infra.storage.s3 import share
from glve_cedt.infra.storage.workspace import Workspace

SPLIT = "val"
CLINICAL, BRIER, BLEU = "clinical_micro_f1", "brier_score", "bleu_4"
COMPARED = {CLINICAL: "clinical micro F1", BRIER: "the Brier score", BLEU: "BLEU-4"}
SHUFFLES, SEED = 1999, 2
FEW_STATEMENTS = 20  # a precision of fewer fails only if it is clearly too low
TOO_FEW, SIZE_CHECKS, GAIN = "too few to judge", ("enough_studies", "enough_positives"), "clinical_gain"
FLOOR, CEILING, TO_EXCEED = "the floor is", "the ceiling is", "must be above"
# What each check measures, the score whose unit it has, and what its threshold is.
RULES = {
    "varied": ("the share of the studies that get the commonest report", "share", CEILING),
    "reads_image": ("the 95% lower bound of its lead in clinical micro F1 over its shuffled reports", "f1", TO_EXCEED),
    "beats_chance": ("the chance that its reports, dealt at random, fit as well", "share", CEILING),
    "clinical_f1": ("its clinical micro F1", "f1", FLOOR),
    "false_denials": ("the share of the true findings that it denies", "share", CEILING),
    "present_precision": ("the share of the findings called present that are true", "share", FLOOR),
    "possible_precision": ("the share of the findings called possible that are true", "share", FLOOR),
    "writer_share": ("the share of the sentences that are its writer's", "share", FLOOR),
    GAIN: ("its best lead over the champion, in standard errors,", "standard_errors", TO_EXCEED),
    "bleu_4_loss": ("its lead over the champion in BLEU-4", BLEU, FLOOR),
    "clinical_loss": ("its lead over the champion in clinical micro F1", "f1", FLOOR),
}
OUTSIDE_SET = "Name other studies with --set gate.studies=TABLE"


@dataclass(frozen=True)
class GateCheck:
    name: str
    passed: bool
    figure: float | None  # None where there is nothing to measure, or it couldn't be measured
    threshold: float | None
    text: str


class Answers(NamedTuple):
    predictions: list[Prediction]  # in the order of the studies
    calibration: Calibration | None  # of its reader
    table: FindingTable  # the predictions' findings beside the studies' truth


class Gate:
    """The checks on one set of studies, whose split is SPLIT."""

    def __init__(self, studies: Sequence[Study], settings: GateSettings, scoring: EvaluateSettings) -> None:
        self.studies, self.settings, self.resamples = studies, settings, scoring.resamples
        self.lexicon = load_lexicon(Path(scoring.lexicon) if scoring.lexicon else None)
        self.has_reports = all(study.report for study in studies)
        self.judged_findings = judged_findings(studies)

    def answers(self, predictions: list[Prediction], calibration: Calibration | None) -> Answers:
        return Answers(predictions, calibration, FindingTable.of(self.studies, predictions, self.lexicon))

    def floors(self, candidate: Answers) -> list[GateCheck]:
        settings, predictions = self.settings, candidate.predictions
        scorer = self._clinical(candidate)
        f1, shuffled = scorer.micro_f1(), scorer.micro_f1(scorer.stated.mean(axis=0))
        margin = Difference.of(f1.filled, shuffled.filled).lower_bound if f1 and shuffled else None
        evidence = [
            _check("reads_image", margin, settings.min_margin_over_shuffled),
            _check("beats_chance", _chance(scorer), settings.max_chance),
        ]
        sizes = size_checks([relabelled(study, self.lexicon) for study in self.studies], settings)
        if not all(check.passed for check in sizes):
            evidence = [
                replace(check, passed=False, text=f"{RULES[check.name][0]} is not tested on so few")
                for check in evidence
            ]
        [(_, commonest)] = Counter(prediction.scored_text for prediction in predictions).most_common(1)
        found = [
            *sizes,
            _check("varied", commonest / len(predictions), settings.max_commonest_share),
            *evidence,
            _check("clinical_f1", f1.value if f1 else None, settings.min_clinical_f1),
            *self.claim_floors(candidate),
        ]
        share = report_shares(predictions).get("writer_share")
        if share is not None and self.has_reports:
            check = _check("writer_share", share, settings.min_writer_share)
            way_out = "" if check.passed else " (its reader can be promoted alone, as glve-reader/N)"
            found.append(replace(check, text=check.text + way_out))
        return found

    def claim_floors(self, candidate: Answers) -> list[GateCheck]:
        """The floors on what it denies and states."""
        clinical = self._clinical(candidate)
        true = clinical.table.truth == 1
        denied = float(clinical.denied[true].mean()) if true.any() else 0.0
        found = [_check("false_denials", denied, self.settings.max_false_denials)]
        if candidate.predictions[0].style != GROUNDED or not candidate.calibration:
            return found
        table = candidate.table
        scorer = FindingScorer(table, resamples=0)
        floors = {
            "present_precision": (scorer.present, self.settings.min_present_precision),
            "possible_precision": (scorer.possible, self.settings.min_possible_precision),
        }
        for name, (stated, floor) in floors.items():
            found.append(_precision(name, table.truth[stated & ~np.isnan(table.truth)], floor))
        tests = bound_tests(table.findings, table.truth, table.states, table.patients, candidate.calibration.bounds)
        broken = [f"for {noun(test.finding)}, {test.text}" for test in clearly_broken(tests)]
        text = "; ".join(broken) or "no finding clearly breaks a bound"
        return [*found, GateCheck("finding_bounds", not broken, len(broken), 0, text)]

    def differences(self, candidate: Answers, rival: Answers) -> dict[str, Difference]:
        """Those of COMPARED that both have. BLEU-4 needs reports, and two models of one style."""
        pair, gaps = (candidate, rival), {}
        ours, theirs = (self._clinical(side).micro_f1() for side in pair)
        if ours and theirs:
            gaps[CLINICAL] = Difference.of(ours.filled, theirs.filled)
        gaps |= compare_findings(*(FindingScorer(side.table, self.resamples) for side in pair))
        if self.has_reports and candidate.predictions[0].style == rival.predictions[0].style:
            a, b = (reports_by_id(side.predictions) for side in pair)
            gaps |= compare(a, b, self.studies, SPLIT, Method("full", ["bleu"], resamples=self.resamples)).metrics
        return {name: gaps[name] for name in COMPARED if name in gaps}

    def gain(self, gaps: dict[str, Difference], challenger: int) -> GateCheck:
        """A champion's challengers are numbered from 1. Together they have one chance in twenty of a win by luck."""
        leads = {}
        for name, gap in gaps.items():
            if gap.interval:
                lead = -gap.difference if name in LOWER_IS_BETTER else gap.difference
                least = self.settings.min_clinical_gain if name == CLINICAL else 0
                leads[name] = (lead - least) / max((gap.interval.high - gap.interval.low) / (2 * Z_95), 1e-9)
        needed = NormalDist().inv_cdf(1 - CLEARLY / (challenger * (challenger + 1)) / max(len(leads), 1))
        check = _check(GAIN, max(leads.values(), default=None), round(needed, 2))
        each = "; ".join(f"{COMPARED[name]}: {lead:.1f}" for name, lead in leads.items())
        return replace(check, text=f"{check.text} for challenger {challenger} ({each})")

    def losses(self, gaps: dict[str, Difference]) -> list[GateCheck]:
        margins = {
            "clinical_loss": (CLINICAL, self.settings.max_clinical_loss),
            "bleu_4_loss": (BLEU, self.settings.max_bleu_4_loss),
        }
        return [_check(name, gaps[score].difference, -most) for name, (score, most) in margins.items() if score in gaps]

    def lost_findings(self, candidate: Calibration | None, champion: Calibration | None) -> GateCheck:
        """What the champion assesses or can deny, in studies with these views, and the candidate doesn't."""
        present = np.array(views_present(self.studies))
        new, old = (side.abilities(present) if side else Abilities() for side in (candidate, champion))
        lost = old.lacking_in(new)
        text = f"of the champion's findings, it {lost_text(lost) or 'loses none'}"
        return GateCheck("lost_findings", not any(lost), sum(map(len, lost)), 0, text)

    def _clinical(self, model: Answers) -> FindingScorer:
        return FindingScorer(model.table.only(self.judged_findings), self.resamples)


def judged_findings(studies: Sequence[Study]) -> list[str]:
    """The labeller's scored findings, and any others that the studies have label columns for."""
    labelled = {name for study in studies for name in not_absent(study.labels)}
    return sorted({*FINDINGS, *labelled} - {NO_FINDING, *BROADER_FINDING})


def size_checks(studies: Sequence[Study], settings: GateSettings) -> list[GateCheck]:
    truth = truth_of(studies, judged_findings(studies))
    with_a_finding = {study.person for study in compress(studies, (truth == 1).any(axis=1))}
    counts = (
        ("studies", int((~np.isnan(truth)).any(axis=1).sum()), settings.min_studies),
        ("patients with a finding", len(with_a_finding), settings.min_positives),
    )
    return [
        GateCheck(name, count >= least, count, least, f"there are {count} {what}, and {FLOOR} {least}")
        for name, (what, count, least) in zip(SIZE_CHECKS, counts, strict=True)
    ]


def _chance(scorer: FindingScorer) -> float:
    """A permutation test on one study of each patient. Unlike a bootstrap, it keeps its level at every size."""
    rows, random = np.unique(scorer.table.patients, return_index=True)[1], np.random.default_rng(SEED)
    stated, true, known = scorer.stated[rows], scorer.table.truth[rows] == 1, ~np.isnan(scorer.table.truth[rows])

    def f1(dealt: np.ndarray) -> float:
        return float(f1_score((dealt & true).sum(), true.sum() + (dealt & known).sum()))

    scores = np.array([f1(stated), *(f1(random.permutation(stated)) for _ in range(SHUFFLES))])
    return float((scores >= scores[0]).mean())


def _precision(name: str, truth: np.ndarray, floor: float) -> GateCheck:
    """`truth` is that of the statements."""
    count, right = len(truth), int(truth.sum())
    check = _check(name, right / count if count else None, floor)
    if check.passed or count >= FEW_STATEMENTS or bdtr(right, count, floor) < CLEARLY:
        return check
    text = f"{RULES[name][0]} is {right} of {count}, which is not clearly under the floor of {percentage(floor)}"
    return replace(check, passed=True, text=text)


def _check(name: str, figure: float | None, threshold: float) -> GateCheck:
    subject, score, rule = RULES[name]
    if figure is None:
        return GateCheck(name, False, None, threshold, f"{subject} can't be measured: too few studies, or no findings")
    passed = {TO_EXCEED: figure > threshold, FLOOR: figure >= threshold, CEILING: figure <= threshold}[rule]
    text = f"{subject} is {number(score, figure)}, and {rule} {number(score, threshold)}"
    return GateCheck(name, passed, figure, threshold, text)


@dataclass(frozen=True)
class GateStudies:
    judged: list[Study]
    note: str
    fingerprint: str
    left_out: int
    unseen: bool  # False where the candidate has none but those that it was tuned on
    outside_set: Seen  # empty for the candidate's own studies


def gate_studies(
    candidate: Version, seen: Seen, champion_seen: Seen, settings: Settings, workspace: Workspace
) -> GateStudies:
    """Also leaves out what shares a patient or a picture with the champion's training or test split."""
    lineage, outside, outside_set = Lineage.of(candidate), settings.gate.studies, Seen()
    offering, fingerprint = seen.own.having(GATE), lineage.fingerprint
    unseen = bool(outside or offering)
    if outside:
        outside_set, fingerprint = _ingested(_with_own_headers(table_or_kind(outside), lineage), settings, workspace)
        offering, note = outside_set, f"the gate set {outside}"
    elif lineage.origin == IMPORTED:
        raise InputError(f"{candidate} was imported, and brings no studies for the gate. {OUTSIDE_SET}, or adapt it.")
    elif lineage.origin == ADAPTED:
        note = "the site's patients that were kept back"
    elif offering:
        note = "the validation studies that were kept back"
    else:
        offering, note = Seen(seen.own.having(VAL).groups[:1]), "the validation split"
    offered = _with_truth(offering, workspace)
    if outside:
        offered = [with_section(study, lineage.section) for study in offered]
    off_limits = seen.having(TRAIN) + seen.own.having(TEST) + champion_seen.having(TRAIN, TEST)
    if unseen:
        off_limits += seen.own.having(VAL)
    judged = off_limits.new_among(offered, workspace)
    if not judged:
        raise InputError(
            f"No study is left to judge on in {note}: each shares a patient or an image with the models' own data, or "
            "has neither labels nor the section that they write. Name others with --set gate.studies=TABLE."
        )
    if any(champion_seen.own.having(VAL).among(judged, workspace)):
        note += f", on which {'the champion was' if unseen else 'both models were'} tuned"
    elif not unseen:
        note += ", on which the model was tuned"
    judged = with_images_here(judged, offering, workspace)
    return GateStudies(judged, note, fingerprint, len(offered) - len(judged), unseen, outside_set)


def champions_studies(seen: Seen, champion_seen: Seen, least: int, workspace: Workspace) -> list[Study]:
    """Those that the champion was released on and the candidate has not learned from. It refuses too few."""
    offered = champion_seen.having(TRAIN).new_among(_with_truth(champion_seen.released_on, workspace), workspace)
    unseen = (seen.having(TRAIN) + seen.own.having(VAL)).new_among(offered, workspace)
    if len(unseen) < min(least, len(offered) / 2):
        raise InputError(f"The candidate has learned from {len(offered) - len(unseen)} of those {len(offered)}.")
    return with_images_here(unseen, champion_seen.released_on, workspace)


def with_images_here(studies: Sequence[Study], record: Seen, workspace: Workspace) -> list[Study]:
    sources = dict.fromkeys(source for group in record.groups for source in group.sources)
    return with_local_images(studies, list(sources), workspace)


def _with_truth(record: Seen, workspace: Workspace) -> list[Study]:
    """All in the split that is judged, and under ids that differ between manifests."""
    studies = []
    for place, group in enumerate(record.groups):
        prefix = f"{place}/" if place else ""
        studies += [replace(study, id=prefix + study.id, split=SPLIT) for study in group.studies(workspace)]
    return list(filter(has_truth, studies))


def _ingested(source: DataSource, settings: Settings, workspace: Workspace) -> tuple[Seen, str]:
    """An outside set's record, and its fingerprint."""
    manifest = ingest_source(source, workspace)
    if settings.text.labeller == CHEXBERT:
        manifest = with_chexbert_labels(manifest, partial(chexbert_states, settings.evaluate.chexbert or ""), workspace)
    address = share(manifest.path, settings.storage.uri, workspace)
    return Seen.in_manifests([address], lambda study: RELEASE, workspace, sources=(source,)), manifest.fingerprint


def _with_own_headers(source: DataSource, lineage: Lineage) -> DataSource:
    """A table may have the headers that were mapped for the candidate's training."""
    columns = tuple(column for trained_on in lineage.data_sources() for column in trained_on.columns)
    return replace(source, columns=columns, shares_columns=True) if source.kind in WITH_OWN_TABLE else source
