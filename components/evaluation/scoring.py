"""Scoring any system's reports, from files or from Python values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.report_files import (
    checked_reports,
    id_list,
    in_section,
    read_references,
    read_reports,
    unsplit_studies,
)
from glve_cedt.components.data.splits import ALL, split_named
from glve_cedt.components.data.table_io import FrameTable, is_frame
from glve_cedt.components.evaluation.report_scores import Evaluation, evaluate
from glve_cedt.components.evaluation.scorer import ALL_METRICS, Method, id_mismatch
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.sections import section_named
from glve_cedt.infra.errors import InputError

Reports = str | PathLike[str] | Mapping[Any, str] | Iterable[str]
LEFT_OUT = {"missing": "no prediction", "extra": "no reference", "empty_reference": "an empty reference"}


@dataclass(frozen=True)
class Pairing:
    """Systems and references that agree on the ids of one split."""

    systems: list[dict[str, str]]
    studies: list[Study]  # of every split
    split: str
    left_out: dict[str, list[str]]  # the ids, by their reason in LEFT_OUT

    def note(self) -> str:
        return "\n".join(
            f"Left out, with {LEFT_OUT[kind]} ({len(ids)}): {id_list(ids)}" for kind, ids in self.left_out.items()
        )


def score(
    predictions: Reports,
    references: Reports,
    *,
    on: str = "test",
    protocol: str = "r2gen",
    metrics: str | Collection[str] = ALL_METRICS,
    lexicon: str | PathLike[str] | None = None,
    partial: bool = False,
    section: str = "findings",
    chexbert: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Score reports against references, and return the document that `glve score --json` prints.

    Each side is a file, a DataFrame, a mapping from id to report, or a list in the other side's order. References that
    have splits are restricted to `on`. Ids that only one side has are an error, unless `partial` is set. Of a report
    with headings, `section` is scored: `findings`, `impression` or `both`. The metric `chexbert` needs the path of its
    checkpoint.
    """
    method = Method.parse(protocol, metrics, Path(lexicon) if lexicon else None, str(chexbert) if chexbert else None)
    return score_document(*evaluate_reports(predictions, references, method, on, partial, section))


def score_document(evaluation: Evaluation, pairing: Pairing) -> dict[str, Any]:
    return evaluation.to_json() | {"left_out": pairing.left_out}


def evaluate_reports(
    predictions: Reports, references: Reports, method: Method, on: str, partial: bool, section: str
) -> tuple[Evaluation, Pairing]:
    section = section_named(section)
    if table := _table("The predictions", predictions):
        name, reports = str(table), read_reports(table, section)
    else:
        name, reports = "the predictions", _given("The predictions", predictions, section)
    if table := _table("The references", references):
        source, studies = str(table), read_references(table, section)
    else:
        source, studies = "the references", unsplit_studies(_given("The references", references, section))
    if _is_list(predictions) != _is_list(references):
        raise InputError("A list has no ids to match by. Give two lists, or mappings or files on both sides.")
    if _is_list(predictions) and len(reports) != len(studies):
        raise InputError(f"There are {len(reports)} predictions for {len(studies)} references. Give one for each.")

    pairing = pair({name: reports}, source, studies, on, partial)
    return evaluate(pairing.systems[0], pairing.studies, pairing.split, method), pairing


def pair(
    systems: Mapping[str, Mapping[str, str]],
    source: str,
    studies: Sequence[Study],
    on: str,
    partial: bool,
    needs_reports: bool = True,
) -> Pairing:
    """Match named systems with the references from `source`. Nothing is left out unless `partial` allows it."""
    splits = {study.split for study in studies}
    split = ALL if splits == {ALL} else on if on in splits else split_named(on, "--on")
    if split not in splits:
        raise InputError(f"{source} has no {split} split. Choose {' or '.join(sorted(splits))} with --on.")
    expected = {study.id for study in studies if study.split == split}
    empty = {study.id for study in studies if study.split == split and needs_reports and not words(study.report)}
    kept = (expected - empty).intersection(*systems.values())

    if not partial or not kept:
        way_out = "Correct the ids, or score the rest with --partial" if kept else "Correct the ids"
        for name, reports in systems.items():
            if mismatch := id_mismatch(reports, expected):
                predicted_splits = {study.split for study in studies if study.id in reports}
                if len(predicted_splits) == 1 and split not in predicted_splits:
                    way_out = f"The predictions are for another split: add --on {predicted_splits.pop()}"
                where = source if split == ALL else f"the {split} split of {source}"
                raise InputError(f"The ids of {name} don't match {where}: {mismatch}. {way_out}.")
        if empty:
            raise InputError(
                f"Empty reports in {source}: {id_list(empty)}. Fill them in, choose another --section, "
                "or skip them with --partial."
            )

    left_out = {
        "missing": expected - kept - empty,
        "extra": {id for reports in systems.values() for id in reports} - expected,
        "empty_reference": empty,
    }
    return Pairing(
        systems=[{id: reports[id] for id in kept} for reports in systems.values()],
        studies=[study for study in studies if study.split != split or study.id in kept],
        split=split,
        left_out={kind: sorted(ids) for kind, ids in left_out.items() if ids},
    )


def _table(name: str, reports: Reports) -> Path | FrameTable | None:
    if is_frame(reports):
        return FrameTable.of(reports, f"{name}' DataFrame")
    return Path(reports) if isinstance(reports, str | PathLike) else None


def _is_list(reports: Reports) -> bool:
    return not isinstance(reports, str | PathLike) and not hasattr(reports, "items")


def _given(name: str, reports: Any, section: str) -> dict[str, str]:
    checked = checked_reports(name, enumerate(reports) if _is_list(reports) else reports.items())
    return dict(zip(checked, in_section(name, [(report, "") for report in checked.values()], section), strict=True))
