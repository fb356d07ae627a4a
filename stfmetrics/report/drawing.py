"""One panel, drawn on matplotlib axes. Pyplot is not used, so nothing here keeps state."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from stfmetrics.core.options import Labels
from stfmetrics.report.labels import label_text
from stfmetrics.report.panels import HeatPanel, LinePanel, MapPanel, Panel, Style
from stfmetrics.results.result import CURVE_AXES

GREY = "#888888"
#: The look of the figures that are made here. A user's own axes keep the user's.
LOOK: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#e8e8e8",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "text.usetex": False,
    "text.parse_math": True,
}
_MOST_MARKERS = 48
_MOST_TICKS = 8
# More would hide each other.
_MOST_BANDS = 6
_TICK_STEPS = (1, 2, 2.5, 5, 10)
_SPECTRAL_AXES = ("wavelength", "wavenumber")


def literal(text: str) -> str:
    # Matplotlib reads what lies between dollar signs as a formula.
    return text.replace("$", r"\$")


def line_look(style: Style) -> dict[str, Any]:
    return {"color": style.colour, "linestyle": (0, style.dashes) if style.dashes else "-"}


def draw(panel: Panel, axes: Axes) -> ScalarMappable | None:
    """Draw all but the title and the legend. It returns what a colour bar would explain, if anything."""
    if isinstance(panel, MapPanel):
        if titles := panel.canvas.titles:
            axes.set(xlabel=literal(titles[0]), ylabel=literal(titles[1]))
        else:
            axes.set(xticks=[], yticks=[])
        return panel.canvas.draw(axes, panel.values, panel.shading)
    if isinstance(panel, HeatPanel):
        return _draw_heat_map(axes, panel)
    assert isinstance(panel, LinePanel)
    (_draw_rows if panel.has_rows else _draw_curves)(axes, panel)
    if not any(np.isfinite(series.values[0]).any() for series in panel.series):
        axes.text(0.5, 0.5, "no finite value", transform=axes.transAxes, ha="center", color=GREY)
    return None


def name_ticks(axis: Any, labels: Labels | Sequence[str], room: int) -> None:
    """Labels at 0, 1, 2 and so on, or every few of them, so that they take no more than `room` characters or lines."""
    names = [f"{label:.4g}" if isinstance(label, float) else str(label) for label in labels]
    step = math.ceil((sum(len(name) + 2 for name in names) if axis.axis_name == "x" else len(names)) / room)
    axis.set_ticks(range(len(names))[::step], [literal(name) for name in names[::step]])


def _draw_heat_map(axes: Axes, panel: HeatPanel) -> ScalarMappable:
    shading = panel.shading
    look: dict[str, Any] = {"cmap": shading.colours, "norm": shading.norm, "interpolation": "nearest"}
    image = axes.imshow(shading.finite(panel.values), aspect="auto", origin="upper", **look)
    for axis, (title, labels), room in ((axes.xaxis, panel.columns, 44), (axes.yaxis, panel.rows, 14)):
        name_ticks(axis, labels, room)
        axis.set_label_text(literal(title))
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return image


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _draw_rows(axes: Axes, panel: LinePanel) -> None:
    rows, gap = np.arange(len(panel.labels)), min(0.2, 0.7 / len(panel.series))
    for position, series in enumerate(panel.series):
        value, low, high = _finite(series.values)
        heights = rows + gap * (position - (len(panel.series) - 1) / 2)
        axes.hlines(heights, low, high, color=series.style.colour, linewidth=1.2)
        axes.plot(value, heights, "o", color=series.style.colour, markersize=4.5, label=literal(series.name))
    if panel.guide is not None:
        axes.axvline(panel.guide, color=GREY, linewidth=0.8)
    lines = 2 if len(rows) <= 6 else 1
    names = [textwrap.fill(label_text(label), 24, max_lines=lines, placeholder="…") for label in panel.labels]
    name_ticks(axes.yaxis, names, 30)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=_TICK_STEPS))


def _draw_curves(axes: Axes, panel: LinePanel) -> None:
    named = any(isinstance(label, str) for label in panel.labels)
    x = np.arange(len(panel.labels)) if named else np.array(panel.labels, dtype=float)
    order = np.argsort(x)[: np.isfinite(x).sum()]
    if panel.axis == "wavenumber":
        order = order[x[order] > 0]
    # A few thresholds or quantiles are spaced evenly, since they often crowd at one end.
    evenly = named or (panel.axis not in ("lead", *CURVE_AXES) and len(x) <= _MOST_TICKS)
    x = np.arange(len(order)) if evenly else x[order]
    for series in panel.series:
        # A probability that was never forecast is no gap in the curve.
        own = (series.present & ~(np.isnan(series.values[0]) & (panel.axis == "probability")))[order]
        _draw_series(axes, panel, x[own], _finite(series.values[:, order[own]]), series.name, series.style)
    if panel.guide is not None:
        axes.axhline(panel.guide, color=GREY, linewidth=0.8)
    # The axis also spans the labels at which a score is undefined.
    axes.update_datalim(np.column_stack([x, x]), updatey=False)
    axes.set_xlabel(literal(panel.axis_title))
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=_TICK_STEPS))
    if evenly:
        name_ticks(axes.xaxis, tuple(panel.labels[position] for position in order), 48)
    elif len(x):
        _scale_axes(axes, panel, x)


def _draw_series(axes: Axes, panel: LinePanel, x: np.ndarray, values: np.ndarray, name: str, style: Style) -> None:
    (value, low, high), look = values, {"label": literal(name), **line_look(style)}
    if panel.axis == "rank" and len(x):
        axes.stairs(value, np.append(x, x[-1] + 1) - 0.5, baseline=None, linewidth=1.5, **look)
        axes.vlines(x, low, high, color=style.colour, alpha=0.4)
        return
    if panel.axis == "point":
        look["linestyle"] = "none"
    # A line alone would not show a value between two undefined ones.
    marked = len(x) * len(panel.series) <= _MOST_MARKERS or np.isnan(value).any() or panel.axis == "point"
    axes.plot(x, value, marker="o" if marked else "", markersize=3, **look)
    if len(panel.series) <= _MOST_BANDS and not np.isnan(low).all():
        axes.fill_between(x, low, high, color=style.colour, alpha=0.14, linewidth=0)


def _scale_axes(axes: Axes, panel: LinePanel, x: np.ndarray) -> None:
    # A guide means differences, which have no logarithm, diagonal or flat ideal.
    is_plain = panel.guide is None
    if panel.axis in _SPECTRAL_AXES:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_inverted(panel.axis == "wavelength")
        if is_plain and any((series.values[0, 1:] > 0).any() for series in panel.series):
            axes.set_yscale("log", nonpositive="mask")
            if (ends := axes.get_ylim())[1] < 100 * ends[0]:
                axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    elif panel.axis == "probability" and is_plain:
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, zorder=1)
        axes.set(xlabel="forecast probability", ylabel="observed frequency")
    elif panel.axis == "rank" and is_plain:
        axes.axhline(1 / len(x), color=GREY, linewidth=0.8)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    elif len(x) <= _MOST_TICKS and np.allclose(np.diff(x, 2), 0):
        axes.set_xticks(x)
    else:
        is_hourly = panel.axis == "lead" and bool((x % 6 == 0).all())
        steps = (1.2, 2.4, 4.8, 7.2) if is_hourly and x.max() >= 72 else None
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=bool((x % 1 == 0).all()), steps=steps))
