"""What changed between two manifests: which items, how common each finding is, and how the images look."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from glve_cedt.components.data.images.scan import ImageFacts, scan_images
from glve_cedt.components.data.labels import not_absent
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import Manifest, Study
from glve_cedt.components.data.truth import present_findings, whole_report_labels
from glve_cedt.infra.storage.workspace import Workspace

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
    moved: tuple[str, ...]  # the changed ones that are now in another split
    before: Profile | None
    after: Profile | None
    incoming: Profile | None  # added and changed items alone: a drift that the whole would dilute shows here

    def to_json(self) -> dict[str, Any]:
        fields = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        return {"format_version": FORMAT_VERSION, **fields}

    def text(self) -> str:
        if not self.before:
            return "\n".join([f"{len(self.added)} added; there is no earlier data to compare with.", *self._table()])
        groups = {"added": self.added, "removed": self.removed, "changed": self.changed, "in another split": self.moved}
        counts = [f"{len(ids)} {name}" for name, ids in groups.items() if ids]
        return "\n".join([f"{'; '.join(counts)}.", *self._table()]) if counts else "Nothing changed."

    def _table(self) -> list[str]:
        named = {"before": self.before, "after": self.after, "incoming": self.incoming if self.before else None}
        profiles = [profile for profile in named.values() if profile]
        rows = {"": [name for name in named if named[name]], "rows": [str(profile.rows) for profile in profiles]}
        for finding in sorted({finding for profile in profiles for finding in profile.findings}):
            rows[finding] = [f"{profile.findings.get(finding, 0):.1%}" for profile in profiles]
        rows["with a lateral view"] = [f"{profile.with_lateral:.1%}" for profile in profiles]
        for name, form in IMAGE_STATISTICS.items():
            rows[f"image {name}"] = [format(p.images[name], form) if p.images else "-" for p in profiles]
        return [f"{name:28}" + "".join(f"{cell:>10}" for cell in cells) for name, cells in rows.items()]


def describe_changes(old: Manifest | None, new: Manifest, workspace: Workspace) -> Changes:
    before, after = _items(old) if old else {}, _items(new)
    uris = {image.uri for item in (*before.values(), *after.values()) for image in item.images}
    # Images are matched by content, so that a moved one is still found and a replaced one is not.
    facts = {found.sha256: found for found in scan_images(uris, workspace).values()}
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


def _items(manifest: Manifest) -> dict[str, Study]:
    return {study.id: study for study in read_studies(manifest)}


def _content(study: Study) -> tuple[Any, ...]:
    """What a model learns from, and every format of manifest has."""
    images = [image.fingerprint for image in study.images]
    return study.split, images, study.patient, study.report, study.impression, study.mesh, study.labels, study.boxes


def _findings(study: Study) -> set[str]:
    if not whole_report_labels(study):
        return not_absent(study.labels)
    return set(present_findings(study))


def _profile(items: Sequence[Study], facts: dict[str, ImageFacts]) -> Profile | None:
    if not items:
        return None
    findings = Counter(finding for item in items for finding in _findings(item))
    known = [facts[image.sha256] for item in items for image in item.images if image.sha256 in facts]
    return Profile(
        rows=len(items),
        findings={name: count / len(items) for name, count in sorted(findings.items())},
        with_lateral=fmean(any(image.view == "lateral" for image in item.images) for item in items),
        images={name: fmean(getattr(found, name) for found in known) for name in IMAGE_STATISTICS if known},
    )
