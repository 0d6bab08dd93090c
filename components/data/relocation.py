"""A manifest's studies on a machine that has their images in another place, or has yet to fetch them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.ingest import ingest_source
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import Study
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace


def with_local_images(studies: Sequence[Study], sources: Sequence[DataSource], workspace: Workspace) -> list[Study]:
    if all(Path(image.uri).exists() for study in studies for image in study.images):
        return list(studies)
    again = (study for source in sources for study in read_studies(ingest_source(source, workspace)))
    now = {image.sha256: image.uri for study in again for image in study.images}
    if lost := [study for study in studies if any(image.sha256 not in now for image in study.images)]:
        addresses = " and ".join(source.address for source in sources)
        raise InputError(f"There is other data in {addresses} now: {len(lost)} studies lack images. Restore them.")
    return [
        replace(study, images=tuple(replace(image, uri=now[image.sha256]) for image in study.images))
        for study in studies
    ]
