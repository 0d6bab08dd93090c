"""What a writer is worth with a perfect reader: python benchmarks/perfect_reader.py MODEL IU_XRAY

Each validation study gets its reference's own states. The writer's grounded reports of those are compared with the
fixed sentences, by a paired bootstrap. The workspace is GLVE_HOME.
"""

import math
import sys

import numpy as np

import glve_cedt
from glve_cedt.components.data.ingest import ingest
from glve_cedt.components.data.manifest import read_studies
from glve_cedt.components.data.truth import truth_of
from glve_cedt.components.evaluation.finding_scores import report_shares
from glve_cedt.components.evaluation.report_scores import compare
from glve_cedt.components.evaluation.scorer import Method
from glve_cedt.components.inference.cached_studies import IngestedStudies
from glve_cedt.components.inference.prediction import GROUNDED, Prediction, reports_by_id
from glve_cedt.components.inference.predictor import Assessed, grounded_reports
from glve_cedt.components.reader.assessment import make_agree
from glve_cedt.infra.storage.workspace import Workspace


def perfectly_read(id: str, truth: dict[str, float]) -> Assessed:
    probabilities = {finding: None if math.isnan(value) else value for finding, value in truth.items()}
    said = np.array([[{1: "present", 0: "absent"}.get(value, "not_assessed") for value in truth.values()]], object)
    make_agree(list(truth), said)
    states = dict(zip(truth, said[0], strict=True))
    return Assessed(Prediction(id, "perfect", GROUNDED, probabilities=probabilities, states=states))


def main(ref: str, iu_xray: str) -> None:
    model, workspace = glve_cedt.load(ref).model, Workspace.current()
    studies = [study for study in read_studies(ingest("iu-xray", iu_xray, workspace)) if study.split != "test"]
    validation = [study for study in studies if study.split == "val"]
    truths = (dict(zip(model.assessed, row, strict=True)) for row in truth_of(validation, model.assessed).tolist())
    assessed = [perfectly_read(study.id, truth) for study, truth in zip(validation, truths, strict=True)]
    written: list[Prediction] = []
    for images in IngestedStudies(model, validation, workspace).writer_inputs():
        written += grounded_reports(model, assessed[len(written) : len(written) + len(images[0])], images)
    fixed = grounded_reports(model, assessed, None)
    gaps = compare(reports_by_id(written), reports_by_id(fixed), studies, "val", Method(metrics=["bleu", "rouge"]))
    print(f"{len(validation)} studies, with {report_shares(written)['writer_share']:.0%} of the sentences the writer's")
    for name in ("bleu_4", "rouge_l"):
        gap = gaps.metrics[name]
        interval = f"{gap.interval.low:+.3f} to {gap.interval.high:+.3f}"
        print(f"  {name}: {gap.a:.3f} against {gap.b:.3f} in fixed sentences, a gain of {interval}")


if __name__ == "__main__":
    if sys.argv[2:]:
        main(*sys.argv[1:])
    else:
        print("Skipped: give a model and IU X-ray.")
