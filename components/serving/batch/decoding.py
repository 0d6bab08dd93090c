"""Decoding a given study's files, each once. Worker processes import this, so it must not import PyTorch."""

from contextlib import suppress
from typing import NamedTuple

from glve_cedt.components.data.images.films import Withdrawn
from glve_cedt.components.data.images.loading import load_radiograph
from glve_cedt.components.data.images.radiograph import Radiograph
from glve_cedt.components.data.images.view_classifier import lateral_odds, thumbnail
from glve_cedt.components.data.images.views import are_two_views
from glve_cedt.components.inference.study_images import Decoder, GivenImage, PreparedStudy
from glve_cedt.components.serving.batch.study_list import GivenStudy
from glve_cedt.infra.errors import InputError


class Decoded(NamedTuple):
    id: str
    given: GivenStudy
    study: PreparedStudy | InputError


def decode(decoder: Decoder, entry: tuple[str, GivenStudy]) -> list[Decoded]:
    """One study or, for two pictures that turn out not to be a frontal and a lateral view, two."""
    id, given = entry
    loaded: dict[str, Radiograph] = {}
    studies = {id: given}
    if given.ids_if_apart:
        with suppress(InputError):  # it is raised again below, for that picture alone
            for file in given.files:
                loaded[file.path] = load_radiograph(file.path)
        odds = [lateral_odds(thumbnail(picture.image)) for picture in loaded.values()]
        if len(odds) < len(given.files) or not are_two_views(odds):
            studies = given.apart()
    return [Decoded(id, study, _prepared(decoder, id, study, loaded)) for id, study in studies.items()]


def _prepared(
    decoder: Decoder, id: str, given: GivenStudy, loaded: dict[str, Radiograph]
) -> PreparedStudy | InputError:
    if given.error:
        return Withdrawn(given.error) if given.is_withdrawn else InputError(given.error)
    images = [GivenImage(loaded.get(file.path, file.path), file.view) for file in given.files]
    try:
        study = decoder(images)
    except InputError as error:
        return type(error)(str(error))  # without its traceback, which holds the decoded images
    return study._replace(id=id, facts=given.facts.or_else(study.facts))
