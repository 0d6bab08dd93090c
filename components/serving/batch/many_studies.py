"""Reports for many studies: their files are decoded side by side, and the networks take them in batches."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from glve_cedt.components.data.parallel import in_batches, map_in_threads
from glve_cedt.components.inference.predictor import Prediction, Predictor
from glve_cedt.components.inference.study_images import GivenImage, PreparedStudy
from glve_cedt.components.serving.batch.study_list import Studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.progress import track
from glve_cedt.infra.storage.files import printable

BATCH = 32

log = logging.getLogger(__name__)


def results_of(predictor: Predictor, wanted: Studies) -> Iterator[dict[str, Any]]:
    """Each study's JSON with its `id` or, for one that can't be read, only that and an `error`."""
    sound = [study for study in wanted.values() if not study.error]
    predictions = read_each(predictor, [[GivenImage(file.path, file.view) for file in study.files] for study in sound])
    for id, study in track(wanted.items(), "Writing reports", len(wanted)):
        prediction = InputError(study.error) if study.error else next(predictions)
        if isinstance(prediction, InputError):
            yield _encodable({"id": id, "error": str(prediction)})
            continue
        document = predictor.document(prediction, [file.path for file in study.files])
        result = _encodable({"id": id, **document, "warnings": [*study.warnings, *prediction.warnings]})
        for warning in result["warnings"]:
            log.warning(f"Study {result['id']}: {warning}" if len(wanted) > 1 else warning)
        yield result


def read_each(predictor: Predictor, studies: Sequence[Sequence[GivenImage]]) -> Iterator[Prediction | InputError]:
    """A bad study gives its error in the place of a prediction, and the rest go on."""

    def prepare(study: Sequence[GivenImage]) -> PreparedStudy | InputError:
        try:
            return predictor.prepare(study)
        except InputError as error:
            return InputError(str(error))  # without its traceback, which holds the decoded images

    for batch in in_batches(studies, BATCH):
        prepared = list(map_in_threads(prepare, batch, None))
        sound = [study for study in prepared if isinstance(study, PreparedStudy)]
        predictions = iter(predictor.read_batch(sound) if sound else ())
        yield from (study if isinstance(study, InputError) else next(predictions) for study in prepared)


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    return printable(value) if isinstance(value, str) else value
