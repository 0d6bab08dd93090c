"""Scores as plain text."""

import textwrap
from collections.abc import Mapping, Sequence

from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.findings.comparison import better_side
from glve_cedt.components.evaluation.metrics.titles import title
from glve_cedt.components.evaluation.reports.evaluation import Comparison, Evaluation
from glve_cedt.components.evaluation.reports.summary import Spread, Summary

WIDTH = 100
PROTOCOL_NOTES = {
    "r2gen": "protocol r2gen",
    "full": "protocol full (whole references: not comparable with published IU X-ray scores)",
}
LABELLER_NOTE = "Clinical scores come from glve-cedt's own rule-based labeller, not from CheXbert."
ONE_SEED = "One seed has no standard deviation."
SAME_READER = "same reader"
OVER_PATIENTS = "Intervals are from a paired bootstrap over patients. They leave out the spread between training seeds."
OVER_SEEDS = (
    "Intervals cover the choice of patients and, where a side has several, of seeds. Of this many scores, one may well "
    "exclude 0 by luck, so one score decides, which --by can name."
)


def number(metric: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    if metric.endswith("_reports"):
        return f"{value:{sign}.1f}".removesuffix(".0")
    return f"{value:{sign}.1%}" if metric.endswith("_share") else f"{value:{sign}.4f}"


def words(finding: str) -> str:
    return finding.replace("_", " ")


def mean_and_deviation(metric: str, spread: Spread, shares_reader: bool = False) -> str:
    """Seeds that share a reader agree on what it decides, which says nothing of how far trainings differ."""
    mean = number(metric, spread.mean)
    if shares_reader and number(metric, spread.std) == number(metric, 0):
        return f"{mean} ({SAME_READER})"
    return mean if spread.std is None else f"{mean} ± {number(metric, spread.std)}"


def bounds(interval: Interval | None, sign: str = "") -> str:
    return f"{interval.low:{sign}.4f} to {interval.high:{sign}.4f}" if interval else ""


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left and the others right. A column with no values is left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    padded = []
    for index, column in enumerate(columns):
        width = max(map(len, column))
        padded.append([cell.ljust(width) if index == 0 else cell.rjust(width) for cell in column])
    return "\n".join("   ".join(line).rstrip() for line in zip(*padded, strict=True))


def paragraphs(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def wrap(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)


def unavailable_lines(unavailable: Mapping[str, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for metric, reason in unavailable.items():
        names.setdefault(reason, []).append(title(metric))
    return [f"{' and '.join(labels)}: unavailable. {reason}" for reason, labels in names.items()]


def notes(evaluation: Evaluation) -> str:
    lines = unavailable_lines(evaluation.unavailable)
    if evaluation.constant_study:
        lines.append(f"Constant: the report of training study {evaluation.constant_study}, for every study.")
    if "shuffled" in evaluation.baselines:
        lines.append("Shuffled: the system's own reports, dealt to the wrong studies.")
    if averaged := [finding for finding, score in evaluation.per_finding.items() if score.in_macro]:
        lines.append(f"Clinical macro F1 averages {', '.join(averaged)}.")
    if evaluation.per_finding:
        lines.append(LABELLER_NOTE)
    return "\n".join(map(wrap, lines))


def baseline_cells(metric: str, baselines: Mapping[str, Mapping[str, float]]) -> list[str]:
    return [number(metric, baselines.get(name, {}).get(metric)) for name in ("constant", "shuffled")]


def scores_table(evaluation: Evaluation) -> str:
    scores = [
        [
            title(metric),
            number(metric, value),
            bounds(evaluation.intervals.get(metric)),
            *baseline_cells(metric, evaluation.baselines),
        ]
        for metric, value in evaluation.metrics.items()
    ]
    return table(["", "score", "95% interval", "constant", "shuffled"], scores)


def evaluation_text(evaluation: Evaluation) -> str:
    findings = [
        [finding, str(score.support), str(score.predicted), str(score.matched), number("f1", score.f1) or "n/a"]
        for finding, score in evaluation.per_finding.items()
        if score.support or score.predicted
    ]
    return paragraphs(
        heading(evaluation.n, evaluation.split, evaluation.protocol_note),
        scores_table(evaluation),
        table(["", "in references", "in predictions", "in both", "F1"], findings),
        notes(evaluation),
        wrap(evaluation.verdict),
    )


def summary_text(summary: Summary) -> str:
    best = summary.best
    several = len(summary.seeds) > 1
    rows = [
        [
            title(metric),
            mean_and_deviation(metric, spread, summary.shares_reader) if several else "",
            number(metric, spread.best),
            bounds(best.intervals.get(metric)),
            *baseline_cells(metric, summary.baselines),
        ]
        for metric, spread in summary.metrics.items()
    ]
    header = [
        "",
        f"mean ± sd of {len(summary.seeds)}",
        f"seed {summary.best_seed}",
        "95% interval",
        "constant",
        "shuffled",
    ]
    chosen = f"Seed {summary.best_seed} was best on validation. The baselines are means over the seeds."
    return paragraphs(
        heading(best.n, best.split, best.protocol),
        table(header, rows),
        f"{chosen if several else ONE_SEED}\n{notes(best)}",
    )


def comparison_text(comparison: Comparison, a: str, b: str, by_seeds: bool = False) -> str:
    """Recipes, which are compared `by_seeds`, get one verdict and no winner for each score."""
    rows = []
    for metric, gap in comparison.metrics.items():
        better = (
            {"a": "A", "b": "B", None: "unclear"}[better_side(metric, gap)] if gap.interval and not by_seeds else ""
        )
        values = [number(metric, gap.a), number(metric, gap.b), number(metric, gap.difference, "+")]
        rows.append([title(metric), *values, bounds(gap.interval, "+"), better])
    return paragraphs(
        f"A: {a}\nB: {b}\n{heading(comparison.n, comparison.split, comparison.protocol)}",
        table(["", "A", "B", "A - B", "95% interval", "better"], rows),
        "\n".join(map(wrap, unavailable_lines(comparison.unavailable))),
        wrap(OVER_SEEDS if by_seeds else OVER_PATIENTS),
    )


def settings_text(differing: Mapping[str, Mapping[str, str]]) -> str:
    """A table of the settings in which systems differ. Systems with the same settings share a column."""
    names: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, settings in differing.items():
        names.setdefault(tuple(settings.items()), []).append(name)
    keys = sorted({key for settings in differing.values() for key in settings})
    if not keys:
        return "No setting differs."
    rows = [[key, *(dict(settings).get(key, "") for settings in names)] for key in keys]
    return table(["Settings that differ", *map(", ".join, names.values())], rows)


def heading(studies: int, split: str, protocol: str) -> str:
    return f"{studies} {'study' if studies == 1 else 'studies'} ({split}), {PROTOCOL_NOTES[protocol]}"


def findings_line(findings: Mapping[str, str]) -> str:
    groups = {
        state: [finding for finding in findings if findings[finding] == state]
        for state in ("present", "uncertain", "absent")
    }
    return "; ".join(f"{state}: {', '.join(names)}" for state, names in groups.items() if names) or "nothing stated"
