"""The editor of both styles: it keeps the draft's sentences that the claims support, and adds what is missing.

A conventional report is filled with normal sentences by minimum Bayes risk: the sentences and their order give the
greatest expected overlap with the true report. Nothing is random, so two reports differ only where their images do.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import combinations
from typing import NamedTuple

from glve_cedt.components.text.draft import fits_one_line, in_order
from glve_cedt.components.text.overlap import ORDERS, Occurrence, SubsequenceIndex, occurrences, rouge_l
from glve_cedt.components.text.protocols import words
from glve_cedt.components.text.sentences import Certainty, Sentence, qualified, repeats_itself, sentences
from glve_cedt.components.writer.model import PhraseBank
from glve_cedt.components.writer.statements import Claims, denied_by

WEIGHT_OF_BLEU_1 = 3
SMOOTHING = 0.005  # added to the expected matches, so that one order without any doesn't make the product 0
STARTS = 12  # the sampled reports from which the search for the normal report starts
LENGTH_STEP = 4  # expected lengths are rounded to this many words, so that studies share cached searches
Report = tuple[Sentence, ...]


class Edited(NamedTuple):
    text: str
    drafted: int  # how many of its sentences are the draft's


class Editor:
    """Without arguments it is the editor of a reader alone, which has only fixed sentences."""

    def __init__(self, site_sentences: Sequence[str] = (), bank: PhraseBank | None = None) -> None:
        self.site_sentences, self.bank = site_sentences, bank
        self.search = ConsensusSearch(bank) if bank else None

    def edit(
        self, draft: str, claims: Claims, places: Mapping[str, str] | None = None, expected_findings: float = 0.0
    ) -> Edited:
        """A grounded report is put in the order of the regions, and given its `places`.

        A conventional one is filled with normal sentences, to the length that suits the `expected_findings`.
        """
        kept, missing = self.check(draft, claims)
        report = [*kept, *claims.fixed_sentences(missing)]
        if claims.deniable is not None:
            placed = (_with_place(sentence, claims, places or {}) for sentence in in_order(report))
            return Edited(" ".join(placed), len(kept))
        if self.search:
            report = list(self.search.filled(tuple(report), claims, expected_findings))
        return Edited(" ".join(sentence.text for sentence in report), len(set(report) & set(kept)))

    def check(self, draft: str, claims: Claims) -> tuple[list[Sentence], set[str]]:
        """The draft's sentences that may stay, and the required findings that they leave out."""
        kept: list[Sentence] = []
        missing = set(claims.required)
        for sentence in sentences(draft):
            level = self._certainty(sentence, claims)
            if level is None or not claims.supports(sentence, level):
                continue
            stated, denied = claims.stated_by(sentence), denied_by(sentence)
            if claims.deniable is not None:
                is_needed = stated <= missing and not missing.isdisjoint(stated | denied) and fits_one_line(sentence)
            else:  # the search has normal sentences of its own
                is_needed = not (self.search and missing.isdisjoint(stated))
            is_a_repeat = repeats_itself([other for other in (*kept, sentence) if other.asserts or other.denies])
            if is_needed and not is_a_repeat:
                kept.append(sentence)
                missing -= stated | denied
        return kept, missing

    def _certainty(self, sentence: Sentence, claims: Claims) -> Certainty | None:
        """How surely the sentence states its findings. None for a sentence that the site's reports don't have."""
        if claims.deniable is not None:
            return self._site_wordings.get(sentence.text)
        return Certainty.CERTAIN if not self.bank or sentence.text in self.bank.finding_sentences else None

    @cached_property
    def _site_wordings(self) -> dict[str, Certainty]:
        wordings: dict[str, Certainty] = {}
        for text in self.site_sentences:
            levels = Certainty if sentences(text)[0].asserts else [Certainty.CERTAIN]
            wordings |= {qualified(text, level) or "": level for level in levels}
        return wordings


def _with_place(sentence: Sentence, claims: Claims, places: Mapping[str, str]) -> str:
    told = {places.get(finding) for finding in claims.stated_by(sentence)}
    if len(told) != 1 or None in told:
        return sentence.text
    where = str(told.pop())
    preposition = "in" if where.endswith("zone") else "on"
    return f"{sentence.text.removesuffix('.')} {preposition} the {where}."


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
        rouge = rouge_l(common, len(words), self.length)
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
