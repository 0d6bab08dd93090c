"""Which studies a report page shows, and which of their words it highlights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import NamedTuple

from glve_cedt.components.data.records import Study
from glve_cedt.components.data.truth import NO_FINDING, present_findings, relabelled
from glve_cedt.components.text.labeller.labels import mentions, stated
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.infra.storage.files import digest

OUTCOMES = ("matched", "missed", "invented")  # where mentions overlap, the later outcome is shown
# A study is shown in the first group that fits it.
GROUPS = {
    "missed": "Studies with a missed finding",
    "invented": "Studies with an invented finding",
    "matched": "Studies with all findings matched",
    "normal": "Studies with no finding, and none stated",
}


class Passage(NamedTuple):
    text: str
    finding: str  # empty for plain text
    outcome: str


@dataclass(frozen=True)
class Agreement:
    """For each finding that a study has or its generated report states: is it matched, missed or invented?"""

    outcomes: dict[str, str]
    lexicon: Lexicon | None

    @classmethod
    def of(cls, generated: str, truth: frozenset[str], lexicon: Lexicon | None) -> "Agreement":
        written = stated(generated, lexicon) - {NO_FINDING}
        groups = {"matched": written & truth, "missed": truth - written, "invented": written - truth}.items()
        return cls({finding: outcome for outcome, findings in groups for finding in sorted(findings)}, lexicon)

    @property
    def group(self) -> str:
        return next((group for group in GROUPS if group in self.outcomes.values()), "normal")

    def passages(self, text: str) -> list[Passage]:
        """Cut the generated report or its reference into plain text and the mentions of stated findings."""
        owners = [""] * len(text)  # the finding that each character is a mention of
        stating = [
            mention
            for mention in mentions(text, self.lexicon)
            if mention.state != "absent" and mention.finding in self.outcomes
        ]
        for mention in sorted(stating, key=lambda mention: OUTCOMES.index(self.outcomes[mention.finding])):
            owners[mention.start : mention.end] = [mention.finding] * (mention.end - mention.start)
        return [
            Passage("".join(character for character, _ in run), finding, self.outcomes.get(finding, ""))
            for finding, run in groupby(zip(text, owners, strict=True), key=lambda pair: pair[1])
        ]


def true_findings(study: Study, lexicon: Lexicon | None) -> frozenset[str]:
    """The study's findings, as the clinical scores count them."""
    return present_findings(relabelled(study, lexicon)) - {NO_FINDING}


def choose_gallery(
    predictions: Mapping[str, str], studies: Sequence[Study], count: int, lexicon: Lexicon | None = None
) -> list[Study]:
    """Take studies in turn from each of GROUPS, by the hashes of their ids, so that none is picked for its looks."""
    groups: dict[str, list[Study]] = {group: [] for group in GROUPS}
    for study in sorted((study for study in studies if study.id in predictions), key=lambda study: digest(study.id)):
        groups[Agreement.of(predictions[study.id], true_findings(study, lexicon), lexicon).group].append(study)
    return [study for turn in zip_longest(*groups.values()) for study in turn if study is not None][:count]
