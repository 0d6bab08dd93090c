"""Reports for many studies: their files are decoded side by side, and the networks take them in batches."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from glve_cedt.components.data.parallel import map_in_threads
from glve_cedt.components.data.sequences import in_batches
from glve_cedt.components.serving.reporter import Prediction, Reporter
from glve_cedt.components.serving.study_images import GivenImage, PreparedStudy
from glve_cedt.components.serving.study_list import Studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.progress import track

BATCH = 32
KEPT_BYTES = 2**30  # of decoded images. The studies beyond them are decoded a second time.

log = logging.getLogger(__name__)


def results_of(
    reporter: Reporter, wanted: Studies, goes_on: bool, table: Path | None = None
) -> Iterator[dict[str, Any]]:
    """Each study's JSON. Unless it `goes_on`, the first bad study is an error."""
    sound = {id: files for id, files in wanted.items() if not isinstance(files, InputError)}
    given = {id: [GivenImage(one.path, one.view) for one in files] for id, files in sound.items()}
    predictions: Iterable[Prediction | InputError]
    if goes_on:
        predictions = read_each(
            reporter, [one if isinstance(one, InputError) else given[id] for id, one in wanted.items()]
        )
    elif table:
        predictions = read_many(reporter, {f"{table}, study {id}": images for id, images in given.items()})
    else:
        predictions = map(reporter.read_study, given.values())
    for id, prediction in zip(wanted, predictions, strict=True):
        if isinstance(prediction, InputError):
            yield {"id": id, "error": str(prediction)}
            continue
        for warning in prediction.warnings:
            log.warning(f"Study {id}: {warning}" if table or goes_on else warning)
        yield {"id": id, **reporter.document(prediction, [file.path for file in sound[id]])}


def read_many(reporter: Reporter, studies: Mapping[str, Sequence[GivenImage]]) -> Iterator[Prediction]:
    """By the name that an error calls it. All are checked first, so that a bad file doesn't end hours of work."""

    def prepare(name: str) -> PreparedStudy:
        try:
            return reporter.prepare(studies[name])
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    names, kept, room = list(studies), {}, KEPT_BYTES
    for name, study in zip(names, map_in_threads(prepare, names, "Reading images"), strict=True):
        if (room := room - sum(one.nbytes for image in study.images for one in image.squares.values())) >= 0:
            kept[name] = study
    batches = (
        [kept.pop(name) if name in kept else prepare(name) for name in batch] for batch in in_batches(names, BATCH)
    )
    return track((one for batch in batches for one in reporter.read_batch(batch)), "Writing reports", len(names))


def read_each(
    reporter: Reporter, studies: Sequence[Sequence[GivenImage] | InputError]
) -> Iterator[Prediction | InputError]:
    """A bad study gives its error in the place of a prediction, and the rest go on."""

    def prepare(study: Sequence[GivenImage] | InputError) -> PreparedStudy | InputError:
        try:
            return study if isinstance(study, InputError) else reporter.prepare(study)
        except InputError as error:
            return InputError(str(error))  # without its traceback, which holds the decoded images

    def results() -> Iterator[Prediction | InputError]:
        for batch in in_batches(studies, BATCH):
            prepared = list(map_in_threads(prepare, batch, None))
            sound = [one for one in prepared if isinstance(one, PreparedStudy)]
            predictions = iter(reporter.read_batch(sound) if sound else ())
            yield from (one if isinstance(one, InputError) else next(predictions) for one in prepared)

    return track(results(), "Writing reports", len(studies))
