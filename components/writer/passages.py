"""The examples from which a writer learns the grounded style: the site's sentences, each with the prompt for it."""

import zlib
from collections.abc import Sequence

import numpy as np

from glve_cedt.components.data.records import Study
from glve_cedt.components.text.certainty import Certainty, qualified
from glve_cedt.components.text.finding_names import PARTS
from glve_cedt.components.text.sentences import Sentence, sentences
from glve_cedt.components.writer.drafting import Prompt
from glve_cedt.components.writer.editor.claims import denied_by
from glve_cedt.components.writer.editor.site_sentences import cleaned

Passage = tuple[Prompt, str]
CERTAINTY_SHARES = (0.45, 0.15, 0.15, 0.25)  # in the order of Certainty. Most of what a reader states is possible.
# Of the sentences for one claim, each is drawn in proportion to its length to this power. Drawn by frequency alone,
# the decoder's likeliest wording is the clipped one, "Possible opacities.", since full sentences vary more.
FULLER_WORDING = 3


def deniable_findings(site_sentences: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({name for text in site_sentences for name in denied_by(sentences(text)[0])} - PARTS))


class Passages:
    """Radiologists seldom hedge, so each statement is given a certainty at random."""

    def __init__(self, training: Sequence[Study], site_sentences: Sequence[str], findings: Sequence[str]) -> None:
        usable = {text: sentences(text)[0] for text in site_sentences}
        usable = {text: sentence for text, sentence in usable.items() if sentence.asserts <= set(findings)}
        self.by_study = {
            study.id: [usable[text] for text in cleaned(study.report) if text in usable] for study in training
        }
        by_claim: dict[object, list[Sentence]] = {}  # each sentence as often as the reports have it
        for sentence in (sentence for of_study in self.by_study.values() for sentence in of_study):
            if sentence.asserts or len(denied_by(sentence) - PARTS) == 1:
                by_claim.setdefault((sentence.asserts, frozenset(denied_by(sentence) - PARTS)), []).append(sentence)
        self.by_claim = list(by_claim.values())

    def of(self, study: Study, epoch: int) -> list[Passage]:
        """One of the study's own sentences, and one of any study's. Where there is none, the passage is empty.

        For the second, all statements and single denials are equally likely, so that rare ones are learned too.
        """
        random = np.random.default_rng([zlib.crc32(study.id.encode()), epoch])
        borrowed = self.by_claim[random.integers(len(self.by_claim))] if self.by_claim else []
        return [_passage(self.by_study[study.id] or borrowed, random), _passage(borrowed, random)]


def _passage(choices: list[Sentence], random: np.random.Generator) -> Passage:
    if not choices:
        return Prompt(), ""
    weights = np.array([len(sentence.words) for sentence in choices]) ** FULLER_WORDING
    sentence = choices[random.choice(len(choices), p=weights / weights.sum())]
    if sentence.denies:
        return Prompt(denied=frozenset(denied_by(sentence)), certainty=Certainty.CERTAIN), sentence.text
    level = Certainty(random.choice(len(Certainty), p=CERTAINTY_SHARES))
    return Prompt(sentence.asserts, certainty=level), qualified(sentence.text, level) or ""
