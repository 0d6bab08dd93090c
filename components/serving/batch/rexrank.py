"""The file that the ReXrank leaderboard gives a model, and gets back with a prediction in each study."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glve_cedt.components.data.images.views import view_named
from glve_cedt.components.data.ingestion.parsed import ImageFile
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.data.tables.table_files import read_json
from glve_cedt.components.serving.batch.study_list import GivenStudy, Studies
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic

Document = dict[str, dict[str, Any]]  # by the studies' ids


def read_rexrank(path: Path, root: Path) -> tuple[Document, Studies]:
    """Only a study's images are used, and never its reference, which the file holds too."""
    document = read_json(path)
    entries = document.values() if isinstance(document, dict) else ()
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path} is not in ReXrank's form: one object, with a study and its image_path under each id.")
    studies = {id: GivenStudy.checked(_images(study, root)) for id, study in document.items()}
    if all(study.error for study in studies.values()):
        raise InputError(f"No study of {path} has its images under {root}: {next(iter(studies.values())).error}")
    return document, studies


def write_rexrank(path: Path, document: Document, reports: Mapping[str, str]) -> None:
    """Add each study's prediction. Everything else is written as it was read, including a bare NaN."""
    predicted = {id: study | {"model_prediction": reports[id]} for id, study in document.items()}
    with atomic(path) as partial:
        partial.write_text(json.dumps(predicted, indent=1), encoding="utf-8")


def _images(study: Mapping[str, Any], root: Path) -> list[ImageFile]:
    """The key image, and one of another view. A path may start with a slash, and still lies under the root."""
    paths, views = _texts(study.get("image_path")), _texts(study.get("frontal_lateral"))
    stated = dict(zip(paths, map(view_named, views), strict=False)) if len(views) == len(paths) else {}
    ordered = list(filter(None, dict.fromkeys([*_texts(study.get("key_image_path")), *paths])))
    first_view = stated.get(ordered[0]) if ordered else None
    others = sorted(ordered[1:], key=lambda path: (stated.get(path) == first_view, not stated.get(path)))
    chosen = [*ordered[:1], *others][: len(VIEWS)]
    return [ImageFile(str(root / path.lstrip("/")), stated.get(path, "")) for path in chosen]


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else "" for item in items]
