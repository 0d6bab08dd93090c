"""Fitting a model to a site. What that did for a finding is defined here, so that reporting needs no PyTorch."""

from dataclasses import dataclass

RECALIBRATED, REFITTED, LEARNED, KEPT, NOT_ASSESSED = "recalibrated", "refitted", "learned", "kept", "not assessed"
NO_LABELS, NO_NEGATIVES = "no local labels", "too few negatives"
WORSE_HERE = "clearly worse here than where it was trained"


@dataclass(frozen=True)
class Adjustment:
    action: str
    positives: int  # patients
    more_for_a_bound: int  # positive patients
    reason: str = ""  # for keeping the parent's rule, or for not assessing it
    can_deny: bool = False
    verified: bool = True  # False if it keeps the parent's rule, or that rule's threshold for `absent`
