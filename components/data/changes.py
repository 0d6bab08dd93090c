"""What changed between two manifests: which studies, how common each finding is, and how the images look."""

from collections import Counter
from collections.abc import Collection, Sequence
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
    moved: tuple[str, ...]  # the changed studies whose split differs
    before: Profile | None
    after: Profile | None
    incoming: Profile | None  # only the added and changed studies, which show a drift that the whole would dilute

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
