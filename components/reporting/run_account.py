"""The account of a training run."""

from collections.abc import Mapping
from dataclasses import dataclass

from glve_cedt.components.evaluation.finding_scores import Tally
from glve_cedt.components.evaluation.summary import DatasetScores, Summary
from glve_cedt.components.evaluation.titles import TITLES, number, with_interval
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reporting.account import AMBER, RED, Account, Block, Folded, Note, Section, Table
from glve_cedt.components.reporting.grading import Grade, counts_section, faults, grade, split_name, tally_blocks
from glve_cedt.components.reporting.paper import BesideThePaper
from glve_cedt.components.reporting.score_tables import (
    INTERVALS_BELOW,
    finding_title,
    findings_table,
    heading,
    scores_blocks,
)
from glve_cedt.components.text.wording import percentage, studies_count

NOT_SERVED = "This style is not served. It imitates the training reports, to compare with papers."
READER_COLUMNS = {"mean_auroc": TITLES["mean_auroc"], "macro_f1": "Macro F1", "miss_rate": TITLES["miss_rate"]}


@dataclass(frozen=True)
class ReaderResult:
    version: str
    description: ReaderDescription
    scores: Mapping[str, DatasetScores]  # by data set


def run_account(
    tally: Tally,
    split: str,
    style: str,
    by_style: Mapping[str, Summary],
    reader: ReaderResult | None = None,
    paper: BesideThePaper | None = None,
) -> Account:
    """The `tally` is of the `style` that the model serves. A run on labels alone has no scores `by_style`."""
    served = by_style.get(style)
    if served:
        graded = grade(served.best.reads_image, tally)
    else:
        red, amber = faults(tally)
        graded = Grade(RED if red else AMBER, "A reader alone, which writes fixed sentences", [*red, *amber])
    sections = [counts_section(tally)]
    if reader:
        sections.append(_reader_section(reader))
    for name, summary in by_style.items():
        blocks = [heading(summary.best), *scores_blocks(summary.best, summary)]
        if name == style:
            sections.append(Section("scores", f"Scores, {name} style", blocks))
        else:
            note = f"{NOT_SERVED} {summary.verdict}"
            sections.append(Section(name, f"Scores, {name} style", [note, *blocks]))
    if paper:
        sections.append(Section("paper", "Beside the paper", [Table(*paper.table), paper.note]))
    studies = f"{studies_count(tally.unread.whole)} of the {split_name(split)} split"
    return Account(
        scope=f"Scored on {studies}, in the {style} style.",
        colour=graded.colour,
        headline=graded.headline,
        points=graded.with_findings(tally),
        blocks=[served.verdict if served else "", *tally_blocks(tally)],
        sections=sections,
    )


def reader_score(scores: DatasetScores, name: str) -> str:
    """With its interval."""
    return with_interval(name, scores.value(name), scores.intervals.get(name))


def _reader_section(reader: ReaderResult) -> Section:
    rows = [
        [dataset, f"{scores.n:,}", *(reader_score(scores, name) for name in READER_COLUMNS)]
        for dataset, scores in reader.scores.items()
    ]
    bound = percentage(reader.description.calibration.max_miss)
    blocks: list[Block] = [
        Table([reader.version, "Studies", *READER_COLUMNS.values()], rows),
        Note(f"It should deny at most {bound} of a finding's positives, on studies like the training data."),
    ]
    for dataset, scores in reader.scores.items():
        together = {
            name: row | {"auroc": row["auroc"] and row["auroc"].together} for name, row in scores.findings.items()
        }
        blocks.append(Folded(f"Each finding in {dataset}", [INTERVALS_BELOW, findings_table(together)]))
        if scores.maps:
            title = f"Its heat maps in {dataset}, against each finding's mean box, which sees no image"
            blocks.append(Folded(title, [_maps_table(scores, reader.description)]))
    return Section("reader", "The reader", blocks)


def _maps_table(scores: DatasetScores, reader: ReaderDescription) -> Table:
    rows = [
        [
            finding_title(finding, is_assessed=True),
            str(score.boxes),
            *map(percentage, (score.hits, score.blind_hits)),
            *(number("iou", overlap) for overlap in (score.iou, score.blind_iou)),
            "yes" if finding in reader.shown_maps else "no",
        ]
        for finding, score in scores.maps.items()
    ]
    return Table(["Finding", "Boxes", "Peak in the box", "Blind peak", "IoU", "Blind IoU", "Shown"], rows)
