"""Tables of scores: of reports, of each finding, and of two systems."""

from collections.abc import Mapping
from typing import Any

from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.comparison import LOWER_IS_BETTER, better_side
from glve_cedt.components.evaluation.report_scores import Comparison, Evaluation
from glve_cedt.components.evaluation.summary import Spread, Summary
from glve_cedt.components.evaluation.titles import FINDING_TITLES, bounds, number, title
from glve_cedt.components.reporting.account import Bar, Block, Cell, Note, Row, Table, blocks_text
from glve_cedt.components.text.finding_names import by_urgency, noun
from glve_cedt.components.text.wording import capitalised, studies_count

BASELINES = ("constant", "shuffled")
FINDING_HEADER = ("Cases", *FINDING_TITLES.values(), "Blind AUROC")
PROTOCOL_NOTES = {
    "r2gen": "protocol r2gen",
    "full": "protocol full (whole references: not comparable with published IU X-ray scores)",
}
LABELLER_NOTE = "Clinical scores come from glve-cedt's own rule-based labeller, not from CheXbert."
ONE_SEED = "One seed has no standard deviation."
SAME_READER = "same reader"
OF_THE_BARS = Note(
    "Intervals come from resampling patients. The gain's lower bound is one-sided, at 95%, as in the verdict and the "
    "gate. A bar shows the interval on a scale of its own from 0, with an orange tick for the constant and a black one "
    "for the shuffled reports."
)
INTERVALS_BELOW = Note("Below each score is its 95% interval, from resampling patients.")
OVER_PATIENTS = "Intervals are from a paired bootstrap over patients. They leave out the spread between training seeds."
OVER_SEEDS = (
    "Intervals cover the choice of patients and, where a side has several, of seeds. Of this many scores, one may well "
    "exclude 0 by luck, so one score decides, which --by can name."
)

FindingScores = Mapping[str, Any]  # of one finding, as in the JSON


def mean_and_deviation(metric: str, spread: Spread, shares_reader: bool = False) -> str:
    """Seeds that share a reader agree on what it decides, which says nothing of how far trainings differ."""
    mean = number(metric, spread.mean)
    if shares_reader and number(metric, spread.std) == number(metric, 0):
        return f"{mean} ({SAME_READER})"
    return mean if spread.std is None else f"{mean} ± {number(metric, spread.std)}"


def estimate_cell(score: str, value: float | None, interval: Interval | None) -> Cell | str:
    return "" if value is None else Cell(number(score, value), bounds(score, interval))


def scores_blocks(evaluation: Evaluation, summary: Summary | None = None) -> list[Block]:
    """`summary` is that of all the seeds, of which the `evaluation` is the best."""
    spreads = summary.metrics if summary and len(summary.seeds) > 1 else {}
    rows: list[Row] = []
    for metric, value in evaluation.metrics.items():
        mean = (
            mean_and_deviation(metric, spreads[metric], summary.shares_reader) if summary and metric in spreads else ""
        )
        blind = {name: scores[metric] for name, scores in evaluation.baselines.items() if metric in scores}
        interval = evaluation.intervals.get(metric)
        gain = None if metric in LOWER_IS_BETTER else evaluation.margins.get("shuffled", {}).get(metric)
        gains = (gain.difference, gain.lower_bound) if gain else (None, None)
        rows.append(
            [
                *(title(metric), mean, number(metric, value), bounds(metric, interval)),
                *(number(metric, blind.get(name)) for name in BASELINES),
                *(number(metric, lead, "+") for lead in gains),
                _bar(interval, blind) if interval else "",
            ]
        )
    seeds, column, of_seeds = "", "Score", ""
    if summary:
        seeds, column = f"Mean ± sd of {len(summary.seeds)}", f"Seed {summary.best_seed}"
        of_seeds = f"{column} was best on validation. Intervals and baselines are its own." if spreads else ONE_SEED
    header = ["", seeds, column, "95% interval", "Constant", "Shuffled", "Gain over shuffled", "Lower bound", ""]
    notes = [of_seeds, *_notes(evaluation)]
    return [Table(header, rows, brief=6), " ".join(filter(None, notes)), OF_THE_BARS]


def findings_table(findings: Mapping[str, FindingScores]) -> Table:
    """A finding that is neither there nor stated has no row."""
    shown = by_urgency(
        name for name, row in findings.items() if row["positives"] or row["specificity"] not in (None, 1)
    )
    rows = [[finding_title(name, findings[name]["assessed"]), *finding_cells(findings[name])] for name in shown]
    return Table(["Finding", *FINDING_HEADER], rows)


def finding_title(finding: str, is_assessed: bool) -> str:
    return capitalised(noun(finding)) + ("" if is_assessed else " (not assessed)")


def finding_cells(scores: FindingScores) -> list[Cell | str]:
    cells: list[Cell | str] = [Cell(f"{scores['positives']:,}", f"of {scores['positives'] + scores['negatives']:,}")]
    for name in FINDING_TITLES:
        # A finding that is not assessed is never invented or denied, which is no merit.
        is_shown = scores["assessed"] or name not in ("specificity", "false_denial_rate")
        interval = Interval(scores[f"{name}_low"], scores[f"{name}_high"])
        cells.append(estimate_cell(name, scores[name] if is_shown else None, interval))
    if scores.get("blind_auroc") is None:
        return [*cells, ""]
    return [*cells, Cell(number("auroc", scores["blind_auroc"]), "beaten" if scores["beats_blind"] else "not beaten")]


def evaluation_text(evaluation: Evaluation) -> str:
    findings = [
        [finding, str(score.support), str(score.predicted), str(score.matched), number("f1", score.f1) or "n/a"]
        for finding, score in evaluation.per_finding.items()
        if score.support or score.predicted
    ]
    each_finding = Table(["", "in references", "in predictions", "in both", "F1"], findings)
    return blocks_text([heading(evaluation), *scores_blocks(evaluation), each_finding, evaluation.verdict])


def comparison_text(comparison: Comparison, a: str, b: str, by_seeds: bool = False) -> str:
    """Recipes, which are compared `by_seeds`, get one verdict and no winner for each score."""
    rows = []
    for metric, gap in comparison.metrics.items():
        better = (
            {"a": "A", "b": "B", None: "unclear"}[better_side(metric, gap)] if gap.interval and not by_seeds else ""
        )
        values = [number(metric, gap.a), number(metric, gap.b), number(metric, gap.difference, "+")]
        rows.append([title(metric), *values, bounds(metric, gap.interval, "+"), better])
    blocks: list[Block] = [Table(["", "A", "B", "A - B", "95% interval", "better"], rows)]
    blocks += [*_unavailable(comparison.unavailable), OVER_SEEDS if by_seeds else OVER_PATIENTS]
    return f"A: {a}\nB: {b}\n{heading(comparison)}\n\n{blocks_text(blocks)}"


def heading(scored: Evaluation | Comparison) -> str:
    cut = scored.cut_references if isinstance(scored, Evaluation) else 0
    ending = f", which cuts {cut:,} of the references short" if cut else ""
    return f"{studies_count(scored.n)} ({scored.split}), {PROTOCOL_NOTES[scored.protocol]}{ending}"


def _bar(interval: Interval, baselines: Mapping[str, float]) -> Bar:
    width = 1.08 * max(interval.high, 0.1, *baselines.values())
    return Bar(interval.low / width, interval.high / width, {name: value / width for name, value in baselines.items()})


def _unavailable(unavailable: Mapping[str, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for metric, reason in unavailable.items():
        names.setdefault(reason, []).append(title(metric))
    return [f"{' and '.join(labels)}: unavailable. {reason}" for reason, labels in names.items()]


def _notes(evaluation: Evaluation) -> list[str]:
    notes = _unavailable(evaluation.unavailable)
    if evaluation.constant_study:
        notes.append(f"Constant: the report of training study {evaluation.constant_study}, for every study.")
    if "shuffled" in evaluation.baselines:
        notes.append("Shuffled: the system's own reports, dealt to the wrong studies.")
    if averaged := [finding for finding, score in evaluation.per_finding.items() if score.in_macro]:
        notes.append(f"Clinical macro F1 averages {', '.join(averaged)}.")
    if evaluation.per_finding:
        notes.append(LABELLER_NOTE)
    return notes
