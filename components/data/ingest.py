"""From a source to a manifest, with a count of each item that is left out and of what changed since the last one."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from glve_cedt.components.data.data_source import WITH_EVERY_SPLIT, DataSource
from glve_cedt.components.data.datasets import public_sets
from glve_cedt.components.data.datasets.iu_xray import read_iu_xray
from glve_cedt.components.data.datasets.own_data import read_dicom_folder, read_table_of_studies
from glve_cedt.components.data.datasets.parsed import ParsedSource, Show, read_sections
from glve_cedt.components.data.images.scan import ImageFacts, scan_images
from glve_cedt.components.data.images.views import Choice, Clues, choose_views
from glve_cedt.components.data.leakage import leaks
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.components.data.records import (
    SPLITS,
    WITH_OWN_TABLE,
    Exclusion,
    ImageRef,
    Manifest,
    Study,
    not_absent,
    reasons,
)
from glve_cedt.components.data.result_cache import Glance
from glve_cedt.components.data.truth import present_findings, whole_report_labels
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.privacy import private_log
from glve_cedt.infra.storage.workspace import Workspace

READERS = {
    "iu-xray": read_iu_xray,
    "chestxray14": public_sets.read_chestxray14,
    "chexpert": public_sets.read_chexpert,
    "mimic-cxr": public_sets.read_mimic_cxr,
    "rexgradient": public_sets.read_rexgradient,
    "padchest": public_sets.read_padchest,
    "studies": read_table_of_studies,
    "dicom": read_dicom_folder,
}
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
    parsed = READERS[source.kind](source, workspace)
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


FORMAT_VERSION = 1
IMAGE_STATISTICS = {"brightness": ".3f", "contrast": ".3f", "width": ".0f", "height": ".0f"}  # with their formats


@dataclass(frozen=True)
class Profile:
    rows: int
    findings: dict[str, float]  # share of rows
    with_lateral: float
    images: dict[str, float]  # means of IMAGE_STATISTICS; empty if none of the files is still there


@dataclass(frozen=True)
class Changes:
    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    moved: tuple[str, ...]  # the changed studies whose split differs
    before: Profile | None
    after: Profile | None
    incoming: Profile | None  # only the added and changed studies, which show a drift that the whole would dilute

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    def text(self) -> str:
        if not self.before:
            return "\n".join([f"{len(self.added)} added; there is no earlier data to compare with.", *self._table()])
        groups = {"added": self.added, "removed": self.removed, "changed": self.changed, "in another split": self.moved}
        counts = [f"{len(ids)} {name}" for name, ids in groups.items() if ids]
        return "\n".join([f"{'; '.join(counts)}.", *self._table()]) if counts else "Nothing changed."

    def _table(self) -> list[str]:
        columns = {"before": self.before, "after": self.after, "incoming": self.incoming if self.before else None}
        titles = [title for title, profile in columns.items() if profile]
        profiles = [profile for profile in columns.values() if profile]
        rows = {"": titles, "rows": [str(profile.rows) for profile in profiles]}
        for finding in sorted({finding for profile in profiles for finding in profile.findings}):
            rows[finding] = [f"{profile.findings.get(finding, 0):.1%}" for profile in profiles]
        rows["with a lateral view"] = [f"{profile.with_lateral:.1%}" for profile in profiles]
        for name, spec in IMAGE_STATISTICS.items():
            rows[f"image {name}"] = [
                f"{profile.images[name]:{spec}}" if profile.images else "-" for profile in profiles
            ]
        return [f"{name:28}" + "".join(f"{cell:>10}" for cell in cells) for name, cells in rows.items()]


def describe_changes(old: Manifest | None, new: Manifest, workspace: Workspace) -> Changes:
    before = {study.id: study for study in read_studies(old)} if old else {}
    after = {study.id: study for study in read_studies(new)}
    uris = {image.uri for study in (*before.values(), *after.values()) for image in study.images}
    # Images are matched by content, so that a moved one is still found and a replaced one is not.
    facts = {image.sha256: image for image in scan_images(uris, workspace).values()}
    added = tuple(name for name in after if name not in before)
    changed = tuple(name for name in after if name in before and _content(before[name]) != _content(after[name]))
    return Changes(
        added=added,
        removed=tuple(name for name in before if name not in after),
        changed=changed,
        moved=tuple(name for name in changed if before[name].split != after[name].split),
        before=_profile(list(before.values()), facts),
        after=_profile(list(after.values()), facts),
        incoming=_profile([after[name] for name in (*added, *changed)], facts),
    )


def _content(study: Study) -> tuple[Any, ...]:
    """The fields that a model learns from and that every manifest format has."""
    images = [image.fingerprint for image in study.images]
    return study.split, images, study.patient, study.report, study.impression, study.mesh, study.labels, study.boxes


def _findings(study: Study) -> Collection[str]:
    return present_findings(study) if whole_report_labels(study) else not_absent(study.labels)


def _profile(studies: Sequence[Study], facts: dict[str, ImageFacts]) -> Profile | None:
    if not studies:
        return None
    findings = Counter(finding for study in studies for finding in _findings(study))
    scanned = [facts[image.sha256] for study in studies for image in study.images if image.sha256 in facts]
    return Profile(
        rows=len(studies),
        findings={name: count / len(studies) for name, count in sorted(findings.items())},
        with_lateral=fmean(any(image.view == "lateral" for image in study.images) for study in studies),
        images={name: fmean(getattr(image, name) for image in scanned) for name in IMAGE_STATISTICS if scanned},
    )
