"""From how likely a finding is to whether a report states it."""

import math

import torch
from torch import Tensor

from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.infra.config.settings import FindingSettings
from glve_cedt.models.generator import VIEW_SETS
from glve_cedt.models.reader import across_views


def thresholds(record: ValidationLogits, settings: FindingSettings) -> Tensor:
    """[view sets, findings]: the logit above which lie `rate` times as many validation studies as have the finding.

    Validation has too few positives to find each best F1 in, and this is far steadier. One view's logits spread more
    than the mean of two, so each set of views has its own thresholds.
    """
    rows = []
    for views in map(torch.tensor, VIEW_SETS):
        have = (record.present | ~views).all(dim=1)
        if have.any():
            logits, truth = across_views(record.logits[have], views[None]), record.truth[have]
        else:
            logits, truth = across_views(record.logits, record.present), record.truth
        shares = settings.rate * truth.mean(dim=0)
        seen = (_kappa(logits, truth) >= settings.min_kappa) & (shares > 0)
        rows.append(_exceeded_by(shares, logits).where(seen, math.inf))
    return torch.stack(rows)


def _exceeded_by(shares: Tensor, logits: Tensor) -> Tensor:
    return logits.quantile(1 - shares.clamp(max=1), dim=0).diagonal()


def _kappa(logits: Tensor, truth: Tensor) -> Tensor:
    """Cohen's, at a rate of 1. A rare finding can have a good AUROC and still be wrong nearly whenever it is stated."""
    prevalence = truth.mean(dim=0)
    recall = ((logits > _exceeded_by(prevalence, logits)) * truth).mean(dim=0) / prevalence
    return (recall - prevalence) / (1 - prevalence)
