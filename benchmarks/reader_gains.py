"""What a reader gains over others: python benchmarks/reader_gains.py IU_XRAY CHESTXRAY14 MODEL [OTHER ...]

On each set's validation studies, the model is compared with its own global branch, and with each other model, by a
paired bootstrap over patients. Its crop is compared with a centre crop, on the radiologists' boxes. The test split is
not read. The workspace is GLVE_HOME.
"""

import sys
from collections.abc import Sequence

import numpy as np
import torch

import glve_cedt
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.bootstrap import Difference, Estimator
from glve_cedt.components.evaluation.comparison import compare_findings
from glve_cedt.components.evaluation.finding_scores import FindingScorer
from glve_cedt.components.inference.cached_studies import read_and_write
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.text.labeller.lexicon import load_lexicon
from glve_cedt.components.training.loader import StudyImages
from glve_cedt.components.writer.pretraining_scores import centred, covers
from glve_cedt.infra.storage.workspace import Workspace

RESAMPLES = 1000
OF_THE_STATES = ("stated_recall", "possible_precision", "decided_share", "miss_rate")


def reader_of(ref: str) -> Predictor:
    return Predictor(glve_cedt.load(ref).model.reader.folder)


def scorer(reader: Predictor, studies: Sequence[Study]) -> FindingScorer:
    predictions = read_and_write(reader, studies, Workspace.current())
    return FindingScorer.of(studies, predictions, load_lexicon(), RESAMPLES)


def show(name: str, gap: Difference) -> None:
    interval = f"{gap.interval.low:+.3f} to {gap.interval.high:+.3f}"
    print(f"    {name}: {gap.a:.3f} against {gap.b:.3f}, a gain of {gap.a - gap.b:+.3f} ({interval})", flush=True)


@torch.no_grad()
def compare_crops(reader: Predictor, studies: Sequence[Study]) -> None:
    glve, boxed = reader.model.reader.ensemble, [study for study in studies if study.boxes]
    images = StudyImages(boxed, glve.spec.backbone.resize, glve.spec.backbone.image_size, Workspace.current())
    batches = images.of(boxed, reader.model.device, "Placing the crops")
    crops = torch.cat([glve.network(batch).boxes for batch in batches]).tolist()
    pairs = [(study.patient, crop, box) for study, crop in zip(boxed, crops, strict=True) for box in study.boxes]
    estimator = Estimator(np.unique([patient for patient, _, _ in pairs], return_inverse=True)[1], RESAMPLES)
    covered = np.array([(covers(crop, box), covers(centred(crop), box)) for _, crop, box in pairs])
    own, centre = (estimator.share(column, np.ones(len(pairs))).filled for column in covered.T)
    print(f"  against a centre crop, on {len(pairs)} boxes")
    show("covered", Difference.of(own, centre))


def main(iu_xray: str, chestxray14: str, model: str, *others: str) -> None:
    reader, global_only = reader_of(model), reader_of(model)
    global_only.model.reader.ensemble.network.local_branch = None
    for kind, source in (("iu-xray", iu_xray), ("chestxray14", chestxray14)):
        studies = [study for study in read_studies(ingest(kind, source, Workspace.current())) if study.split == "val"]
        print(f"{kind}, {len(studies)} studies")
        own = scorer(reader, studies)
        print("  against its global branch")
        show("mean_auroc", compare_findings(own, scorer(global_only, studies))["mean_auroc"])
        for other in others:
            print(f"  against {other}")
            gaps = compare_findings(own, scorer(reader_of(other), studies))
            for name in ("mean_auroc", *OF_THE_STATES):
                show(name, gaps[name])
        if any(study.boxes for study in studies):
            compare_crops(reader, studies)


if __name__ == "__main__":
    if sys.argv[3:]:
        main(*sys.argv[1:])
    else:
        print("Skipped: give the two data sets and a model.")
