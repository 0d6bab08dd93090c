"""Setting each finding's threshold on the validation studies."""

import math

import torch
from torch import Tensor

from glve_cedt.components.reader.trained import TrainedReader
from glve_cedt.components.reader.validation import ValidationLogits
from glve_cedt.infra.config.settings import FindingSettings
from glve_cedt.infra.steps.context import Artifact
from glve_cedt.models.reader import VIEW_SETS, across_views

MIN_STUDIES = 10  # with a set of views, unless they are half of all validation studies


def calibrate(fine_tuned: Artifact, settings: FindingSettings) -> TrainedReader:
    validation = ValidationLogits.load(fine_tuned.folder)
    chosen, default = (thresholds(validation, one).tolist() for one in (settings, FindingSettings()))
    return TrainedReader(fine_tuned, tuple(validation.prevalences), chosen, default)


def thresholds(validation: ValidationLogits, settings: FindingSettings) -> Tensor:
    """[view sets, findings]: the logit above which lie `rate` times as many validation studies as have the finding.

    With so few positives, matching the prevalence is far steadier than maximising F1. One view's logits spread more
    than the mean of two, so each set of views has its own thresholds. They are NaN where too few studies have it.
    """
    rows = []
    for views in map(torch.tensor, VIEW_SETS):
        have = (validation.present | ~views).all(dim=1)
        if have.sum() < min(MIN_STUDIES, len(have) / 2):
            rows.append(torch.full_like(validation.truth[0], math.nan))
            continue
        logits, truth = across_views(validation.logits[have], views[None]), validation.truth[have]
        shares = settings.rate * truth.mean(dim=0)
        seen = (_kappa(logits, truth) >= settings.min_kappa) & (shares > 0)
        rows.append(_exceeded_by(shares, logits).where(seen, math.inf))
    return torch.stack(rows)


def _exceeded_by(shares: Tensor, logits: Tensor) -> Tensor:
    return logits.quantile(1 - shares.clamp(max=1), dim=0).diagonal()


def _kappa(logits: Tensor, truth: Tensor) -> Tensor:
    """Cohen's κ at a rate of 1. AUROC would not do: a rare finding can have a good one, and almost no precision."""
    prevalence = truth.mean(dim=0)
    recall = ((logits > _exceeded_by(prevalence, logits)) * truth).mean(dim=0) / prevalence
    return (recall - prevalence) / (1 - prevalence)
