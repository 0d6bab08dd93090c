"""The two blind baselines: one fixed report for every study, and a system's reports shuffled among the studies."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.evaluation.metrics.overlap import Bleu, ReportText
from glve_cedt.components.text.overlap import Occurrence
from glve_cedt.components.text.protocols import ScoringProtocol

SHUFFLES = 10
SEED = 1


def constant_study(studies: Sequence[Study], protocol: ScoringProtocol) -> Study | None:
    """The training study whose report has the best BLEU-4 on validation, or on training if there is no validation."""
    training = sorted((study for study in studies if study.split == "train"), key=lambda study: study.id)
    if not training:
        return None
    scored = [study for study in studies if study.split == "val"] or training

    # A fixed report's matches over a corpus are the sum, over its n-grams, of the number of references that have each.
    references_with: Counter[Occurrence] = Counter()
    length = 0
    for study in scored:
        reference = ReportText(study.report, protocol.reference(study.report))
        length += len(reference.words)
        for occurrences in reference.occurrences:
            references_with.update(occurrences)

    candidates = list({study.report: study for study in reversed(training)}.values())  # each report's first study
    totals = []
    for study in candidates:
        orders = ReportText(study.report, protocol.prediction(study.report)).occurrences
        matched = [sum(filter(None, map(references_with.get, occurrences))) for occurrences in orders]
        written = [len(occurrences) * len(scored) for occurrences in orders]
        totals.append([*matched, *written, length])
    return candidates[Bleu.scores(np.array(totals))["bleu_4"].argmax()]


def shuffles(reports: Sequence[ReportText]) -> list[list[ReportText]]:
    """Several shufflings. In each, the studies form a random ring, and each takes its neighbour's report."""
    random = np.random.default_rng(SEED)
    shufflings = []
    for _ in range(SHUFFLES):
        ring = random.permutation(len(reports))
        shufflings.append([reports[giver] for giver in np.roll(ring, 1)[ring.argsort()]])
    return shufflings
