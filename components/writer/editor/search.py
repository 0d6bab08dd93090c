"""Filling a conventional report with normal sentences, by minimum Bayes risk.

The sentences and their order give the greatest expected overlap with the true report. Nothing is random, so two
reports differ only where their images do.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import combinations

from glve_cedt.components.text.certainty import Certainty
from glve_cedt.components.text.overlap import ORDERS, ROUGE_BETA, Occurrence, SubsequenceIndex, occurrences
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.sentences import Sentence, repeats_itself, sentences
from glve_cedt.components.writer.editor.claims import Claims
from glve_cedt.components.writer.editor.phrase_bank import PhraseBank

WEIGHT_OF_BLEU_1 = 3
SMOOTHING = 0.005  # added to the expected matches, so that one order without any doesn't make the product 0
STARTS = 12  # the sampled reports from which the search for the normal report starts
LENGTH_STEP = 4  # expected lengths are rounded to this many words, so that studies share cached searches
Report = tuple[Sentence, ...]


class ExpectedOverlap:
    """A text's expected BLEU and ROUGE-L against the unknown true report, fast enough for thousands of texts."""

    def __init__(self, phrases: Mapping[Occurrence, float], references: Sequence[Sequence[str]]) -> None:
        """BLEU uses each phrase's share of the reports. ROUGE-L needs whole texts, and uses the `references`."""
        self.phrases = phrases
        self.count = len(references)
        self.length = sum(map(len, references)) / self.count
        self.subsequences = SubsequenceIndex(references)

    def __call__(self, words: Sequence[str], length: float) -> float:
        """Returns a product of BLEU-1, BLEU-4 and ROUGE-L, as if the true report had `length` words."""
        if len(words) < len(ORDERS):
            return 0.0
        precisions = []
        for order in ORDERS:
            expected_matches = sum(filter(None, map(self.phrases.get, occurrences(words, order))))
            precisions.append((SMOOTHING + expected_matches) / (len(words) - order + 1))
        brevity = math.exp(min(0, 1 - length / len(words)))
        common = self.subsequences.total_length(words) / self.count
        rouge = (1 + ROUGE_BETA**2) * common / (len(words) + ROUGE_BETA**2 * self.length)
        bleu_1 = brevity * precisions[0]
        bleu_4 = brevity * math.prod(precisions) ** (1 / len(ORDERS))
        return bleu_1**WEIGHT_OF_BLEU_1 * bleu_4 * rouge


class ConsensusSearch:
    def __init__(self, bank: PhraseBank) -> None:
        self.bank = bank
        self._search = lru_cache(maxsize=4_096)(self._best_from)

    def filled(self, statements: Report, claims: Claims, expected_findings: float) -> Report:
        intercept, slope = self.bank.length
        length = LENGTH_STEP * round((intercept + slope * expected_findings) / LENGTH_STEP)
        return self._search(tuple(sentences(self.bank.normal_report)), statements, claims, length)

    def best_normal_report(self, length: float) -> str:
        """Local search stops at a local optimum, so it is restarted with two sentences fewer while that helps."""
        starts: list[Report] = [tuple(sentences(report)) for report in self.bank.sampled_reports[:STARTS]]
        best: Report = ()
        while True:
            known = (tuple(sentence for sentence in start if sentence in self._fillers) for start in starts)
            peaks = [self._search(start, (), Claims(), length) for start in known]
            peak = max([best, *peaks], key=partial(self._score, length=length))
            if peak == best:
                return _text(best)
            best = peak
            starts = list(combinations(peak, max(0, len(peak) - 2)))

    @cached_property
    def _overlap(self) -> ExpectedOverlap:
        return ExpectedOverlap(self.bank.phrases, [words(report) for report in self.bank.sampled_reports])

    @cached_property
    def _fillers(self) -> list[Sentence]:
        return list(dict.fromkeys(sentences(" ".join([*self.bank.normal_sentences, self.bank.normal_report]))))

    def _best_from(self, start: Report, stated: Report, claims: Claims, length: float) -> Report:
        def fits(sentence: Sentence) -> bool:
            return sentence.fits(()) and claims.supports(sentence, Certainty.CERTAIN)

        report = stated
        for sentence in start:
            if fits(sentence) and not repeats_itself((*report, sentence)):
                report += (sentence,)
        fillers = list(filter(fits, self._fillers))
        while True:
            best = max([report, *_neighbours(report, fillers, claims)], key=partial(self._score, length=length))
            if best is report:
                return report
            report = best

    def _score(self, report: Report, length: float) -> float:
        return self._overlap([word for sentence in report for word in sentence.words], length)


def _neighbours(report: Report, fillers: Sequence[Sentence], claims: Claims) -> Iterator[Report]:
    """Yields the report with one sentence moved or made plain, or with one filler dropped, replaced or added."""
    for index, sentence in enumerate(report):
        rest = report[:index] + report[index + 1 :]
        yield from _insertions(rest, sentence)
        if sentence.asserts:
            plain = (*rest[:index], *claims.fixed_sentences(sentence.asserts), *rest[index:])
            if sentence.asserts <= claims.required and not repeats_itself(plain):
                yield plain
        elif sentence.denies:
            yield rest
            yield from ((*rest[:index], new, *rest[index:]) for new in fillers if not repeats_itself((*rest, new)))
    for new in fillers:
        if not repeats_itself((*report, new)):
            yield from _insertions(report, new)


def _insertions(report: Report, sentence: Sentence) -> Iterator[Report]:
    return ((*report[:place], sentence, *report[place:]) for place in range(len(report) + 1))


def _text(report: Report) -> str:
    return " ".join(sentence.text for sentence in report)
