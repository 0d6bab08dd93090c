"""A run's studies as a DataFrame, for looking into what it gets right and wrong."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from glve_cedt.components.evaluation.audit.audit import WITHOUT_REFERENCES
from glve_cedt.components.evaluation.findings.scores import FindingScorer
from glve_cedt.components.evaluation.findings.tally import counted_masks
from glve_cedt.components.evaluation.metrics.clinical import FalseDenials, FindingF1
from glve_cedt.components.evaluation.reports.scorer import Method, Scorer
from glve_cedt.components.experiments.systems import Logged, Training, chosen_split

OF_A_STUDY = ("id", "patient", "sex", "age", "projection")
USUAL_METRICS = ("bleu", "rouge", "cider", "clinical")
OVER_MANY = (FindingF1, FalseDenials)  # they mean nothing for most single studies, which get counts in their place


def results(
    run: str | int,
    split: str | None = None,
    *,
    style: str | None = None,
    metrics: str | Collection[str] = USUAL_METRICS,
    lexicon: str | Path | None = None,
) -> pd.DataFrame:
    """A row for each study and seed: its reference, its report, its scores, and each finding's truth and probability.

    `run` is a run's id or name, a version or an alias. By default the split is test if that was scored, and the style
    is the served one.
    """
    logged = Logged.named(str(run))
    split = chosen_split(split, [logged])
    system = logged.system(split, style)
    read = system.reports
    studies = [study for study in system.studies if study.split != split or study.id in read]
    if not all(study.report for study in studies if study.split == split):
        metrics = WITHOUT_REFERENCES
    protocol = system.flow.params.get("evaluate.protocol", "r2gen") if system.flow else "r2gen"
    scorer = Scorer(studies, split, Method.parse(protocol, metrics, Path(lexicon) if lexicon else None, None))
    return pd.concat([_rows(training, scorer, system.style) for training in system.trainings], ignore_index=True)


def _rows(training: Training, scorer: Scorer, style: str | None) -> pd.DataFrame:
    studies = scorer.studies
    reports = {study.id: training.reports[study.id] for study in studies}
    columns: dict[str, object] = {name: [getattr(study, name) for study in studies] for name in OF_A_STUDY}
    columns |= {"seed": training.seed, "style": style}
    columns |= {"reference": [study.report for study in studies], "report": list(reports.values())}
    texts = scorer.align(reports)
    for metric in scorer.metrics:  # a study's own statistics give its score
        if not isinstance(metric, OVER_MANY):
            columns |= metric.scores(np.asarray(metric.statistics(texts), float))
    if training.predictions:
        predictions = [training.predictions[study.id] for study in studies]
        columns |= _findings(FindingScorer.of(studies, predictions, scorer.method.lexicon, resamples=0))
    return pd.DataFrame(columns).astype({"age": float})


def _findings(scorer: FindingScorer) -> dict[str, np.ndarray]:
    table = scorer.table
    columns = {f"{name}_findings": mask.sum(axis=1) for name, mask in counted_masks(scorer).items()}
    for column, finding in enumerate(table.findings):
        arrays = {"truth": table.truth, "probability": table.probabilities, "state": table.states}
        columns |= {f"{finding}_{name}": array[:, column] for name, array in arrays.items()}
    return columns
