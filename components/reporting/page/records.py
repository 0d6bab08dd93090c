"""What a page shows beside its account."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING

from glve_cedt.components.evaluation.audit.audit import Audit
from glve_cedt.components.reporting.account import Account
from glve_cedt.components.reporting.page.gallery import GalleryItem

if TYPE_CHECKING:
    from glve_cedt.components.writer.pretraining_scores import ExtractorScores

Validated = Mapping[str, Sequence[Sequence[str]]]  # by data set: each expectation, its bound, its value and its outcome
Curves = Mapping[str, Sequence[float]]  # train_loss, val_loss, val_bleu_4, ...: a value for each epoch, from the first


@dataclass(frozen=True)
class Heading:
    title: str
    version: str
    run_id: str
    synthetic: bool
    warnings: Sequence[str] = ()
    # A page whose repr is as before is not written again.
    written: date = field(default_factory=lambda: datetime.now(UTC).date(), repr=False)


@dataclass(frozen=True)
class SeedResult:
    curves: Curves = field(default_factory=dict)
    validation: Mapping[str, float] = field(default_factory=dict)  # the served reports' scores
    val_loss: float | None = None  # of the best epoch, with each study's own images
    val_loss_shuffled: float | None = None  # the same with other studies' images
    level_weights: Sequence[Sequence[float]] | None = None  # [decoder layer][α, β, γ]; None for a last-level decoder


@dataclass(frozen=True)
class RunPage:
    heading: Heading
    account: Account
    seeds: Mapping[int, SeedResult]
    best_seed: int
    pretraining: "ExtractorScores | None" = None
    pretraining_curves: Curves = field(default_factory=dict)
    gallery: Sequence[GalleryItem] = ()  # the best seed's; empty when images and text must not leave the machine
    validated: Validated = field(default_factory=dict)


@dataclass(frozen=True)
class AuditPage:
    heading: Heading
    account: Account
    audit: Audit
    gallery: Sequence[GalleryItem] = ()
    validated: Validated = field(default_factory=dict)
