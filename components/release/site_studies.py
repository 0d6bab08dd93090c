"""Dividing a site's studies into those that a model is adapted on, and those that are kept back for the gate."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from glve_cedt.components.data.ingestion.ingest import has_own_splits
from glve_cedt.components.data.leakage import leaks
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.mixture import dataset_names, with_section
from glve_cedt.components.data.patients import with_common_ids
from glve_cedt.components.data.records import WITH_OWN_TABLE, Manifest, Study
from glve_cedt.components.data.splits import reserve_rank
from glve_cedt.components.data.truth import has_truth
from glve_cedt.components.release.audited import LEFT_OUT, Audited
from glve_cedt.components.release.gate import size_checks
from glve_cedt.components.release.held_out import with_images_here
from glve_cedt.components.release.seen import GATE, TRAIN, VAL, Seen
from glve_cedt.components.text.wording import counted
from glve_cedt.infra.config.settings import Settings
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.workspace import Workspace

MOST_KEPT_BACK = 0.5  # of the patients


@dataclass(frozen=True)
class SiteStudies:
    fitted: list[Study]  # with the split `train`
    kept_back: list[Study]  # with `val`
    left_out: dict[str, int]


def divide(parent: Audited, manifests: Sequence[Manifest], settings: Settings, workspace: Workspace) -> SiteStudies:
    """It refuses studies that are too few for the gate."""
    studies, left_out = _usable(parent, manifests, workspace)
    people = sorted({study.person for study in studies}, key=lambda person: (reserve_rank(person[1]), person))

    def divided(count: int) -> list[Study]:
        kept_back = set(people[:count])
        return [replace(study, split="val" if study.person in kept_back else "train") for study in studies]

    def shortfalls(count: int) -> list[str]:
        sizes = size_checks([study for study in divided(count) if study.split == "val"], settings.gate)
        return [check.text for check in sizes if not check.passed]

    counts = range(int(settings.adapt.reserve * len(people)), int(MOST_KEPT_BACK * len(people)) + 1)
    enough = bisect_left(counts, True, key=lambda count: not shortfalls(count))
    if enough == len(counts):
        raise InputError(_too_few(studies, shortfalls(counts[-1]), left_out, settings))
    studies = divided(counts[enough])
    copies = leaks(studies)  # a picture on both sides stays with the gate
    left_out.update(item.reason for item in copies.values())
    studies = [study for row, study in enumerate(studies) if row not in copies]
    fitted, kept_back = ([study for study in studies if study.split == split] for split in ("train", "val"))
    return SiteStudies(fitted, kept_back, dict(left_out))


def studies_to_adapt_again(adapted: Seen, parent: Seen, workspace: Workspace) -> SiteStudies | None:
    """An adapted model's site studies, divided as before, for a new `parent`. None if that has seen most of them."""
    fitted, kept_back = (adapted.own.having(role).studies(workspace) for role in (TRAIN, GATE))
    new = parent.having(TRAIN, VAL, GATE).new_among(fitted, workspace)
    unseen = parent.having(TRAIN, VAL).new_among(kept_back, workspace)
    if 2 * len(new) < len(fitted) or not unseen:
        return None
    left_out = +Counter({"seen in training": len(fitted) + len(kept_back) - len(new) - len(unseen)})
    fitted, kept_back = (with_images_here(studies, adapted.own, workspace) for studies in (new, unseen))
    return SiteStudies(fitted, kept_back, dict(left_out))


def _usable(parent: Audited, manifests: Sequence[Manifest], workspace: Workspace) -> tuple[list[Study], Counter[str]]:
    """A public set's test split, and one that the user has named, are left for audits."""
    studies: list[Study] = []
    left_out: Counter[str] = Counter()
    for name, manifest in zip(dataset_names(manifests), manifests, strict=True):
        keeps_test = has_own_splits(manifest) or manifest.dataset not in WITH_OWN_TABLE
        prefix = f"{name}/" if len(manifests) > 1 else ""
        left_out.update(manifest.excluded)
        for study in read_studies(manifest):
            if keeps_test and study.split == "test":
                left_out["in the test split"] += 1
            elif not has_truth(study):
                left_out["no report or label"] += 1
            else:
                studies.append(replace(with_section(study, parent.section), id=prefix + study.id, dataset=name))
    for reason, roles in LEFT_OUT.items():
        new = parent.seen.having(*roles).new_among(studies, workspace)
        left_out[reason], studies = len(studies) - len(new), new
    return with_common_ids(studies, workspace), +left_out


def _too_few(studies: Sequence[Study], shortfalls: Sequence[str], left_out: Counter[str], settings: Settings) -> str:
    gate = settings.gate
    least_studies, least_positives = (
        math.ceil(count / MOST_KEPT_BACK) for count in (gate.min_studies, gate.min_positives)
    )
    others = f" Left out: {counted(left_out)}." if left_out else ""
    return (
        f"Adapting needs about {least_studies} labelled studies, with {least_positives} patients who have a finding. "
        f"Of these {len(studies)}, the half that the gate could get has {'; '.join(shortfalls)}.{others} Add studies."
    )
