"""Several data sets as one training sees them: reports for the writer, labels for the reader, and no leak between."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from glve_cedt.components.data.ingestion.ingest import reasons
from glve_cedt.components.data.leakage import leaks
from glve_cedt.components.data.manifest import read_studies, write_manifest
from glve_cedt.components.data.patients import with_common_ids
from glve_cedt.components.data.records import Exclusion, Manifest, Study
from glve_cedt.components.data.truth import whole_report_labels
from glve_cedt.components.text.sections import section_text
from glve_cedt.infra.storage.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mixture:
    """Where nothing had to change, a manifest is the source's own."""

    with_reports: Manifest | None  # the studies that have the section, which is their `report`
    with_labels: tuple[Manifest, ...]  # for each source, its other studies


def mix(manifests: Sequence[Manifest], section: str, workspace: Workspace) -> Mixture:
    names = dataset_names(manifests)
    sets = [read_studies(manifest) for manifest in manifests]
    studies = [
        one if one.dataset == name else replace(one, dataset=name)
        for name, own in zip(names, sets, strict=True)
        for one in own
    ]
    studies = with_common_ids(studies, workspace)
    left_out = leaks(studies) if len(manifests) > 1 else {}
    kept: dict[tuple[str, bool], list[Study]] = {}  # by set, and by whether they have the section
    excluded: dict[str, list[Exclusion]] = {name: [] for name in names}
    for at, study in enumerate(studies):
        if at in left_out:
            excluded[study.dataset].append(left_out[at])
        else:
            written = with_section(study, section)
            kept.setdefault((study.dataset, bool(written.report)), []).append(written if written.report else study)
    for name in filter(excluded.get, names):
        log.warning("Left out of %s, since other data is held out: %s.", name, reasons(excluded[name]))

    def manifest_of(chosen: Sequence[str], has_section: bool) -> Manifest:
        sources = [manifests[names.index(name)] for name in chosen]
        own = [study for name in chosen for study in kept[name, has_section]]
        if len(chosen) > 1:
            own = [replace(study, id=f"{study.dataset}/{study.id}") for study in own]
        elif own == sets[names.index(chosen[0])]:
            return sources[0]
        return write_manifest(
            "+".join(source.dataset for source in sources),
            own,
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
    """With that section as its report, which is empty if the study lacks it. Its truth stays that of both."""
    if section == "findings":
        return study
    own, others = study.impression_labels, study.report_labels
    if section == "both":
        own, others = whole_report_labels(study), ()
    text = section_text(study.report, study.impression, section)
    return replace(study, report=text, report_labels=own, impression="", impression_labels=others)


def dataset_names(manifests: Sequence[Manifest]) -> list[str]:
    counts: Counter[str] = Counter()
    names = []
    for manifest in manifests:
        counts[manifest.dataset] += 1
        names.append(manifest.dataset + f"#{counts[manifest.dataset]}" * (counts[manifest.dataset] > 1))
    return names
