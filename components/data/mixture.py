"""Combining data sets for one training run, without leaks: reports for the writer, and labels for the reader."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from glve_cedt.components.data.leakage import leaks, with_common_ids
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.components.data.records import Exclusion, Manifest, Study, reasons
from glve_cedt.components.data.truth import whole_report_labels
from glve_cedt.components.text.sections import section_text
from glve_cedt.infra.storage.workspace import Workspace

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
