"""Two systems that never see the right image: one fixed report, and a system's own reports dealt to other studies."""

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
    judges = [study for study in studies if study.split == "val"] or training
    if not training:
        return None

    # One report's matches over a corpus are the sum, over its n-grams, of the references that hold each.
    holders: Counter[Occurrence] = Counter()
    length = 0
    for study in judges:
        reference = ReportText(study.report, protocol.reference(study.report))
        length += len(reference.words)
        for occurrences in reference.occurrences:
            holders.update(occurrences)

    candidates = list({study.report: study for study in reversed(training)}.values())
    totals = []
    for study in candidates:
        orders = ReportText(study.report, protocol.prediction(study.report)).occurrences
        matched = [sum(filter(None, map(holders.get, occurrences))) for occurrences in orders]
        totals.append([*matched, *(len(occurrences) * len(judges) for occurrences in orders), length])
    return candidates[Bleu.scores(np.array(totals))["bleu_4"].argmax()]


def shuffles(reports: Sequence[ReportText]) -> list[list[ReportText]]:
    """Several shufflings of the reports, in none of which a study keeps its own."""
    random = np.random.default_rng(SEED)
    shufflings = []
    for _ in range(SHUFFLES):
        ring = random.permutation(len(reports))
        shufflings.append([reports[giver] for giver in np.roll(ring, 1)[ring.argsort()]])
    return shufflings
