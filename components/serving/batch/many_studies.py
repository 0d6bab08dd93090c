"""Reports for many studies: their files are decoded side by side, and the networks take them in batches."""

import logging
from collections.abc import Iterator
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


def results_of(predictor: Predictor, wanted: Studies, with_crops: bool = False) -> Iterator[dict[str, Any]]:
    """Each study's JSON with its `id` or, for one that can't be read, only that and an `error`."""
    answers = track(read_each(predictor, wanted, with_crops), "Writing reports", len(wanted))
    for (id, study), answer in zip(wanted.items(), answers, strict=True):
        if isinstance(answer, InputError):
            yield _encodable({"id": id, "error": str(answer)})
            continue
        document = predictor.document(answer, [file.path for file in study.files])
        result = _encodable({"id": id, **document, "warnings": [*study.warnings, *answer.warnings]})
        for warning in result["warnings"]:
            log.warning(f"Study {result['id']}: {warning}" if len(wanted) > 1 else warning)
        yield result


def read_each(predictor: Predictor, wanted: Studies, with_crops: bool = False) -> Iterator[Prediction | InputError]:
    """A bad study gives its error in the place of a prediction, and the rest go on."""

    def prepare(id: str) -> PreparedStudy | InputError:
        if wanted[id].error:
            return InputError(wanted[id].error)
        try:
            return predictor.prepare([GivenImage(file.path, file.view) for file in wanted[id].files], id)
        except InputError as error:
            return InputError(str(error))  # without its traceback, which holds the decoded images

    predictor.load_networks(with_crops)
    for ids in in_batches(list(wanted), BATCH):
        prepared = list(map_in_threads(prepare, ids, None))
        sound = [study for study in prepared if isinstance(study, PreparedStudy)]
        predictions = iter(predictor.read_batch(sound, with_crops) if sound else ())
        for study in prepared:
            yield study if isinstance(study, InputError) else next(predictions)


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    return printable(value) if isinstance(value, str) else value
