"""What all of a run's writers take from the training reports. It is found once, and not for each seed."""

from collections.abc import Sequence
from dataclasses import dataclass

from glve_cedt.components.data.records import Study, reports_by_patient
from glve_cedt.components.text.certainty import HEDGING_WORDS
from glve_cedt.components.text.protocols import ScoringProtocol
from glve_cedt.components.text.tokeniser import Vocabulary, tokenise
from glve_cedt.components.writer.editor.site_sentences import site_sentences


@dataclass(frozen=True)
class Corpus:
    vocabulary: tuple[str, ...]
    site_sentences: tuple[str, ...] | None  # for a writer that is to learn the grounded style too
    scored_words: tuple[str, ...]  # the vocabulary of the protocol `r2gen`


def read_corpus(studies: Sequence[Study], min_count: int, is_grounded: bool) -> Corpus:
    """Of the training studies."""
    training = [study for study in studies if study.split == "train"]
    reports = reports_by_patient(training)
    shared = tuple(site_sentences(reports, min_count)) if is_grounded else None
    also = [] if shared is None else [*HEDGING_WORDS, "is", "are", *tokenise(" ".join(shared))]
    scored = ScoringProtocol.r2gen(study.report for study in training).vocabulary
    return Corpus(Vocabulary.of(reports, min_count, also).words, shared, tuple(sorted(scored or ())))
