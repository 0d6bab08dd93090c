"""The report page's plots and pictures, as data URIs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from glve_cedt.components.reporting.page.records import GalleryView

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
PICTURE_SIDE = 256
HEAT_OPACITY = 0.5


class Pictures(NamedTuple):
    image: str
    heat_map: str | None
    crop: str | None


def curve_plot(lines: Mapping[str, Sequence[float]]) -> str:
    with matplotlib.rc_context(PLOT_STYLE):
        figure = Figure(figsize=(3.7, 2.4), layout="constrained")
        axes = figure.subplots()
        for index, (name, values) in enumerate(lines.items()):
            colour = LINE_COLOURS[index % len(LINE_COLOURS)]
            marker = "o" if len(values) <= 30 else ""
            axes.plot(range(1, len(values) + 1), values, label=name, color=colour, marker=marker, markersize=3)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y", color="#e6eaee")
        if any(lines):
            axes.legend(frameon=False)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return _data_uri("image/svg+xml", svg)


def pictures(view: GalleryView) -> Pictures:
    original = Image.fromarray(view.image).convert("RGB")
    size = (PICTURE_SIDE, PICTURE_SIDE)
    image = original.resize(size)
    heat_map = crop = None
    if view.heat_map is not None:
        heat = np.nan_to_num(np.asarray(view.heat_map, dtype=np.float32), posinf=0, neginf=0)
        scaled = (heat - heat.min()) / (np.ptp(heat) or 1)
        smooth = np.asarray(Image.fromarray(scaled).resize(size, Image.Resampling.BILINEAR))
        colours = Image.fromarray(matplotlib.colormaps["inferno"](smooth, bytes=True)).convert("RGB")
        heat_map = _jpeg(Image.blend(image, colours, HEAT_OPACITY))
    if view.crop is not None:
        left, top, right, bottom = np.clip(view.crop, 0, 1) * (original.size * 2)
        crop = _jpeg(original.resize(size, box=(left, top, right, bottom)))
    return Pictures(_jpeg(image), heat_map, crop)


def _jpeg(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return _data_uri("image/jpeg", content)


def _data_uri(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
