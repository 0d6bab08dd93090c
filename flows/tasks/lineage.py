"""What a run's versions record of where they came from."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from glve_cedt.components.data.data_source import DataSource
from glve_cedt.components.data.records import Manifest
from glve_cedt.components.release.lineage import Lineage
from glve_cedt.flows.runtime.data import Data
from glve_cedt.flows.runtime.session import Session
from glve_cedt.flows.tasks.pretraining import Extractor
from glve_cedt.infra.mlflow.tracking import Run
from glve_cedt.infra.storage.patient_key import key_check, patient_key


def run_lineage(
    session: Session,
    run: Run,
    data: Data,
    extractor: Extractor | None,
    seed: int,
    manifests: Sequence[Manifest],
    sources: Sequence[DataSource],
) -> Lineage:
    """The version is known by these `manifests` and `sources` of the run's."""
    counts: Counter[str] = Counter()
    for manifest in manifests:
        counts.update(manifest.splits)
    has_dicom = any(source.kind == "dicom" for source in data.sources)
    return Lineage(
        variant=session.settings.variant,
        preset=session.settings.preset,
        seed=str(seed),
        data=run.tags["data"],
        dataset="+".join(manifest.dataset for manifest in manifests),
        source=", ".join(source.address for source in sources),
        split_file=sources[0].split or "",
        fingerprint="+".join(manifest.fingerprint for manifest in manifests),
        manifest=run.tags.get("manifest", ""),
        studies=", ".join(f"{count} {split}" for split, count in counts.items()),
        extractor=str(extractor.version) if extractor else "",
        code=session.code_tag,
        section=session.settings.text.section,
        sources=json.dumps(list(map(asdict, data.sources))),
        label_manifests=run.tags["label_manifests"],
        gate_reserve=str(session.gate_reserve) if data.reserved(session.gate_reserve) else "",
        patient_key_check=key_check(patient_key(session.workspace)) if has_dicom else "",
    )
