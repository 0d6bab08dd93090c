"""What adapting has done for a finding."""

from dataclasses import dataclass

RECALIBRATED, REFITTED, LEARNED, NOT_ASSESSED = "recalibrated", "refitted", "learned", "not assessed"
NO_LABELS, NO_NEGATIVES = "no local labels", "too few negatives"


@dataclass(frozen=True)
class Adjustment:
    action: str
    positives: int  # patients
    more_for_a_bound: int  # positive patients
    reason: str = ""  # for not assessing it
    can_deny: bool = False
