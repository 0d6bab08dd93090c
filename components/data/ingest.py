"""From a source to a manifest: read its items, open their images, and count each one that is left out."""

import logging
import math
import re
import unicodedata
from collections import Counter
from dataclasses import replace

from glve_cedt.components.data.datasets.chestxray14 import OFFICIAL, read_chestxray14
from glve_cedt.components.data.datasets.iu_xray import read_iu_xray
from glve_cedt.components.data.datasets.studies import read_study_table
from glve_cedt.components.data.images.scan import ImageFacts, scan_images
from glve_cedt.components.data.images.views import choose_views
from glve_cedt.components.data.manifest import write_manifest
from glve_cedt.components.data.parsed import Draft, ImageFile, Reading
from glve_cedt.components.data.records import (
    MAX_REPORT_CHARACTERS,
    SPLITS,
    VIEWS,
    ImageRef,
    LabelledImage,
    Manifest,
    Study,
)
from glve_cedt.components.data.sources.listing import open_source
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

DATASETS = ("iu-xray", "chestxray14", "studies")

log = logging.getLogger(__name__)


def ingest(dataset: str, source: str, workspace: Workspace, split: str | None = None) -> Manifest:
    reading = _read(dataset, str(source), workspace, str(split) if split else None)
    if dataset != "chestxray14":
        _clean_reports(reading)
    _drop_repeats(reading)
    facts = scan_images((image.path for draft in reading.drafts for image in draft.images), workspace)
    _choose_images(reading, facts)
    _drop_leaks(reading, facts)
    if not reading.drafts:
        raise InputError(f"{source} has nothing usable: {_reasons(reading) or 'its table has no rows'}.")
    if reading.excluded:
        log.info("%s: kept %d; excluded %s.", source, len(reading.drafts), _reasons(reading))
    records = [_record(dataset, draft, facts) for draft in reading.drafts]
    return write_manifest(dataset, records, reading.excluded, workspace, reading.published_split, reading.synthetic)


def _read(dataset: str, source: str, workspace: Workspace, split: str | None) -> Reading:
    if dataset not in DATASETS:
        raise InputError(f"There is no data set {dataset!r}. Choose from {', '.join(DATASETS)}.")
    if dataset == "chestxray14" and split and split.lower() == OFFICIAL:
        return read_chestxray14(open_source(source, workspace), OFFICIAL)
    split_file = local_copy(split, workspace) if split else None
    if dataset == "studies":
        return read_study_table(source, split_file, workspace)
    reader = read_iu_xray if dataset == "iu-xray" else read_chestxray14
    return reader(open_source(source, workspace), split_file)


def _clean_reports(reading: Reading) -> None:
    def clean(text: str) -> str:
        return re.sub(r"[\s\x00-\x1f]+", " ", unicodedata.normalize("NFC", text)).strip()

    drafts, reading.drafts = reading.drafts, []
    for draft in drafts:
        if max(len(draft.report), len(draft.impression)) > MAX_REPORT_CHARACTERS:
            reading.exclude(draft.id, "report too long", f"The limit is {MAX_REPORT_CHARACTERS:,} characters.")
        elif not any(character.isalnum() for character in draft.report):
            reading.exclude(draft.id, "empty report")
        else:
            reading.drafts.append(replace(draft, report=clean(draft.report), impression=clean(draft.impression)))


def _drop_repeats(reading: Reading) -> None:
    """A row given twice counts once. Different rows with one id stay, for validation to refuse."""
    counts = Counter(reading.drafts)
    reading.drafts = list(counts)
    for draft, count in counts.items():
        for _ in range(count - 1):
            reading.exclude(draft.id, "repeated row")


def _choose_images(reading: Reading, facts: dict[str, ImageFacts]) -> None:
    """Leave each item one image of each view. What the source says of a view comes before what the image suggests."""
    certain = {"frontal": -math.inf, "lateral": math.inf}
    drafts, reading.drafts = reading.drafts, []
    for draft in drafts:
        if broken := [image.path for image in draft.images if facts[image.path].problem]:
            reading.exclude(draft.id, "unreadable image", f"{broken[0]} {facts[broken[0]].problem}")
            continue
        images = sorted(draft.images, key=lambda image: not image.view)
        places = choose_views([certain.get(image.view, facts[image.path].lateral) for image in images])
        chosen = (ImageFile(images[at].path, view) for at, view in zip(places, VIEWS, strict=True) if at is not None)
        reading.drafts.append(replace(draft, images=tuple(chosen)))


def _drop_leaks(reading: Reading, facts: dict[str, ImageFacts]) -> None:
    """An image in two splits stays in the later of train, val and test, so that training never sees it."""
    owners: dict[str, Draft] = {}
    drafts, reading.drafts = reading.drafts, []
    for draft in sorted(drafts, key=lambda draft: (-SPLITS.index(draft.split), draft.id)):
        pixels = [facts[image.path].pixels for image in draft.images]
        if others := [owners[key] for key in pixels if key in owners and owners[key].split != draft.split]:
            reading.exclude(draft.id, "duplicate image", f"The same as in {others[0].id} ({others[0].split}).")
        else:
            reading.drafts.append(draft)
            owners.update(dict.fromkeys(pixels, draft))


def _record(dataset: str, draft: Draft, facts: dict[str, ImageFacts]) -> Study | LabelledImage:
    images = tuple(ImageRef(image.path, image.view, facts[image.path].sha256) for image in draft.images)
    if dataset == "chestxray14":
        return LabelledImage(draft.id, draft.patient, draft.split, images[0], draft.labels, draft.boxes)
    return Study(draft.id, draft.patient, draft.split, images, draft.report, draft.impression, draft.mesh)


def _reasons(reading: Reading) -> str:
    examples = {item.reason: item for item in reversed(reading.excluded)}
    return ", ".join(
        f"{count} for {reason} (such as {': '.join(filter(None, [examples[reason].id, examples[reason].detail]))})"
        for reason, count in Counter(item.reason for item in reading.excluded).most_common()
    )
