"""`glve predict --out`: each row is noted as soon as it is known, so that a stopped command goes on where it was."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.monitoring.log import PredictionLog
from glve_cedt.components.serving.batch.many_studies import not_yet_logged, read_each, result_of
from glve_cedt.components.serving.batch.result_table import result_row, write_results
from glve_cedt.components.serving.batch.study_list import GivenStudy, Studies
from glve_cedt.infra.storage.files import digest, named_in_errors

FORMAT_VERSION = 4  # earlier rows have other reports, and fewer columns
UNFINISHED = ".unfinished"  # after the output's name: JSON Lines, of a key and a row each

log = logging.getLogger(__name__)


def predict_into(
    out: Path, predictor: Predictor, wanted: Studies, into: PredictionLog | None = None
) -> list[dict[str, Any]]:
    """Returns the rows that it wrote. With a log, those are of the studies that are new to it, and add to the table."""
    journal = out.with_name(out.name + UNFINISHED)
    model = digest(
        FORMAT_VERSION, predictor.model.checksums.fingerprint, predictor.name, predictor.style, predictor.input_check
    )
    apart = {id: alone for study in wanted.values() for id, alone in study.apart().items()}
    keys = {id: _key(model, id, study) for id, study in (wanted | apart).items()}
    noted = _noted_rows(journal)  # a failure among them is tried again, since its cause may have passed
    rows = {id: noted[key] for id, key in keys.items() if key in noted and (into or not noted[key]["error"])}
    if rows:
        log.info("%d of %d studies were read before the command was stopped, and are kept.", len(rows), len(wanted))
    remaining = {id: study for id, study in _as_read(wanted, rows).items() if id not in rows}
    if into:
        remaining = not_yet_logged(predictor, wanted, into)
    out.parent.mkdir(parents=True, exist_ok=True)
    with named_in_errors(journal), journal.open("a", encoding="utf-8", buffering=1) as file:
        file.write("\n")  # the last line may have been cut short
        for answer in read_each(predictor, remaining, into=into):
            id, result = answer.id, result_of(predictor, answer, len(wanted) > 1)
            rows[id] = result_row(result, answer.given, answer.facts, predictor.name, predictor.model.assessed)
            file.write(json.dumps({"key": keys[id], "row": rows[id]}) + "\n")
    in_order = [rows[id] for id in _as_read(wanted, rows) if id in rows]
    if into:  # the log has these, so no later command would give them a row
        asked_for = set(keys.values())
        in_order = [*(row for key, row in noted.items() if key not in asked_for), *in_order]
    if in_order:
        write_results(out, in_order, keep_earlier=bool(into))
    journal.unlink(missing_ok=True)
    return in_order


def _as_read(wanted: Studies, rows: dict[str, Any]) -> Studies:
    """The studies, with each pair of pictures that has turned out to be two studies in their place."""
    studies: Studies = {}
    for id, study in wanted.items():
        is_apart = id not in rows and any(alone in rows for alone in study.ids_if_apart)
        studies |= study.apart() if is_apart else {id: study}
    return studies


def _key(model: str, id: str, study: GivenStudy) -> str:
    """A hash of all that a row depends on, so that a study is read again with another model, option or file."""
    files = []
    for file in study.files:
        with suppress(OSError, ValueError):
            status = Path(file.path).stat()
            files.append([str(Path(file.path).resolve()), file.view, status.st_size, status.st_mtime_ns])
    return digest(model, id, files, study.error, study.facts)


def _noted_rows(journal: Path) -> dict[str, dict[str, Any]]:
    rows = {}
    for line in journal.read_bytes().splitlines() if journal.is_file() else ():
        with suppress(ValueError, LookupError, TypeError):
            entry = json.loads(line)
            rows[entry["key"]] = entry["row"]
    return rows
