"""Keeping held-out patients and pictures out of the training data, within a data set and when several are mixed.

In a user's own sources, a table's ids are stored as they are, and a DICOM folder's as keyed hashes. Equal ids are the
same patient. If a source has its own numbering, the numbering's name is appended to its ids, so that they match no
others.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from glve_cedt.components.data.images.scan import same_picture_groups
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.components.data.records import OWN, SPLITS, Exclusion, Manifest, Study, reasons
from glve_cedt.components.data.truth import whole_report_labels
from glve_cedt.components.text.sections import section_text
from glve_cedt.infra.storage.workspace import Workspace, patient_key, pseudonym

BEFORE_NUMBERING = " @ "


def with_numbering(patient: str, numbering: str) -> str:
    return f"{patient}{BEFORE_NUMBERING}{numbering}" if numbering else patient


def numbering_of(patient: str) -> str:
    return patient.partition(BEFORE_NUMBERING)[2].casefold()


def hashed_patient(study: Study, key: bytes) -> str:
    """The patient's id as it would be stored for a DICOM folder."""
    if study.kind == "dicom":
        return study.patient
    id, _, numbering = study.patient.partition(BEFORE_NUMBERING)
    return with_numbering(pseudonym(key, id.casefold()), numbering)


def with_common_ids(studies: Sequence[Study], workspace: Workspace) -> list[Study]:
    """Give a table's patient the hashed id if they are also in a DICOM folder."""
    in_folders = {study.patient for study in studies if study.kind == "dicom"}
    if not in_folders or not any(study.kind == "studies" for study in studies):
        return list(studies)
    key = patient_key(workspace)
    joined = []
    for study in studies:
        hashed = hashed_patient(study, key) if study.kind == "studies" else ""
        joined.append(replace(study, patient=hashed) if hashed in in_folders else study)
    return joined


class OwnPatients:
    """The patients of a user's own sources that a model has seen."""

    def __init__(self, ids: Iterable[str], key: bytes | None) -> None:
        """`key` is needed if the model's ids, or those that will be looked up, are hashed."""
        self.key = key
        self.ids = {id.casefold() for id in ids}
        # If all of the model's sources had a numbering, a new source without one may use any of those numberings.
        if all(BEFORE_NUMBERING in id for id in self.ids):
            self.ids |= {id.partition(BEFORE_NUMBERING)[0] for id in self.ids}

    def __contains__(self, study: Study) -> bool:
        return any(id.casefold() in self.ids for id in own_ids(study, self.key))


def is_own(study: Study) -> bool:
    return study.person[0] == OWN


def own_ids(study: Study, key: bytes | None) -> list[str]:
    if not is_own(study):
        return []
    return [study.patient, hashed_patient(study, key)] if key else [study.patient]


def leaks(studies: Sequence[Study], by_patient: bool = True) -> dict[int, Exclusion]:
    """The studies to exclude, by index. A patient or picture in two splits stays in the later of train, val and test.

    If two data sets share a picture, their two patients are one person, whose other studies are excluded too.
    """
    order = sorted(
        range(len(studies)), key=lambda i: (-SPLITS.index(studies[i].split), studies[i].dataset, studies[i].id)
    )
    pictures = _pictures([studies[index] for index in order])
    first_with_picture: dict[int, Study] = {}
    first_of_person: dict[tuple[str, str], Study] = {}
    left_out = {}
    for index, study_pictures in zip(order, pictures, strict=True):
        study = studies[index]
        holders = [first_with_picture.setdefault(picture, study) for picture in study_pictures]
        if by_patient:
            first_of_person.setdefault(study.person, study)
        if other := next((holder for holder in holders if holder.split != study.split), None):
            left_out[index] = Exclusion(study.id, "duplicate image", f"The same as in {_name(other, study)}.")
            if other.dataset != study.dataset and first_of_person.get(study.person, study).split == study.split:
                first_of_person[study.person] = other
    for index, study in enumerate(studies):
        first = first_of_person.get(study.person, study)
        if index not in left_out and first.split != study.split:
            left_out[index] = Exclusion(study.id, "patient in another split", f"The patient of {_name(first, study)}.")
    return left_out


def already_seen(studies: Sequence[Study], seen: Sequence[Study], workspace: Workspace) -> list[bool]:
    """For each study, whether its patient or one of its pictures is among `seen`."""
    pictures = _pictures([*studies, *seen])
    seen_pictures = set().union(*pictures[len(studies) :])
    seen_files = {image.sha256 for study in seen for image in study.images}  # format 1 has no signatures
    people = {study.person for study in seen}
    for study, study_pictures in zip(studies, pictures, strict=False):
        if not seen_pictures.isdisjoint(study_pictures) or any(image.sha256 in seen_files for image in study.images):
            people.add(study.person)
    needs_key = any(map(is_own, studies)) and any(study.kind == "dicom" for study in (*studies, *seen))
    key = patient_key(workspace) if needs_key else None
    own_patients = OwnPatients((id for study in seen for id in own_ids(study, key)), key)
    return [study.person in people or study in own_patients for study in studies]


def _pictures(studies: Sequence[Study]) -> list[list[int]]:
    """For each image of each study, a number that its copies share."""
    signatures = [image.signature or image.sha256.encode() for study in studies for image in study.images]
    groups = iter(same_picture_groups(signatures))
    return [[next(groups) for _ in study.images] for study in studies]


def _name(other: Study, study: Study) -> str:
    place = other.split if other.dataset == study.dataset else f"{other.split} of {other.dataset}"
    return f"{other.id} ({place})"


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mixture:
    """A source's manifest is reused if none of its studies had to change."""

    with_reports: Manifest | None  # the studies that have the section, which is their `report`
    with_labels: tuple[Manifest, ...]  # for each source, its other studies


def mix(manifests: Sequence[Manifest], section: str, workspace: Workspace) -> Mixture:
    names = dataset_names(manifests)
    by_name = dict(zip(names, manifests, strict=True))
    ingested = {name: read_studies(manifest) for name, manifest in by_name.items()}
    studies = [
        study if study.dataset == name else replace(study, dataset=name) for name in names for study in ingested[name]
    ]
    studies = with_common_ids(studies, workspace)
    left_out = leaks(studies) if len(manifests) > 1 else {}
    kept: dict[tuple[str, bool], list[Study]] = {}  # by data set, and by whether the studies have the section
    excluded: dict[str, list[Exclusion]] = {name: [] for name in names}
    for index, study in enumerate(studies):
        if index in left_out:
            excluded[study.dataset].append(left_out[index])
        else:
            written = with_section(study, section)
            kept.setdefault((study.dataset, bool(written.report)), []).append(written if written.report else study)
    for name in filter(excluded.get, names):
        log.warning("Left out of %s, since other data is held out: %s.", name, reasons(excluded[name]))

    def manifest_of(chosen: Sequence[str], has_section: bool) -> Manifest:
        sources = [by_name[name] for name in chosen]
        records = [study for name in chosen for study in kept[name, has_section]]
        if len(chosen) > 1:
            records = [replace(study, id=f"{study.dataset}/{study.id}") for study in records]
        elif records == ingested[chosen[0]]:
            return sources[0]
        return write_manifest(
            "+".join(source.dataset for source in sources),
            records,
            [item for name in chosen for item in excluded[name]],
            workspace,
            published_split=len(chosen) == 1 and sources[0].published_split,
            synthetic=any(source.synthetic for source in sources),
        )

    with_reports = [name for name in names if (name, True) in kept]
    return Mixture(
        manifest_of(with_reports, has_section=True) if with_reports else None,
        tuple(manifest_of([name], has_section=False) for name in names if (name, False) in kept),
    )


def with_section(study: Study, section: str) -> Study:
    """The study with that section, which may be empty, as its report. Its truth still comes from both sections."""
    if section == "findings":
        return study
    text = section_text(study.report, study.impression, section)
    text_labels = whole_report_labels(study) if section == "both" else study.impression_labels
    other_labels = () if section == "both" else study.report_labels
    return replace(study, report=text, report_labels=text_labels, impression="", impression_labels=other_labels)


def dataset_names(manifests: Sequence[Manifest]) -> list[str]:
    """Each manifest's kind, with `#2`, `#3` and so on after a repeated kind."""
    kinds = [manifest.dataset for manifest in manifests]
    numbers = [kinds[: index + 1].count(kind) for index, kind in enumerate(kinds)]
    return [kind if number == 1 else f"{kind}#{number}" for kind, number in zip(kinds, numbers, strict=True)]
