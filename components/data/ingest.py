"""From a source to a manifest: read its items, open their images, and count each one that is left out."""

import logging
import re
import unicodedata
from collections import Counter
from dataclasses import replace

from glve_cedt.components.data.datasets.chestxray14 import OFFICIAL, read_chestxray14
from glve_cedt.components.data.datasets.iu_xray import read_iu_xray
from glve_cedt.components.data.datasets.studies import read_study_table
from glve_cedt.components.data.images.scan import ImageFacts, scan_images
from glve_cedt.components.data.images.views import Clues, choose_views
from glve_cedt.components.data.manifest import write_manifest
from glve_cedt.components.data.parsed import Entry, ImageFile, ParsedSource
from glve_cedt.components.data.records import (
    MAX_REPORT_CHARACTERS,
    SPLITS,
    ImageRef,
    LabelledImage,
    Manifest,
    Study,
)
from glve_cedt.components.data.sources.cells import is_empty
from glve_cedt.components.data.sources.listing import open_source
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.s3 import local_copy
from glve_cedt.infra.storage.workspace import Workspace

DATASETS = ("iu-xray", "chestxray14", "studies")
WARNINGS_SHOWN = 5

log = logging.getLogger(__name__)


def ingest(dataset: str, source: str, workspace: Workspace, split: str | None = None) -> Manifest:
    parsed = _read(dataset, str(source), workspace, str(split) if split else None)
    if dataset != "chestxray14":
        _clean_reports(parsed)
    _drop_repeats(parsed)
    facts = scan_images((image.path for entry in parsed.entries for image in entry.images), workspace)
    _choose_images(parsed, facts)
    _drop_leaks(parsed, facts)
    if not parsed.entries:
        raise InputError(f"{source} has nothing usable: {_reasons(parsed) or 'its table has no rows'}.")
    if parsed.excluded:
        log.info("%s: kept %d; excluded %s.", source, len(parsed.entries), _reasons(parsed))
    records = [_record(dataset, entry, facts) for entry in parsed.entries]
    return write_manifest(dataset, records, parsed.excluded, workspace, parsed.published_split, parsed.synthetic)


def _read(dataset: str, source: str, workspace: Workspace, split: str | None) -> ParsedSource:
    if dataset not in DATASETS:
        raise InputError(f"There is no data set {dataset!r}. Choose from {', '.join(DATASETS)}.")
    if dataset == "chestxray14" and split and split.lower() == OFFICIAL:
        return read_chestxray14(open_source(source, workspace), OFFICIAL)
    split_file = local_copy(split, workspace) if split else None
    if dataset == "studies":
        return read_study_table(source, split_file, workspace)
    parse = read_iu_xray if dataset == "iu-xray" else read_chestxray14
    return parse(open_source(source, workspace), split_file)


def _clean_reports(parsed: ParsedSource) -> None:
    def clean(text: str) -> str:
        return re.sub(r"[\s\x00-\x1f]+", " ", unicodedata.normalize("NFC", text)).strip()

    entries, parsed.entries = parsed.entries, []
    for entry in entries:
        if max(len(entry.report), len(entry.impression)) > MAX_REPORT_CHARACTERS:
            parsed.exclude(entry.id, "report too long", f"The limit is {MAX_REPORT_CHARACTERS:,} characters.")
        elif is_empty(entry.report) or not any(character.isalnum() for character in entry.report):
            parsed.exclude(entry.id, "empty report")
        else:
            parsed.entries.append(replace(entry, report=clean(entry.report), impression=clean(entry.impression)))


def _drop_repeats(parsed: ParsedSource) -> None:
    """A row given twice counts once. Different rows with one id stay, for validation to refuse."""
    counts = Counter(parsed.entries)
    parsed.entries = list(counts)
    for entry, count in counts.items():
        for _ in range(count - 1):
            parsed.exclude(entry.id, "repeated row")


def _choose_images(parsed: ParsedSource, facts: dict[str, ImageFacts]) -> None:
    """Leave each item one image of each view."""
    entries, parsed.entries = parsed.entries, []
    warnings = []
    for entry in entries:
        found = [facts[image.path] for image in entry.images]
        if broken := [image.path for image in entry.images if facts[image.path].problem]:
            parsed.exclude(entry.id, "unreadable image", f"{broken[0]} {facts[broken[0]].problem}")
            continue
        pairs = zip(entry.images, found, strict=True)
        choice = choose_views([Clues(image.path, one.lateral, image.view, one.view) for image, one in pairs])
        chosen = tuple(ImageFile(entry.images[at].path, view) for view, at in choice.positions.items())
        parsed.entries.append(replace(entry, images=chosen))
        warnings += [*choice.warnings, *(one.warning for one in found if one.warning)]
    for warning in warnings[:WARNINGS_SHOWN]:
        log.warning(warning)
    if len(warnings) > WARNINGS_SHOWN:
        log.warning("There are %d more warnings about images.", len(warnings) - WARNINGS_SHOWN)


def _drop_leaks(parsed: ParsedSource, facts: dict[str, ImageFacts]) -> None:
    """An image in two splits stays in the later of train, val and test, so that training never sees it."""
    owners: dict[str, Entry] = {}
    entries, parsed.entries = parsed.entries, []
    for entry in sorted(entries, key=lambda entry: (-SPLITS.index(entry.split), entry.id)):
        pixels = [facts[image.path].pixels for image in entry.images]
        if others := [owners[key] for key in pixels if key in owners and owners[key].split != entry.split]:
            parsed.exclude(entry.id, "duplicate image", f"The same as in {others[0].id} ({others[0].split}).")
        else:
            parsed.entries.append(entry)
            owners.update(dict.fromkeys(pixels, entry))


def _record(dataset: str, entry: Entry, facts: dict[str, ImageFacts]) -> Study | LabelledImage:
    images = tuple(ImageRef(image.path, image.view, facts[image.path].sha256) for image in entry.images)
    if dataset == "chestxray14":
        return LabelledImage(entry.id, entry.patient, entry.split, images[0], entry.labels, entry.boxes)
    return Study(entry.id, entry.patient, entry.split, images, entry.report, entry.impression, entry.mesh)


def _reasons(parsed: ParsedSource) -> str:
    examples = {item.reason: item for item in reversed(parsed.excluded)}
    return ", ".join(
        f"{count} for {reason} (such as {': '.join(filter(None, [examples[reason].id, examples[reason].detail]))})"
        for reason, count in Counter(item.reason for item in parsed.excluded).most_common()
    )
