"""Accounts as pages, each one HTML file that needs no script, server or network: plots and pictures are data URIs."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from glve_cedt.components.evaluation.audit import Audit, Curves
from glve_cedt.components.evaluation.titles import number
from glve_cedt.components.inference.account import StudyAccount
from glve_cedt.components.inference.prediction import Prediction, View
from glve_cedt.components.monitoring.drift import FEATURES, MEANS, SHARES, Subject
from glve_cedt.components.monitoring.review import Review
from glve_cedt.components.monitoring.two_samples import Tested
from glve_cedt.components.reader.assessment import STATED
from glve_cedt.components.reporting.account import Account, Bar, Block, Folded, Note, Plots, Section, Table
from glve_cedt.components.reporting.audit_account import BeforeAndAfter
from glve_cedt.components.reporting.page_content import (
    AuditPage,
    Heading,
    LearningCurves,
    RunPage,
    Validated,
    by_group,
    passages,
)
from glve_cedt.components.reporting.review_account import disagreements_section, drifted_windows
from glve_cedt.components.text.finding_names import by_urgency, noun
from glve_cedt.components.text.labeller.lexicon import Lexicon
from glve_cedt.components.text.wording import capitalised, percentage

if TYPE_CHECKING:
    from glve_cedt.components.writer.pretraining_scores import ExtractorScores

LINE_COLOURS = ("#2563a8", "#d97a1e", "#2e8b6b", "#a0509c", "#6b7280", "#b8a019", "#c2463f", "#3aa6c4")
PLOT_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "glve",  # element ids are otherwise random
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab3bd",
    "xtick.color": "#5b6673",
    "ytick.color": "#5b6673",
    "axes.labelcolor": "#5b6673",
}
CURVE_MARGINS = {"left": 0.17, "right": 0.97, "bottom": 0.19, "top": 0.93}  # an automatic layout would draw twice
PAIR_MARGINS = {"left": 0.15, "right": 0.95, "bottom": 0.21, "top": 0.97, "wspace": 0.6}
PICTURE_SIZE = (256, 256)
HEAT_OPACITY = 0.5
CURVE_TITLES = {
    "train_loss": "training loss",
    "val_loss": "validation loss",
    "val_bleu_4": "BLEU-4 of the drafts, on validation",
    "val_auroc": "validation AUROC",
}
MOST_DRIFT_PLOTS = 12
ALWAYS_PLOTTED = tuple(map(Subject, (FEATURES, *MEANS, *SHARES)))  # in this order
OF_THE_DRAFTS = Note(
    "The curves follow the decoder's drafts for the validation studies. The table below and the model card score the "
    "finished reports, so their BLEU-4 differs from the curve's. A model that uses the image has a higher validation "
    "loss when the images are shuffled."
)
OF_THE_CURVES = Note(
    "A dashed ROC curve is the blind baseline's, and the dot marks where the model states the finding. Reliable "
    "probabilities lie on the diagonal; a larger dot holds more studies."
)
OF_THE_BANDS = Note(
    "Each point is a window that was tested. The grey band is what the test allows, given the baseline. A point "
    "outside it is red, and is drift."
)
COMMAND = re.compile("`(glve [a-z -]+)`")


class Picture(NamedTuple):
    caption: str
    uri: str
    crop: Sequence[float] | None = None  # to be drawn on it


@matplotlib.rc_context(PLOT_STYLE)
def curve_plot(lines: Mapping[str, Sequence[float]]) -> str:
    figure = Figure(figsize=(3.7, 2.4))
    axes = figure.subplots(gridspec_kw=CURVE_MARGINS)
    for index, (name, values) in enumerate(lines.items()):
        colour = LINE_COLOURS[index % len(LINE_COLOURS)]
        marker = "o" if len(values) <= 30 else ""
        axes.plot(range(1, len(values) + 1), values, label=name, color=colour, marker=marker, markersize=3)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="#e6eaee")
    if any(lines):
        axes.legend(frameon=False)
    return _svg(figure)


@matplotlib.rc_context(PLOT_STYLE)
def window_plot(days: Sequence[str], tests: Sequence[Tested | None]) -> str:
    """Windows are evenly spaced, since several may end on one day. One that wasn't tested leaves a gap."""
    figure = Figure(figsize=(3.7, 2.4))
    axes = figure.subplots(gridspec_kw=CURVE_MARGINS | {"right": 0.89})
    values, low, high = np.array([(test.value, test.low, test.high) if test else [np.nan] * 3 for test in tests]).T
    axes.stairs(high, np.arange(len(days) + 1) - 0.5, baseline=low, fill=True, color="#e1e6eb")
    axes.plot(values, color=LINE_COLOURS[0], marker="o" if len(days) <= 60 else "", markersize=3)
    outside = np.flatnonzero([bool(test and test.is_outside) for test in tests])
    axes.plot(outside, values[outside], "o", color=LINE_COLOURS[6], markersize=5)
    axes.use_sticky_edges = False
    if any(test and test.is_share for test in tests):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    ticks = sorted({0, len(days) // 2, len(days) - 1})
    axes.set_xticks(ticks, [days[tick] for tick in ticks])
    return _svg(figure)


@matplotlib.rc_context(PLOT_STYLE)
def finding_plot(curves: Curves, scores: Mapping[str, Any]) -> str:
    """A finding's ROC curve beside its reliability plot."""
    figure = Figure(figsize=(4.2, 2.15))
    roc, reliability = figure.subplots(1, 2, gridspec_kw=PAIR_MARGINS)
    titles = {roc: ("1 − specificity", "found"), reliability: ("probability", "share of positives")}
    for axes, (x_label, y_label) in titles.items():
        axes.plot([0, 1], [0, 1], color="#d5dbe1", linewidth=1)
        axes.set(xlabel=x_label, ylabel=y_label, xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    if curves.blind_roc:
        roc.plot(*zip(*curves.blind_roc, strict=True), "--", color=LINE_COLOURS[1], linewidth=1.2)
    roc.plot(*zip(*curves.roc, strict=True), color=LINE_COLOURS[0])
    if scores["sensitivity"] or scores["specificity"] < 1:  # the finding was stated at least once
        roc.plot(1 - scores["specificity"], scores["sensitivity"], "o", color="#1c2530", markersize=4)
    if curves.reliability:
        sizes = 8 + 70 * np.sqrt(np.divide(curves.in_bins, sum(curves.in_bins)))
        reliability.scatter(*zip(*curves.reliability, strict=True), s=sizes, color=LINE_COLOURS[0], zorder=3)
    return _svg(figure)


def pictures(view: View) -> list[Picture]:
    """The image, and what GLVE has of a heat map and a crop."""
    original, name = Image.fromarray(view.image).convert("RGB"), view.view.capitalize()
    shown = [Picture(f"{name} view", _jpeg(original.resize(PICTURE_SIZE)), view.crop)]
    if view.heat_map is not None:
        shown.append(Picture("GLVE's heat map, of no one finding", _with_heat(view, view.heat_map), view.crop))
    if view.crop is not None:
        left, top, right, bottom = np.clip(view.crop, 0, 1) * (*original.size, *original.size)
        cropped = original.resize(PICTURE_SIZE, box=(left, top, right, bottom))
        shown.append(Picture("GLVE's crop, which marks no finding", _jpeg(cropped)))
    return shown


def _with_heat(view: View, grid: np.ndarray) -> str:
    heat = np.nan_to_num(np.asarray(grid, dtype=np.float32), posinf=0, neginf=0)
    scaled = (heat - heat.min()) / (np.ptp(heat) or 1)
    smooth = np.asarray(Image.fromarray(scaled).resize(PICTURE_SIZE, Image.Resampling.BILINEAR))
    colours = Image.fromarray(matplotlib.colormaps["inferno"](smooth, bytes=True)).convert("RGB")
    return _jpeg(Image.blend(Image.fromarray(view.image).convert("RGB").resize(PICTURE_SIZE), colours, HEAT_OPACITY))


def _svg(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return _data_uri("image/svg+xml", svg)


def _jpeg(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return _data_uri("image/jpeg", content)


def _data_uri(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"


def training_section(page: RunPage) -> Section:
    seeds = dict(sorted(page.seeds.items()))
    losses = [
        [
            f"Seed {seed}{' (best)' if len(seeds) > 1 and seed == page.best_seed else ''}",
            *(number("loss", loss) or "n/a" for loss in (result.val_loss, result.val_loss_shuffled)),
            number("bleu_4", result.validation.get("bleu_4")) or "n/a",
        ]
        for seed, result in seeds.items()
    ]
    weights = [
        [f"Seed {seed}, decoder layer {layer}", *(f"{weight:.3f}" for weight in row)]
        for seed, result in seeds.items()
        for layer, row in enumerate(result.level_weights or (), start=1)
    ]
    blocks: list[Block] = [
        _curve_plots("The writer's", {f"seed {seed}": result.curves for seed, result in seeds.items()}),
        OF_THE_DRAFTS,
        Table(["", "Loss, right images", "Loss, shuffled", "BLEU-4, validation"], losses),
    ]
    if weights:
        count = len(weights[0]) - 1
        levels = list("αβγ"[:count]) if count <= 3 else [f"level {level + 1}" for level in range(count)]
        blocks.append(Table(["Weights of the encoder levels, from the first", *levels], weights))
    else:
        blocks.append(Note("This variant's decoder attends to the last encoder level only, so it learns no α, β or γ."))
    return Section("training", "Training", blocks)


def pretraining_section(scores: "ExtractorScores", curves: LearningCurves) -> Section:
    areas = [
        [name.replace("_", " "), str(scores.positives[name]), number("auroc", area) or "n/a", _bar(area, chance=0.5)]
        for name, area in scores.auroc.items()
    ]
    mean = number("auroc", scores.metrics().get("auroc_mean")) or "n/a"
    blocks: list[Block] = [
        f"On held-out images, the pretrained GLVE's mean AUROC is {mean}.",
        Folded("Each label, with chance marked", [Table(["Label", "Positives", "AUROC", ""], areas)]),
    ]
    if scores.boxes:
        crops = {"GLVE's crop": scores.crop_coverage, "Centre crop, same size": scores.centre_coverage}
        rows = [[name, percentage(share or 0), _bar(share)] for name, share in crops.items()]
        covered = "A box counts as covered when at least half of its area is inside the crop."
        blocks.append(Table(["Does the crop cover the disease?", "Boxes covered", ""], rows))
        blocks.append(Note(f"Of {scores.boxes} boxes on images that GLVE was not trained on. {covered}"))
    else:
        blocks.append(Note("Whether the crop covers the disease is unknown: that takes a crop, and images with boxes."))
    return Section("pretraining", "Pretraining", [*blocks, _curve_plots("GLVE's", {"": curves})])


def validation_sections(validated: Validated) -> list[Section]:
    blocks: list[Block] = [Note("Great Expectations checked each data set's manifest before it was used.")]
    for dataset, rows in validated.items():
        passed = sum(outcome == "passed" for *_, outcome in rows)
        table = Table(["Expectation", "Bound", "Observed", "Outcome"], rows)
        blocks.append(Folded(f"{dataset}: {passed} of {len(rows)} expectations are met", [table], passed < len(rows)))
    return [Section("validation", "The data's validation", blocks)] if validated else []


def curves_sections(audits: Mapping[str, Audit]) -> list[Section]:
    """`audits` are by whose they are, such as "the model's"."""
    assessed = {name for audit in audits.values() for name in audit.curves if audit.findings[name]["assessed"]}
    plots = {
        f"{capitalised(noun(finding))}: {whose} ROC curve and reliability": finding_plot(
            audit.curves[finding], audit.findings[finding]
        )
        for finding in by_urgency(assessed)
        for whose, audit in audits.items()
        if finding in audit.curves
    }
    return [Section("curves", "ROC and reliability", [OF_THE_CURVES, Plots(plots)])] if plots else []


def windows_sections(review: Review) -> list[Section]:
    """What has left its band comes first. A single finding or scanner is plotted only then."""
    windows = [window for window in review.windows if window.tested]
    days = [window.end for window in windows]

    def plots(subjects: list[Subject]) -> Plots:
        tests = {subject: [window.tested.get(subject) for window in windows] for subject in subjects}
        return Plots({_drift_title(subject): window_plot(days, tests[subject]) for subject in subjects})

    outside = (subject for window in reversed(windows) for subject, test in window.tested.items() if test.is_outside)
    moved = sorted(dict.fromkeys(outside), key=lambda subject: bool(subject.finding))
    tested = {subject for window in windows for subject in window.tested}
    steady = [subject for subject in ALWAYS_PLOTTED if subject in tested and subject not in moved]
    blocks: list[Block] = [OF_THE_BANDS, plots(moved[:MOST_DRIFT_PLOTS])]
    blocks.append(Folded("What has stayed in its band", [plots(steady)], is_open=not moved))
    return [Section("windows", "What moved", [*blocks, *drifted_windows(review)])] if windows else []


def _drift_title(subject: Subject) -> str:
    if subject.scanner:
        return f"The shift of the {subject.name} on {subject.scanner}, in standard deviations"
    if subject.name == FEATURES:
        return "The shift of the model's image features, in standard deviations"
    return subject.called


def _bar(share: float | None, **ticks: float) -> Bar | str:
    return "" if share is None else Bar(0, share, ticks)


def _curve_plots(whose: str, runs: Mapping[str, LearningCurves]) -> Plots:
    """A plot for each kind of curve, with a line for each run."""
    plots = {}
    for name in dict.fromkeys(name for curves in runs.values() for name, values in curves.items() if len(values)):
        lines = {run: curves[name] for run, curves in runs.items() if name in curves}
        plots[f"{whose} {CURVE_TITLES.get(name, name.replace('_', ' '))}"] = curve_plot(lines)
    return Plots(plots)


def render_page(page: RunPage | AuditPage, lexicon: Lexicon | None = None) -> str:
    """`lexicon` is the one that the run was scored with: it decides what the gallery highlights."""
    shown = list(page.account.sections)
    if isinstance(page, AuditPage):
        shown += curves_sections({"the model's": page.audit})
    else:
        shown.append(training_section(page))
        if page.pretraining:
            shown.append(pretraining_section(page.pretraining, page.pretraining_curves))
    shown += validation_sections(page.validated)
    gallery = {"examples": by_group(page.gallery), "passages": partial(passages, lexicon=lexicon)}
    return _render("page.html", heading=page.heading, account=page.account, sections=shown, **gallery)


def render_adaptation(heading: Heading, account: Account, result: BeforeAndAfter) -> str:
    curves = curves_sections({"the parent's": result.before, "the adapted model's": result.after})
    return _render("page.html", heading=heading, account=account, sections=[*account.sections, *curves], examples=None)


def render_review(heading: Heading, account: Account, review: Review, with_patient_data: bool) -> str:
    studies = [disagreements_section(review, with_patient_data)] if review.disagreements else []
    shown = [*windows_sections(review), *studies, *account.sections]
    return _render("page.html", heading=heading, account=account, sections=shown, examples=None)


def render_prediction(prediction: Prediction, synthetic: bool) -> str:
    """Each view with GLVE's heat map and crop, and the map of each stated finding that has one."""
    figures = [picture for view in prediction.views for picture in pictures(view)]
    for finding, grid in prediction.maps.items():
        if prediction.states.get(finding) in STATED:
            figures.append(Picture(f"The model's map of {noun(finding)}", _with_heat(prediction.views[0], grid)))
    account = StudyAccount.of(prediction.to_json() | {"synthetic": synthetic})
    return _render("prediction.html", account=account, figures=figures)


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": _percent, "inset": _inset}
    environment.globals |= {"kind": lambda block: type(block).__name__, "around_commands": COMMAND.split}
    environment.globals |= {"pictures": pictures, "noun": noun}
    return environment.get_template(template).render(values).lstrip()


def _percent(share: float) -> str:
    return f"{100 * min(max(share, 0), 1):.2f}%"


def _inset(crop: Sequence[float]) -> str:
    left, top, right, bottom = crop
    return " ".join(map(_percent, (top, 1 - right, 1 - bottom, left)))
