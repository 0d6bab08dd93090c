"""From a source to a manifest: read its items, open their images, and count each one that is left out."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from glve_cedt.components.data.data_source import WITH_EVERY_SPLIT, DataSource
from glve_cedt.components.data.images.scan import ImageFacts, scan_images
from glve_cedt.components.data.images.views import Choice, Clues, choose_views
from glve_cedt.components.data.ingestion.parsed import ParsedSource
from glve_cedt.components.data.ingestion.report_text import Show, read_sections
from glve_cedt.components.data.ingestion.result_cache import Glance
from glve_cedt.components.data.leakage import leaks
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.components.data.records import SPLITS, WITH_OWN_TABLE, Exclusion, ImageRef, Manifest, Study
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import private_log
from glve_cedt.infra.storage.workspace import Workspace

WARNINGS_SHOWN = 5
STATED_SPLIT = "a split of your own"

log = logging.getLogger(__name__)


def ingest(dataset: str, source: str, workspace: Workspace, split: str | None = None) -> Manifest:
    return ingest_source(DataSource(dataset, str(source), str(split) if split else None), workspace)


def ingest_source(
    source: DataSource,
    workspace: Workspace,
    show: Show | None = None,
    sides: Collection[int] | None = (),
    glance: Glance | None = None,
) -> Manifest:
    """`sides` are as for `scan_images`. If a `glance` leaves any unread, the manifest is only a sketch.

    `show` is called with an example report. That may hold names, so it never goes to the log.
    """
    workspace.claim()
    source.check()
    parser = import_module(f"glve_cedt.components.data.datasets.{source.kind.replace('-', '_')}")
    parsed: ParsedSource = parser.read(source, workspace)
    headed = read_sections(parsed, workspace, show, glance)
    _drop_repeats(parsed)
    facts = scan_images((image.path for entry in parsed.entries for image in entry.images), workspace, sides, glance)
    studies, view_cases, warnings = _with_images(parsed, source.kind, facts)
    # If the user's own table puts a patient in two splits, validation refuses it, so that the user chooses the split.
    left_out = leaks(studies, by_patient=source.kind not in WITH_OWN_TABLE)
    parsed.excluded += left_out.values()
    kept = [index for index in range(len(studies)) if index not in left_out]
    if glance and glance.unread:
        workspace = workspace.for_sketches()
    else:
        _log_doubts(source, len(kept), parsed.excluded, warnings)
    if not kept:
        raise InputError(f"{source.address} has nothing usable: {reasons(parsed.excluded) or 'its table has no rows'}.")
    counts = Counter(case for index in kept for case in (*_contents(studies[index], headed), *view_cases[index]))
    counts["other view not used"] = parsed.other_views
    counts["rows that disagree"] = parsed.disagreements
    counts[STATED_SPLIT] = len(kept) if parsed.stated_split else 0
    return write_manifest(
        source.kind,
        [studies[index] for index in kept],
        parsed.excluded,
        workspace,
        published_split=parsed.published_split,
        synthetic=parsed.synthetic,
        counts={case: count for case, count in sorted(counts.items()) if count},
    )


def _log_doubts(source: DataSource, kept: int, excluded: Sequence[Exclusion], warnings: Sequence[str]) -> None:
    if warnings:
        log.warning("Warnings about images, such as a doubtful view: %d.", len(warnings))
    for warning in sorted(warnings)[:WARNINGS_SHOWN]:
        private_log.warning(warning)
    if excluded:
        firsts = {item.reason: item for item in reversed(excluded)}.values()
        examples = (": ".join(filter(None, [item.id, item.reason, item.detail.rstrip(".")])) for item in firsts)
        private_log.info("Excluded, for example: %s", "; ".join(examples))  # it quotes ids and file names
    if excluded and kept:
        log.info("%s: kept %d; excluded %s.", source.address, kept, reasons(excluded))


def required_splits(manifest: Manifest) -> tuple[str, ...]:
    """A partial copy of a large set, or a first export, may lack a split."""
    return SPLITS if manifest.dataset in WITH_EVERY_SPLIT else ()


def has_own_splits(manifest: Manifest) -> bool:
    """Whether the split is a published one or the user's, and not by hash."""
    return manifest.published_split or STATED_SPLIT in manifest.counts


def reasons(excluded: Sequence[Exclusion]) -> str:
    counts = Counter(item.reason for item in excluded)
    return ", ".join(f"{count} for {reason}" for reason, count in counts.most_common())


def counts_note(manifest: Manifest) -> str:
    return "Studies with " + "; ".join(f"{case}: {count:,}" for case, count in manifest.counts.items()) + "."


def _drop_repeats(parsed: ParsedSource) -> None:
    """A row given twice counts once. Different rows with one id stay, for validation to refuse."""
    counts = Counter(parsed.entries)
    parsed.entries = list(counts)
    for entry, count in counts.items():
        parsed.excluded += [Exclusion(entry.study.id, "repeated row")] * (count - 1)


def _with_images(
    parsed: ParsedSource, kind: str, facts: dict[str, ImageFacts]
) -> tuple[list[Study], list[list[str]], list[str]]:
    """Give each study one image of each view. Also return each study's special cases in that choice, and warnings."""
    studies, cases, warnings = [], [], []
    while parsed.entries:
        study, files = parsed.entries.pop()
        if broken := [file.path for file in files if facts[file.path].problem]:
            parsed.exclude(study.id, "unreadable image", f"{broken[0]} {facts[broken[0]].problem}")
            continue
        usable = tuple(file for file in files if not facts[file.path].skipped)
        if not usable:
            parsed.exclude(study.id, facts[files[0].path].skipped)
            continue
        if len(usable) < len(files):
            parsed.other_views += 1
        seen = [(file, facts[file.path]) for file in usable]
        clues = [Clues(file.path, image.lateral, file.view, image.view, image.is_derived) for file, image in seen]
        choice = choose_views(clues)
        paths = {view: usable[index].path for view, index in choice.positions.items()}
        images = tuple(ImageRef(path, view, facts[path].sha256, facts[path].signature) for view, path in paths.items())
        projection = usable[choice.positions["frontal"]].projection if "frontal" in paths else ""
        studies.append(replace(study, images=images, projection=projection, dataset=kind))
        cases.append(_view_cases(clues, choice))
        warnings += choice.warnings + [facts[file.path].warning for file in usable if facts[file.path].warning]
    return studies, cases, warnings


def _view_cases(clues: Sequence[Clues], choice: Choice) -> list[str]:
    spare = {clue.stated or clue.guess for index, clue in enumerate(clues) if index not in choice.positions.values()}
    applies = {
        "several frontals": "frontal" in spare,
        "several laterals": "lateral" in spare,
        "no frontal": "frontal" not in choice.positions,
        "a stated view overruled": any(clues[i].stated not in ("", view) for view, i in choice.positions.items()),
        "no view stated": not all(clue.stated for clue in clues),
    }
    return [case for case in applies if applies[case]]


def _contents(study: Study, headed: set[str]) -> list[str]:
    has = {
        "findings": study.report,
        "impression": study.impression,
        "indication": study.indication,
        "headings": study.id in headed,
        "labels": study.labels,
    }
    return [name for name, value in has.items() if value]


def with_local_images(studies: Sequence[Study], sources: Sequence[DataSource], workspace: Workspace) -> list[Study]:
    """If any image's path doesn't exist here, ingest the sources again and find the images by their content."""
    if all(Path(image.uri).exists() for study in studies for image in study.images):
        return list(studies)
    ingested = (study for source in sources for study in read_studies(ingest_source(source, workspace)))
    uris = {image.sha256: image.uri for study in ingested for image in study.images}
    if lost := [study for study in studies if any(image.sha256 not in uris for image in study.images)]:
        addresses = " and ".join(source.address for source in sources)
        raise InputError(f"There is other data in {addresses} now: {len(lost)} studies lack images. Restore them.")
    return [
        replace(study, images=tuple(replace(image, uri=uris[image.sha256]) for image in study.images))
        for study in studies
    ]
