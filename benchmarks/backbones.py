"""Compare recipes for the reader: python benchmarks/backbones.py IU_XRAY CHESTXRAY14 [KEY=VALUE ...]

It trains the first member at `cpu` size with the changed settings, and scores it on its held-out fold together with
the validation split. The test split is not read. The workspace is GLVE_HOME.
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
from glve_cedt.infra.devices import choose_device
from glve_cedt.infra.steps.context import Artifact, StepContext
from glve_cedt.infra.storage.workspace import Workspace

SCORED = {
    "iu-xray": ("cardiomegaly", "pleural_effusion", "lung_opacity", "atelectasis", "support_devices", "lung_lesion"),
    "chestxray14": NIH_LABELS.values(),
}


def context_in(folder: Path, workspace: Workspace, device: str) -> StepContext:
    return StepContext(workspace, device, folder / "output", folder / "checkpoints", on_epoch=lambda _: None)


def main(iu_xray: str, chestxray14: str, *overrides: str) -> None:
    settings = load_settings("cpu", overrides=overrides)
    workspace = Workspace.current()
    manifests = [ingest("iu-xray", iu_xray, workspace), ingest("chestxray14", chestxray14, workspace)]
    studies = [study for manifest in manifests for study in read_studies(manifest) if study.split != "test"]
    validation = [study for study in studies if study.split == "val"]
    findings = learnable_findings([study for study in studies if study.split == "train"])
    start = starting_point(settings.reader, settings.extractor)
    tune, members = settings.reader.tune, settings.reader.members
    with tempfile.TemporaryDirectory() as folder:
        member = context_in(Path(folder, "member"), workspace, settings.device)
        started = time.monotonic()
        fine_tune(studies, findings, start, tune, settings.finetune, member=0, members=members, context=member)
        minutes = (time.monotonic() - started) / 60
        ensemble = context_in(Path(folder, "ensemble"), workspace, settings.device)
        join_members([Artifact(member.output, "")], findings, start, context=ensemble)
        on_fold = Outputs.load(member.output)
        on_validation = read_with(Ensemble.load(ensemble.output), validation, workspace, choose_device())
    scored = [*left_out_by(studies, members)[0], *validation]
    logits = np.concatenate([across_views(part.mean_logits, part.present) for part in (on_fold, on_validation)])
    truth = truth_of(scored, findings)
    print(f"{' '.join(overrides) or 'the preset'}: {minutes:.0f} minutes")
    for dataset, rows in rows_by_dataset(scored).items():
        columns = [findings.index(finding) for finding in SCORED[dataset]]
        areas = [auroc(truth[rows, column], logits[rows, column]) for column in columns]
        print(f"  {dataset}, {len(rows)} studies: mean AUROC {fmean(areas):.3f},", *(f"{area:.2f}" for area in areas))


if __name__ == "__main__":
    if sys.argv[2:]:
        main(*sys.argv[1:])
    else:
        print("Skipped: give the two data sets.")
