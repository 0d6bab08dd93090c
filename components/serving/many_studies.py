"""Reports for many studies: their files are decoded on every core, and the networks take them in batches.

With `--out`, each row is noted as soon as it is known, so that a stopped command goes on where it was.
"""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, NamedTuple

from glve_cedt.components.data.images.dicom_headers import StudyFacts, Withdrawn, read_header
from glve_cedt.components.data.parallel import in_batches, map_in_threads, read_ahead
from glve_cedt.components.inference.predictor import Prediction, Predictor
from glve_cedt.components.inference.study_images import NotAChest, PreparedStudy
from glve_cedt.components.monitoring.log import LogEntry, PredictionLog, messages_of
from glve_cedt.components.serving.given_studies import Decoded, GivenStudy, Studies, decode
from glve_cedt.components.serving.result_files import result_row, write_results
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.progress import track
from glve_cedt.infra.storage.files import digest, named_in_errors, printable, sha256

BATCH = 32  # studies

FORMAT_VERSION = 4  # of the noted rows. Earlier ones have other reports, and fewer columns.
UNFINISHED = ".unfinished"  # after the output's name: JSON Lines, of a key and a row each

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    id: str
    given: GivenStudy
    prediction: Prediction | InputError
    facts: StudyFacts

    def log_entry(self) -> LogEntry:
        name, given = _name(self.id, self.given), self.given
        warnings = [given.without_paths(message) for message in (*given.warnings, *messages_of(self.prediction))]
        return LogEntry(name, self.id, self.facts, self.prediction, warnings, given.revision)


def results_of(
    predictor: Predictor, wanted: Studies, with_crops: bool = False, into: PredictionLog | None = None
) -> list[dict[str, Any]]:
    return [result_of(predictor, answer, len(wanted) > 1) for answer in read_each(predictor, wanted, with_crops, into)]


def not_yet_logged(predictor: Predictor, wanted: Studies, into: PredictionLog) -> Studies:
    is_logged = into.lookup(predictor)

    def is_new(entry: tuple[str, GivenStudy]) -> bool:
        id, study = entry
        apart = study.apart().items()
        if study.is_withdrawn:
            return is_logged(_name(id, study))  # then the log must learn of it
        is_known = is_logged(_name(id, study), study.revision)
        return not (is_known or (apart and all(is_logged(_name(*alone)) for alone in apart)))

    new = dict(compress(wanted.items(), map_in_threads(is_new, list(wanted.items()), "Looking for new studies")))
    log.info("%d of %d studies are in the log of %s already.", len(wanted) - len(new), len(wanted), predictor.name)
    return new


def result_of(predictor: Predictor, answer: Answer, is_one_of_many: bool) -> dict[str, Any]:
    """A study's JSON with its `id` or, for one that can't be read, only that and an `error`. It logs the warnings."""
    id, given, prediction, _ = answer
    if isinstance(prediction, InputError):
        return _encodable({"id": id, "error": str(prediction)})
    document = predictor.document(prediction, [file.path for file in given.files])
    result = _encodable({"id": id, **document, "warnings": [*given.warnings, *prediction.warnings]})
    for warning in result["warnings"]:
        log.warning(f"Study {result['id']}: {warning}" if is_one_of_many else warning)
    return result


def read_each(
    predictor: Predictor,
    wanted: Studies,
    with_crops: bool = False,
    into: PredictionLog | None = None,
    in_threads: bool = False,
) -> Iterator[Answer]:
    """A bad study gives its error in the place of a prediction, and the rest go on.

    A batch is logged once its answers have been taken, so the caller can first put them where they last.
    """
    with _decoding(predictor, list(wanted.items()), in_threads) as decoding:
        predictor.load_networks(with_crops)
        decoded = chain.from_iterable(track(decoding, "Writing reports", len(wanted)))
        while batch := list(islice(decoded, BATCH)):
            predictions = predictor.read_decoded([entry.study for entry in batch], with_crops)
            answers = [
                Answer(id, given, prediction, study.facts if isinstance(study, PreparedStudy) else given.facts)
                for (id, given, study), prediction in zip(batch, predictions, strict=True)
            ]
            yield from answers
            if into:  # a file that can't be read is not logged, so that it is tried again
                final = [
                    answer for answer in answers if isinstance(answer.prediction, Prediction | NotAChest | Withdrawn)
                ]
                into.add(predictor, [answer.log_entry() for answer in final])


def _decoding(
    predictor: Predictor, entries: Sequence[tuple[str, GivenStudy]], in_threads: bool
) -> AbstractContextManager[Iterator[list[Decoded]]]:
    """Beside a GPU the files are decoded ahead. On a CPU that would stall the networks' threads, so they take turns."""
    work = partial(decode, predictor.decoder)
    if predictor.model.device.type != "cpu":
        # Up to one batch is decoded in threads, since starting processes takes a second.
        return read_ahead(work, entries, BATCH, in_threads or len(entries) <= BATCH)
    batches = (list(map_in_threads(work, batch, None)) for batch in in_batches(entries, BATCH))
    return nullcontext(chain.from_iterable(batches))


def _name(id: str, study: GivenStudy) -> str:
    """What the log knows a study by: its Study Instance UID or, without one, its id and its files' content."""
    paths = [Path(file.path) for file in study.files if Path(file.path).is_file()]
    uids = chain([study.facts.uid], (StudyFacts.of(read_header(path)).uid for path in paths))
    try:
        return next(filter(None, uids), "") or digest(id, sorted(map(sha256, paths)))
    except OSError:
        return digest(id)


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    return printable(value) if isinstance(value, str) else value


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
    if into:
        remaining = not_yet_logged(predictor, wanted, into)
    else:
        remaining = {id: study for id, study in _as_read(wanted, rows).items() if id not in rows}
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
