"""What a study's labels and report say is in it, for scoring."""

from collections.abc import Sequence

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.reader import labels


def known_truth(studies: Sequence[Study], findings: Sequence[str]) -> np.ndarray:
    """[studies, findings]: the reader's targets, with NaN for what is unknown.

    A label for pneumonia alone would make an opacity known only where it is present, and so never falsely stated.
    """
    truth = labels.truth(studies, findings)
    for broad in labels.KINDS_OF.keys() & set(findings):
        kinds = set(labels.KINDS_OF[broad])
        given = ({name for name, _ in study.labels} for study in studies)
        has_text = np.array([bool(study.report or study.impression) for study in studies], bool)
        is_whole = np.array([broad in own or kinds <= own for own in given], bool)
        truth[~has_text & ~is_whole, findings.index(broad)] = np.nan
    return truth
