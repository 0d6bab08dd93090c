"""What the report page of a run or of an audit shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING

from glve_cedt.components.evaluation.audit.audit import Audit
from glve_cedt.components.evaluation.findings.reader_scores import DatasetScores
from glve_cedt.components.evaluation.findings.tally import Tally
from glve_cedt.components.evaluation.reports.summary import Summary
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.reader.description import ReaderDescription
from glve_cedt.components.reporting.page.gallery import Outcomes
from glve_cedt.components.reporting.published import BesideThePaper

if TYPE_CHECKING:
    from glve_cedt.components.writer.pretraining_scores import ExtractorScores

Validated = Mapping[str, Sequence[Sequence[str]]]  # by data set: each expectation, its bound, its value and its outcome
Curves = Mapping[str, Sequence[float]]  # train_loss, val_loss, val_bleu_4, ...: a value for each epoch, from the first


@dataclass(frozen=True)
class SeedResult:
    curves: Curves = field(default_factory=dict)
    validation: Mapping[str, float] = field(default_factory=dict)  # the served reports' scores
    val_loss: float | None = None  # of the best epoch, with each study's own images
    val_loss_shuffled: float | None = None  # the same with other studies' images
    level_weights: Sequence[Sequence[float]] | None = None  # [decoder layer][α, β, γ]; None for a last-level decoder


@dataclass(frozen=True)
class GalleryItem:
    id: str
    views: Sequence[View]
    reference: str  # with its impression
    generated: str
    outcomes: Outcomes


@dataclass(frozen=True)
class ReaderResult:
    version: str
    description: ReaderDescription
    scores: Mapping[str, DatasetScores]  # by data set


@dataclass(frozen=True)
class Origin:
    version: str
    run_id: str
    written: date = field(repr=False)  # a page whose repr is as before is not written again


@dataclass(frozen=True)
class RunPage:
    origin: Origin
    title: str
    variant: str
    preset: str
    synthetic: bool
    seeds: Mapping[int, SeedResult]
    style: str  # that the model serves. The summary, the tally and the gallery are of that style.
    summary: Summary
    tally: Tally
    conventional: Summary | None = None  # of a model that serves the other style
    gallery: Sequence[GalleryItem] = ()  # the best seed's; empty when images and text must not leave the machine
    pretraining: "ExtractorScores | None" = None
    pretraining_curves: Curves = field(default_factory=dict)
    reader: ReaderResult | None = None
    paper: BesideThePaper | None = None
    validated: Validated = field(default_factory=dict)


@dataclass(frozen=True)
class AuditPage:
    origin: Origin
    title: str
    synthetic: bool
    style: str
    audit: Audit
    left_out: Mapping[str, int]
    warned: Mapping[str, int]
    traced: bool  # the model records what it was trained on
    gallery: Sequence[GalleryItem] = ()
    validated: Validated = field(default_factory=dict)


@dataclass(frozen=True)
class Heading:
    origin: Origin
    title: str
    synthetic: bool
