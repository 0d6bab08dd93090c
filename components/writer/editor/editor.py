"""The editor of both styles: it keeps the draft's sentences that the claims support, and adds what is missing."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from glve_cedt.components.text.certainty import Certainty, qualified
from glve_cedt.components.text.draft import fits_one_line, in_order
from glve_cedt.components.text.sentences import Sentence, repeats_itself, sentences
from glve_cedt.components.writer.editor.claims import Claims, denied_by
from glve_cedt.components.writer.editor.phrase_bank import PhraseBank
from glve_cedt.components.writer.editor.search import ConsensusSearch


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
            is_a_repeat = repeats_itself([one for one in (*kept, sentence) if one.asserts or one.denies])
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
