"""From a source to a manifest: read its items, open their images, and count each one that is left out."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from glve_cedt.components.data.data_source import (
    KINDS,
    WITH_A_SPLIT_FILE,
    WITH_EVERY_SPLIT,
    WITH_OWN_TABLE,
    WITH_REPORTS_APART,
    DataSource,
)
from glve_cedt.components.data.images.scan import scan_images
from glve_cedt.components.data.images.views import Choice, Clues, choose_views
from glve_cedt.components.data.ingestion.parsed import ParsedSource
from glve_cedt.components.data.ingestion.report_text import Show, read_sections
from glve_cedt.components.data.leakage import leaks
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.components.data.records import SPLITS, Exclusion, ImageRef, Manifest, Study
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import private_log
from glve_cedt.infra.storage.workspace import Workspace

WARNINGS_SHOWN = 5
STATED_SPLIT = "a split of your own"

log = logging.getLogger(__name__)


def ingest(dataset: str, source: str, workspace: Workspace, split: str | None = None) -> Manifest:
    return ingest_source(DataSource(dataset, str(source), str(split) if split else None), workspace)


def ingest_source(source: DataSource, workspace: Workspace, show: Show | None = None) -> Manifest:
    """`show` gets an example of a whole report. It may hold names, so it never goes to the log."""
    workspace.claim()
    parsed = _read(source, workspace)
    headed = read_sections(parsed, workspace, show)
    _drop_repeats(parsed)
    studies, view_cases = _with_images(parsed, source.kind, workspace)
    # A patient whom the user's own table puts in two splits is for the user to place, so validation refuses that.
    left_out = leaks(studies, by_patient=source.kind not in WITH_OWN_TABLE)
    parsed.excluded += left_out.values()
    kept = [at for at in range(len(studies)) if at not in left_out]
    if parsed.excluded:
        private_log.info("Excluded, for example: %s", examples(parsed.excluded))
    if not kept:
        raise InputError(f"{source.address} has nothing usable: {reasons(parsed.excluded) or 'its table has no rows'}.")
    if parsed.excluded:
        log.info("%s: kept %d; excluded %s.", source.address, len(kept), reasons(parsed.excluded))
    counts = Counter(case for at in kept for case in (*_contents(studies[at], headed), *view_cases[at]))
    counts += Counter({"other view not used": parsed.other_views, "rows that disagree": parsed.disagreements})
    counts += Counter({STATED_SPLIT: len(kept) if parsed.stated_split else 0})
    return write_manifest(
        source.kind,
        [studies[at] for at in kept],
        parsed.excluded,
        workspace,
        parsed.published_split,
        parsed.synthetic,
        dict(sorted(counts.items())),
    )


def required_splits(manifest: Manifest) -> tuple[str, ...]:
    """A partial copy of a large set, or a first export, may lack a split."""
    return SPLITS if manifest.dataset in WITH_EVERY_SPLIT else ()


def has_own_splits(manifest: Manifest) -> bool:
    """The others were split by hash."""
    return manifest.published_split or STATED_SPLIT in manifest.counts


def reasons(excluded: Sequence[Exclusion]) -> str:
    counts = Counter(item.reason for item in excluded)
    return ", ".join(f"{count} for {reason}" for reason, count in counts.most_common())


def examples(excluded: Sequence[Exclusion]) -> str:
    """One for each reason. It quotes ids and files' names, so it is for the private log."""
    firsts = {item.reason: item for item in reversed(excluded)}.values()
    return "; ".join(": ".join(filter(None, [item.id, item.reason, item.detail.rstrip(".")])) for item in firsts)


def counts_note(manifest: Manifest) -> str:
    return "Studies with " + "; ".join(f"{case}: {count:,}" for case, count in manifest.counts.items()) + "."


def _read(source: DataSource, workspace: Workspace) -> ParsedSource:
    if source.kind not in KINDS:
        raise InputError(f"There is no data set {source.kind!r}. Choose from {', '.join(KINDS)}.")
    options = {
        "--split": (source.split, WITH_A_SPLIT_FILE),
        "--reports": (source.reports, WITH_REPORTS_APART),
        "--column": (source.columns, WITH_OWN_TABLE),
        "--numbering": (source.numbering, WITH_OWN_TABLE),
    }
    for option, (given, kinds) in options.items():
        if given and source.kind not in kinds:
            raise InputError(f"{option} is for {', '.join(kinds)}, and not for {source.kind}. Leave it out.")
    parser = import_module(f"glve_cedt.components.data.datasets.{source.kind.replace('-', '_')}")
    return parser.read(source, workspace)


def _drop_repeats(parsed: ParsedSource) -> None:
    """A row given twice counts once. Different rows with one id stay, for validation to refuse."""
    counts = Counter(parsed.entries)
    parsed.entries = list(counts)
    for entry, count in counts.items():
        for _ in range(count - 1):
            parsed.exclude(entry.study.id, "repeated row")


def _with_images(parsed: ParsedSource, kind: str, workspace: Workspace) -> tuple[list[Study], list[list[str]]]:
    """Each study with one image of each view, and the cases of the rule for views that applied to it."""
    facts = scan_images((image.path for entry in parsed.entries for image in entry.images), workspace)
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
        parsed.other_views += len(usable) < len(files)
        files, found = usable, [facts[file.path] for file in usable]
        clues = [Clues(file.path, one.lateral, file.view, one.view) for file, one in zip(files, found, strict=True)]
        choice = choose_views(clues)
        images = tuple(
            ImageRef(files[at].path, view, found[at].sha256, found[at].signature)
            for view, at in choice.positions.items()
        )
        projection = files[choice.positions["frontal"]].projection if "frontal" in choice.positions else ""
        studies.append(replace(study, images=images, projection=projection, dataset=kind))
        cases.append(_view_cases(clues, choice))
        warnings += [*choice.warnings, *(one.warning for one in found if one.warning)]
    if warnings:
        log.warning("Warnings about images, such as a doubtful view: %d.", len(warnings))
    for warning in sorted(warnings)[:WARNINGS_SHOWN]:
        private_log.warning(warning)
    return studies, cases


def _view_cases(clues: Sequence[Clues], choice: Choice) -> list[str]:
    spare = {one.stated or one.guess for at, one in enumerate(clues) if at not in choice.positions.values()}
    applies = {
        "several frontals": "frontal" in spare,
        "several laterals": "lateral" in spare,
        "no frontal": "frontal" not in choice.positions,
        "a stated view overruled": any(clues[at].stated not in ("", view) for view, at in choice.positions.items()),
        "no view stated": not all(one.stated for one in clues),
    }
    return [case for case, does in applies.items() if does]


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
