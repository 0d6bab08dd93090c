"""A model with the record of what it has seen, and the studies that it may be audited on or adapted to."""

import logging
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

from glve_cedt.components.data.ingest import has_own_splits
from glve_cedt.components.data.leakage import dataset_names, leaks, with_common_ids, with_section
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import WITH_OWN_TABLE, Manifest, Study
from glve_cedt.components.data.splits import ALL, reserve_rank
from glve_cedt.components.data.truth import has_truth
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.stored_model import CARD_FILE
from glve_cedt.components.release.card import section_on_card
from glve_cedt.components.release.gate import size_checks, with_images_here
from glve_cedt.components.release.lineage import Lineage, run_settings
from glve_cedt.components.release.references import find_version, is_folder, usable_version
from glve_cedt.components.release.seen import GATE, NOT_TRACED, TRAIN, VAL, Seen
from glve_cedt.components.text.wording import counted
from glve_cedt.infra.errors import InputError
from glve_cedt.infra.mlflow.registry import Registry, Version
from glve_cedt.infra.mlflow.tracking import Tracker
from glve_cedt.infra.settings import Settings
from glve_cedt.infra.settings_loading import flatten
from glve_cedt.infra.steps.folder import Artifact
from glve_cedt.infra.storage.workspace import Workspace

# The reasons to leave a study out of an audit or an adaptation, each with the roles that it had for the model.
LEFT_OUT = {"seen in training": (TRAIN,), "seen in validation": (VAL, GATE)}
LEFT_OUT_ON_VAL = {"seen in training": (TRAIN,), "reserved for the gate": (GATE,)}
MOST_KEPT_BACK = 0.5  # of the patients

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audited:
    predictor: Predictor  # only describes the model: the audit's steps run it, on their own device
    version: Version | None  # None for an exported folder
    seen: Seen
    section: str  # that it was trained to write

    def __post_init__(self) -> None:
        if not self.seen:
            log.warning(NOT_TRACED, self.predictor.name)

    @classmethod
    def named(cls, registry: Registry, ref: str, to_build_on: bool = False) -> "Audited":
        if not is_folder(ref):
            return cls.of(registry, usable_version(registry, ref) if to_build_on else find_version(registry, ref))
        export = Path(ref).expanduser()
        predictor = Predictor(export, device="cpu")
        return cls(predictor, None, Seen.load(export), _section_of(predictor, export))

    @classmethod
    def of(cls, registry: Registry, version: Version) -> "Audited":
        predictor = Predictor(registry.download(version), str(version), "cpu")
        return cls(predictor, version, Seen.of(registry, version), Lineage.of(version).section)

    @property
    def stored(self) -> Artifact:
        return Artifact(self.predictor.model.folder, self.predictor.model.checksums.fingerprint)

    def settings(self, tracker: Tracker) -> dict[str, str]:
        """Those of its training. An export has only its writer's."""
        if self.version:
            return run_settings(tracker, self.version.run_id)
        writer = self.predictor.model.writer_description
        return {key: str(value) for key, value in flatten(writer.settings.model_dump()).items()} if writer else {}

    def training_reports(self, workspace: Workspace) -> list[Study]:
        """Under ids that no other study has, so that they can give a scoring protocol its vocabulary."""
        studies = [
            study for group in self.seen.own.having(TRAIN).groups[:1] for study in group.studies_if_readable(workspace)
        ]
        return [replace(study, id=f"{study.id} of the model") for study in studies if study.report]


def _section_of(predictor: Predictor, export: Path) -> str:
    """Models of earlier releases don't store it, but their card says it."""
    writer = predictor.model.writer_description
    if writer and "section" in writer.settings.text.model_fields_set:
        return writer.settings.text.section
    card = export / CARD_FILE
    return section_on_card(card.read_text(encoding="utf-8", errors="replace") if card.is_file() else "")


@dataclass(frozen=True)
class Selection:
    on: str
    studies: list[Study]  # all with the split `on`
    others: list[Study]  # with a report, of the sources' other splits
    left_out: dict[str, int]  # by reason
    warned: dict[str, int] = field(default_factory=dict)  # how many of the studies have each fault of the input check
    faults: dict[str, list[str]] | None = None  # by study, if the input check is on

    def without(self, flags: Sequence[bool], reason: str) -> "Selection":
        kept = [study for study, is_left_out in zip(self.studies, flags, strict=True) if not is_left_out]
        left_out = dict(Counter(self.left_out) + Counter({reason: len(self.studies) - len(kept)}))
        if not kept:
            raise InputError(
                f"No study is left to score with --on {self.on} ({counted(left_out)}). Name other studies."
            )
        return replace(self, studies=kept, left_out=left_out)


def select(
    model: Audited,
    manifests: Sequence[Manifest],
    on: str | None,
    scored_splits: Sequence[str],
    hashed_too: bool,
    workspace: Workspace,
) -> Selection:
    """The studies of the split `on` that the model has not seen.

    Without `on`, the split is the last of `scored_splits` that a source has of its own, or else all. With `hashed_too`,
    a split by hash counts as a source's own. With `on="val"`, those that it was tuned on are kept, but not the gate's.
    """
    named = dict(zip(dataset_names(manifests), manifests, strict=True))
    studies = []
    excluded: Counter[str] = Counter()
    for name, manifest in named.items():
        prefix = f"{name}/" if len(manifests) > 1 else ""
        for study in read_studies(manifest):
            studies.append(replace(with_section(study, model.section), id=prefix + study.id, dataset=name))
        excluded.update(manifest.excluded)
    with_splits = {name for name, manifest in named.items() if on or hashed_too or has_own_splits(manifest)}
    splits = {study.split for study in studies if study.dataset in with_splits}
    on = on or next((split for split in reversed(scored_splits) if split in splits), ALL)
    elsewhere = [on != ALL and study.dataset in with_splits and study.split != on for study in studies]
    others = [study for study in compress(studies, elsewhere) if study.report]
    selection = Selection(on, [replace(study, split=on) for study in studies], others, dict(excluded))
    selection = selection.without(elsewhere, "in another split")
    for reason, roles in (LEFT_OUT_ON_VAL if on == VAL else LEFT_OUT).items():
        selection = selection.without(model.seen.having(*roles).among(selection.studies, workspace), reason)
    return selection.without([not has_truth(study) for study in selection.studies], "no report or label")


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
