"""What a model finds, invents and denies, over all its findings. Pages and summaries open with these counts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glve_cedt.components.evaluation.bootstrap import Interval
from glve_cedt.components.evaluation.findings.estimates import Estimate
from glve_cedt.components.evaluation.findings.scores import FindingScorer


@dataclass(frozen=True)
class Share:
    part: int
    whole: int
    interval: Interval | None  # None for a share of nothing

    @classmethod
    def of(cls, estimate: Estimate | None) -> "Share":
        if not estimate:
            return cls(0, 0, None)
        return cls(round(estimate.value * estimate.size), round(estimate.size), estimate.interval)

    @property
    def value(self) -> float:
        return self.part / max(self.whole, 1)


class FindingCounts(NamedTuple):
    true: int
    found: int
    denied: int
    invented: int
    assessed: bool


def counted_masks(scorer: FindingScorer) -> dict[str, np.ndarray]:
    """A mask [study, finding] for each count of FindingCounts, in its order."""
    return {"true": scorer.table.truth == 1} | {name: scorer.outcomes[name] for name in ("found", "denied", "invented")}


@dataclass(frozen=True)
class Tally:
    """It counts pairs of a study and a finding whose truth is known. Only the last two shares are of studies."""

    found: Share  # of the true findings, those that are stated as present or possible
    denied: Share  # of the true findings, those that are called absent
    invented_present: Share  # of the findings that are called present, those that are not true
    invented_possible: Share
    false_alarms: Share  # of the studies without a known finding, those for which one is stated
    unread: Share
    by_finding: dict[str, FindingCounts]  # those that are true or stated in some study
    known: list[str]  # the findings whose truth is known for some study
    unchecked: dict[str, int]  # by finding, how often it is stated where its truth is unknown
    alarms: dict[str, int]  # by finding, how often it is stated in the studies without a known finding

    @classmethod
    def of(cls, scorer: FindingScorer) -> "Tally":
        table = scorer.table

        def counted(mask: np.ndarray) -> dict[str, int]:
            return {name: count for name, count in zip(table.findings, mask.sum(axis=0).tolist(), strict=True) if count}

        counts = np.array([mask.sum(axis=0) for mask in counted_masks(scorer).values()]).T.tolist()
        assessed = scorer.assessed.any(axis=0).tolist()
        return cls(
            **{name: Share.of(estimate) for name, estimate in share_estimates(scorer).items()},
            by_finding={
                name: FindingCounts(*row, is_assessed)  # type: ignore[call-arg]
                for name, row, is_assessed in zip(table.findings, counts, assessed, strict=True)
                if any(row)
            },
            known=list(table.scored),
            unchecked=counted(scorer.outcomes["unchecked"]),
            alarms=counted(scorer.stated[~(table.truth == 1).any(axis=1)]),
        )


def share_estimates(scorer: FindingScorer) -> dict[str, Estimate | None]:
    """The shares of a Tally."""
    true, false = scorer.table.truth == 1, scorer.table.truth == 0

    def share(part: np.ndarray, whole: np.ndarray) -> Estimate | None:
        return scorer.estimator.share(*(mask.reshape(len(mask), -1).sum(axis=1) for mask in (part & whole, whole)))

    return {
        "found": share(scorer.stated, true),
        "denied": share(scorer.denied, true),
        "invented_present": share(false, scorer.present & (true | false)),
        "invented_possible": share(false, scorer.possible & (true | false)),
        "false_alarms": share(scorer.stated.any(axis=1), ~true.any(axis=1)),
        "unread": share(~scorer.assessed.any(axis=1), scorer.all_rows),
    }
