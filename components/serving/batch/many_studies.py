"""Reports for many studies: their files are decoded on every core, and the networks take them in batches."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, NamedTuple

from glve_cedt.components.data.images.dicom_headers import read_header
from glve_cedt.components.data.images.films import Withdrawn
from glve_cedt.components.data.parallel import in_batches, map_in_threads, read_ahead
from glve_cedt.components.data.study_facts import StudyFacts
from glve_cedt.components.inference.predictor import Prediction, Predictor
from glve_cedt.components.inference.study_images import NotAChest, PreparedStudy
from glve_cedt.components.monitoring.log import LogEntry, PredictionLog, messages_of
from glve_cedt.components.serving.batch.decoding import Decoded, decode
from glve_cedt.components.serving.batch.study_list import GivenStudy, Studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.progress import track
from glve_cedt.infra.storage.files import digest, printable, sha256

BATCH = 32  # studies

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
) -> Iterator[dict[str, Any]]:
    return (result_of(predictor, answer, len(wanted) > 1) for answer in read_each(predictor, wanted, with_crops, into))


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
