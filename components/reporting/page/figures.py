"""The report page's plots and pictures, as data URIs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from glve_cedt.components.evaluation.audit.audit import Curves
from glve_cedt.components.inference.prediction import View
from glve_cedt.components.monitoring.two_samples import Tested
from glve_cedt.components.text.finding_names import noun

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


class Picture(NamedTuple):
    caption: str
    uri: str
    crop: Sequence[float] | None = None  # to be drawn on it


def curve_plot(lines: Mapping[str, Sequence[float]]) -> str:
    with matplotlib.rc_context(PLOT_STYLE):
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


def window_plot(days: Sequence[str], tests: Sequence[Tested | None]) -> str:
    """Windows are evenly spaced, since several may end on one day. One that wasn't tested leaves a gap."""
    with matplotlib.rc_context(PLOT_STYLE):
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


def finding_plot(curves: Curves, scores: Mapping[str, Any]) -> str:
    """A finding's ROC curve beside its reliability plot."""
    with matplotlib.rc_context(PLOT_STYLE):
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


def finding_map(frontal: View, finding: str, grid: np.ndarray) -> Picture:
    return Picture(f"The model's map of {noun(finding)}", _with_heat(frontal, grid))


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
