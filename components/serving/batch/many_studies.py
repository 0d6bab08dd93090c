"""Reports for many studies: other processes decode their files ahead, and the networks take them in batches."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from glve_cedt.components.data.parallel import map_in_threads, read_ahead
from glve_cedt.components.inference.predictor import Prediction, Predictor
from glve_cedt.components.inference.study_images import PreparedStudy
from glve_cedt.components.serving.batch.decoding import decode
from glve_cedt.components.serving.batch.study_list import GivenStudy, Studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.progress import track
from glve_cedt.infra.storage.files import printable

Result = TypeVar("Result")

BATCH = 32  # studies. Up to one batch is decoded in threads, since starting processes takes a second.

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    id: str
    given: GivenStudy
    prediction: Prediction | InputError


def results_of(predictor: Predictor, wanted: Studies, with_crops: bool = False) -> Iterator[dict[str, Any]]:
    return (result_of(predictor, answer, len(wanted) > 1) for answer in read_each(predictor, wanted, with_crops))


def result_of(predictor: Predictor, answer: Answer, is_one_of_many: bool) -> dict[str, Any]:
    """A study's JSON with its `id` or, for one that can't be read, only that and an `error`. It logs the warnings."""
    id, given, prediction = answer
    if isinstance(prediction, InputError):
        return _encodable({"id": id, "error": str(prediction)})
    document = predictor.document(prediction, [file.path for file in given.files])
    result = _encodable({"id": id, **document, "warnings": [*given.warnings, *prediction.warnings]})
    for warning in result["warnings"]:
        log.warning(f"Study {result['id']}: {warning}" if is_one_of_many else warning)
    return result


def read_each(predictor: Predictor, wanted: Studies, with_crops: bool = False) -> Iterator[Answer]:
    """A bad study gives its error in the place of a prediction, and the rest go on."""
    work, entries = partial(decode, predictor.decoder), list(wanted.items())
    is_long = len(entries) > BATCH
    with read_ahead(work, entries, BATCH) if is_long else nullcontext(map_in_threads(work, entries, None)) as decoding:
        predictor.load_networks(with_crops)
        decoded = chain.from_iterable(track(decoding, "Writing reports", len(entries)))
        while batch := list(islice(decoded, BATCH)):
            checked = _for_the_sound(predictor.check, [entry.study for entry in batch])
            predictions = _for_the_sound(partial(predictor.read_batch, with_crops=with_crops), checked)
            for entry, prediction in zip(batch, predictions, strict=True):
                yield Answer(entry.id, entry.given, prediction)


def _for_the_sound(
    work: Callable[[list[PreparedStudy]], Sequence[Result]], studies: Sequence[PreparedStudy | InputError]
) -> list[Result | InputError]:
    """Do the work on all the studies at once, and leave each error in its place."""
    sound = [study for study in studies if isinstance(study, PreparedStudy)]
    results = iter(work(sound) if sound else ())
    return [study if isinstance(study, InputError) else next(results) for study in studies]


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    return printable(value) if isinstance(value, str) else value
