"""Compare recipes for the reader: python benchmarks/backbones.py IU_XRAY CHESTXRAY14 [KEY=VALUE ...]

It trains the first member at `cpu` size with the changed settings, and scores it on the fold that it left out together
with the validation split. The test split is not read. The workspace is GLVE_HOME.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np

from glve_cedt.components.data.ingestion.ingest import ingest
from glve_cedt.components.data.labels import NIH_LABELS
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.truth import truth_of
from glve_cedt.components.reader.auroc import auroc
from glve_cedt.components.reader.ensemble import Ensemble
from glve_cedt.components.reader.ingested import read_with
from glve_cedt.components.reader.outputs import Outputs
from glve_cedt.components.reader.targets import learnable_findings, left_out_by, rows_by_dataset
from glve_cedt.components.reader.training.assembly import join_members
from glve_cedt.components.reader.training.fine_tuning import fine_tune
from glve_cedt.components.reader.training.starting_point import starting_point
from glve_cedt.components.reader.view_sets import across_views
from glve_cedt.infra.config.loading import load_settings
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.workspace import Workspace

SCORED = {
    "iu-xray": ("cardiomegaly", "pleural_effusion", "lung_opacity", "atelectasis", "support_devices", "lung_lesion"),
    "chestxray14": NIH_LABELS.values(),
}


def main(iu_xray: str, chestxray14: str, *overrides: str) -> None:
    settings, workspace = load_settings("cpu", overrides=overrides), Workspace.current()
    manifests = ingest("iu-xray", iu_xray, workspace), ingest("chestxray14", chestxray14, workspace)
    studies = [study for manifest in manifests for study in read_studies(manifest) if study.split != "test"]
    findings = learnable_findings([study for study in studies if study.split == "train"])
    start, validation = starting_point(settings.reader, settings.extractor), [s for s in studies if s.split == "val"]
    with tempfile.TemporaryDirectory() as name:
        member, joined = (
            StepContext(workspace, settings.device, Path(name, step), Path(name, "checkpoints"), lambda _: None)
            for step in ("member", "joined")
        )
        started, fold = time.monotonic(), {"member": 0, "members": settings.reader.members}
        fine_tune(studies, findings, start, settings.reader.tune, settings.finetune, **fold, context=member)
        minutes = (time.monotonic() - started) / 60
        join_members([Artifact(member.output, "")], findings, start, context=joined)
        parts = Outputs.load(member.output), read_with(Ensemble.load(joined.output), validation, workspace, "auto")
    scored = [*left_out_by(studies, settings.reader.members)[0], *validation]
    logits = np.concatenate([across_views(part.mean_logits, part.present) for part in parts])
    truth = truth_of(scored, findings)
    print(f"{' '.join(overrides) or 'the preset'}: {minutes:.0f} minutes")
    for dataset, rows in rows_by_dataset(scored).items():
        areas = [auroc(truth[rows, at], logits[rows, at]) for at in map(findings.index, SCORED[dataset])]
        print(f"  {dataset}, {len(rows)} studies: mean AUROC {fmean(areas):.3f},", *(f"{one:.2f}" for one in areas))


if __name__ == "__main__":
    if not sys.argv[2:]:
        sys.exit(print("Skipped: give the two data sets."))
    main(*sys.argv[1:])
