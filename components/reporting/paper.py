"""Our scores beside those of Lee et al. (Sensors 22(4):1429, 2022): for one model, and as the paper's tables.

Tables 1 to 3 set a reproduction's results beside the published ones. A further table says whether each claim holds.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from glve_cedt.components.data.records import Manifest
from glve_cedt.components.data.table_io import write_csv
from glve_cedt.components.evaluation.comparison import METRICS, PUBLISHED, QUOTED, ClaimVerdict, published
from glve_cedt.components.evaluation.report_scores import Evaluation
from glve_cedt.components.evaluation.summary import Summary
from glve_cedt.components.evaluation.titles import TITLES, number, title
from glve_cedt.components.reporting.score_tables import LABELLER_NOTE, ONE_SEED, mean_and_deviation
from glve_cedt.infra.settings import PAPER_MODEL, PAPER_VARIANTS
from glve_cedt.infra.storage.files import atomic

PUBLISHED_TEST_STUDIES = 590
CONSTANT = "constant baseline"
NOT_AVAILABLE = "n/a"
HEADER = ("Model", "Result", *(TITLES[metric] for metric in METRICS))
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "×": r"$\times$",
}
CLAIMS_METHOD = (
    "Each figure is a difference of means over seeds, with its 95 % interval. A claim holds if the interval is above "
    "0, fails if it is below, and is undecided if it includes 0. The paper's own figures support all eight claims on "
    "BLEU-1, and only some on BLEU-4. The interval joins that of a paired bootstrap over studies with Welch's over "
    "the seeds."
)
CLAIMS_ON_ONE_SEED = "With one seed, the intervals leave out the luck of training, which is usually the larger part."


@dataclass(frozen=True)
class BesideThePaper:
    variant: str  # the paper's row
    ours: dict[str, dict[str, float]]  # the conventional style's scores, by the column's heading

    @classmethod
    def of(cls, variant: str, section: str, reports: Manifest, evaluation: Evaluation) -> "BesideThePaper | None":
        """None unless the `evaluation` is of the findings of IU X-ray's published test split, by R2Gen's protocol."""
        is_its_data = reports.dataset == "iu-xray" and reports.published_split and not reports.synthetic
        scored = evaluation.split, evaluation.n, evaluation.protocol, section
        if not (is_its_data and scored == ("test", PUBLISHED_TEST_STUDIES, "r2gen", "findings")):
            return None
        row = variant if variant in PAPER_VARIANTS else PAPER_MODEL
        ours = {"this model": evaluation.metrics, "one fixed report": evaluation.baselines.get("constant", {})}
        return cls(row, {heading: _in_the_paper(row, scores) for heading, scores in ours.items()})

    def with_mean(self, summary: Summary) -> "BesideThePaper":
        """For a run, whose model is its best seed."""
        if len(summary.seeds) == 1:
            return self
        (_, best), *others = self.ours.items()
        means = _in_the_paper(self.variant, {name: spread.mean for name, spread in summary.metrics.items()})
        ours = {f"seed {summary.best_seed}": best, f"mean of {len(summary.seeds)}": means}
        return BesideThePaper(self.variant, ours | dict(others))

    @property
    def scores(self) -> dict[str, float]:
        return {name: value for name, value in published(self.variant).items() if value is not None}

    @property
    def table(self) -> tuple[list[str], list[list[str]]]:
        columns = {"published": self.scores, **self.ours}
        rows = [
            [title(name), *(number(name, column.get(name)) or "n/a" for column in columns.values())]
            for name in self.scores
        ]
        return ["Beside the paper", *columns], rows

    @property
    def note(self) -> str:
        return (
            f"Published are the scores of {self.variant} in Lee et al. (2022), the best of up to five seeds. Ours are "
            "of the conventional style, on the same test studies and by the same protocol. A grounded report says only "
            "what the reader supports, so its scores don't compare with these."
        )


def _in_the_paper(variant: str, scores: Mapping[str, float]) -> dict[str, float]:
    return {name: round(scores[name], 4) for name in published(variant) if name in scores}


class PaperTable(NamedTuple):
    number: int
    subject: str
    models: tuple[str, ...]


def write_tables(results: Mapping[str, Summary], folder: Path, note: str) -> list[Path]:
    """Write table1 to table3 as .md, .csv and .tex. `note` says what was run, and goes with each table."""
    unpublished = tuple(variant for variant in results if variant not in PUBLISHED)
    tables = (
        PaperTable(1, "Pretraining on ChestX-ray14", ("glve-unpretrained", "glve")),
        PaperTable(2, "Main results", (*QUOTED, "r2gen", "glve", "cedt", "glve-cedt", *unpublished)),
        PaperTable(3, "Global and local branches", ("gove", "love", "glve")),
    )
    constants = (summary.baselines["constant"] for summary in results.values() if "constant" in summary.baselines)
    constant = next(constants, {})
    caption = _caption(results, note)

    paths = []
    for table in tables:
        groups = [_lines(model, results.get(model)) for model in table.models]
        groups.append([[CONSTANT, "no image", *_cells(constant)]])
        markdown, csv, latex = (folder / f"table{table.number}.{suffix}" for suffix in ("md", "csv", "tex"))
        for path, render in ((markdown, _markdown), (latex, _latex)):
            with atomic(path) as partial:
                partial.write_text(render(table, groups, caption), encoding="utf-8")
        write_csv(csv, _csv_rows(table, results, constant, note))
        paths += [markdown, csv, latex]
    return paths


def claims_markdown(verdicts: Sequence[ClaimVerdict], seeds: int, note: str) -> str:
    metrics = list(dict.fromkeys(result.metric for result in verdicts))
    rows: dict[str, list[str]] = {}
    for result in verdicts:
        paper = "" if result.published is None else f"; paper {result.published:+.3f}"
        cell = f"**{result.verdict}**: {result.difference:+.3f} ({result.low:+.3f} to {result.high:+.3f}){paper}"
        rows.setdefault(f"{result.claim}: {result.better} − {result.worse}", []).append(cell)
    lines = [["Claim", *(TITLES[metric] for metric in metrics)], ["---"] * (1 + len(metrics))]
    lines += [[claim, *cells] for claim, cells in rows.items()]
    caption = f"{note} {CLAIMS_METHOD} {CLAIMS_ON_ONE_SEED}" if seeds == 1 else f"{note} {CLAIMS_METHOD}"
    return _markdown_page("The paper's claims", lines, caption)


def _cells(scores: Mapping[str, float | None]) -> list[str]:
    return [number(metric, scores.get(metric)) or NOT_AVAILABLE for metric in METRICS]


def _lines(model: str, summary: Summary | None) -> list[list[str]]:
    """A model's row, as up to three lines: side by side, its 24 values would fit no page."""
    lines = []
    if model in QUOTED:
        lines.append(["quoted", *(cell.removesuffix("0") for cell in _cells(published(model)))])  # three decimals
    elif model in PUBLISHED:
        lines.append(["published", *_cells(published(model))])
    if summary:
        spreads = summary.metrics
        means = [
            mean_and_deviation(metric, spreads[metric]) if metric in spreads else NOT_AVAILABLE for metric in METRICS
        ]
        lines.append([f"mean ± sd of {len(summary.seeds)}" if len(summary.seeds) > 1 else "mean of 1", *means])
        best = {metric: spread.best for metric, spread in spreads.items()}
        lines.append([f"best seed ({summary.best_seed})", *_cells(best)])
    elif model not in QUOTED:
        lines.append(["not run", *_cells({})])
    return [[model if index == 0 else "", *line] for index, line in enumerate(lines)]


def _caption(results: Mapping[str, Summary], note: str) -> str:
    sentences = [
        note,
        "Published values are the best of up to five seeds on the IU X-ray test split (Lee et al., 2022).",
        "Our best seed is chosen on validation.",
        ONE_SEED if any(len(summary.seeds) == 1 for summary in results.values()) else "",
        "The constant baseline gives one training report to every study.",
        LABELLER_NOTE,
        f"{NOT_AVAILABLE}: not published, or not computed.",
    ]
    return " ".join(" ".join(sentences).split())


def _csv_rows(
    table: PaperTable, results: Mapping[str, Summary], constant: Mapping[str, float], note: str
) -> list[list[str]]:
    """A line for each model, and a column for each number."""
    columns = [f"{metric}_{kind}" for metric in METRICS for kind in ("published", "mean", "std", "best")]
    rows = [["model", "seeds", "best_seed", *columns, "note"]]
    for model in (*table.models, CONSTANT):
        values = {f"{metric}_published": value for metric, value in published(model).items()}
        seeds = ["", ""]
        if model == CONSTANT:
            values |= {f"{metric}_{kind}": value for metric, value in constant.items() for kind in ("mean", "best")}
        elif summary := results.get(model):
            seeds = [str(len(summary.seeds)), str(summary.best_seed)]
            for metric, spread in summary.to_json().items():
                values |= {f"{metric}_{kind}": value for kind, value in spread.items()}
        rows.append([model, *seeds, *(number(column, values.get(column)) for column in columns), note])
    return rows


def _markdown(table: PaperTable, groups: Sequence[Sequence[Sequence[str]]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]|#]", r"\\\g<0>", text.replace("&", "&amp;").replace("<", "&lt;"))

    rule = ["---", "---", *["---:"] * len(METRICS)]
    lines = [[escaped(cell) for cell in line] for line in (HEADER, rule, *chain.from_iterable(groups))]
    return _markdown_page(f"Table {table.number}. {table.subject}", lines, escaped(caption))


def _markdown_page(title: str, lines: Sequence[Sequence[str]], caption: str) -> str:
    return "\n".join([f"## {title}", "", *(f"| {' | '.join(line)} |" for line in lines), "", caption, ""])


def _latex(table: PaperTable, groups: Sequence[Sequence[Sequence[str]]], caption: str) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(LATEX))

    body = []
    for group in ([HEADER], *groups):
        body += [*(" & ".join(map(escaped, line)) + r" \\" for line in group), r"\hline"]
    return "\n".join(
        [
            r"% Needs \usepackage{graphicx}.",
            r"\begin{table*}",
            rf"\caption{{{escaped(f'{table.subject}. {caption}')}}}",
            rf"\label{{tab:glve-cedt-{table.number}}}",
            r"\resizebox{\textwidth}{!}{%",
            rf"\begin{{tabular}}{{ll{'r' * len(METRICS)}}}",
            r"\hline",
            *body,
            r"\end{tabular}}",
            r"\end{table*}",
            "",
        ]
    )
