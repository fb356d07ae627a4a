"""Panels drawn with matplotlib. Margins are fixed and pyplot is not used, which keeps it quick and free of state."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stfmetrics._extras import require_extra
from stfmetrics.core import options
from stfmetrics.report.estimates import estimates
from stfmetrics.report.labels import label_text
from stfmetrics.report.panels import Panel, Planner, Style
from stfmetrics.results.result import CURVE_AXES, Result

with require_extra("cli"):
    import matplotlib
    from matplotlib import ticker
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# In inches.
WIDTH, HEIGHT, TITLE_HEIGHT = 3.7, 2.5, 0.5
_GREY = "#888888"
_MOST_MARKERS = 48
_MOST_TICKS = 8
_TICK_STEPS = (1, 2, 2.5, 5, 10)
_LOOK: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#e8e8e8",
    "lines.linewidth": 1.5,
    "lines.markersize": 3,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    # A set height spares the pass that measures every label to place the title.
    "axes.titley": 1.0,
    "svg.fonttype": "none",
    "svg.hashsalt": "stfmetrics",
    "text.usetex": False,
    "text.parse_math": True,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
}


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Jupyter knows how to show a plain figure only once pyplot has been used."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot_result(result: Result, keys: str | Sequence[str] | None, units: str | None, lead_unit: str | None) -> Figure:
    if keys is not None:
        chosen, _ = options.one_or_many(keys, "keys", lambda key, name: options.choice(key, name, result.scores))
        result = replace(result, scores={key: result.scores[key] for key in chosen})
    planner = Planner(result.scores, ["forecast"], units, lead_unit)
    by_lead, overall = (estimates({"forecast": result}, overall=overall) for overall in (False, True))
    panels: list[Panel] = []
    cut = False
    for axis in planner.axes():
        some, more = planner.along(axis, by_lead if axis == "lead" else overall)
        panels, cut = panels + some, cut or more
    panels += planner.lone_values(overall)
    if not panels:
        raise ValueError("The result holds no scores to plot. Call `update` before `result()`.")
    if cut:
        warnings.warn("Not every panel is drawn. Pass fewer `keys`, or plot from `to_xarray()`.", stacklevel=3)
    columns = min(len(panels), 3 if len(panels) < 10 else 4)
    rows = math.ceil(len(panels) / columns)
    with matplotlib.rc_context(_LOOK):
        figure = _NotebookFigure((columns * WIDTH, rows * (HEIGHT + TITLE_HEIGHT)))
        for position, panel in enumerate(panels):
            row, column = divmod(position, columns)
            axes = _draw(figure, panel, column * WIDTH, (rows - 1 - row) * (HEIGHT + TITLE_HEIGHT))
            axes.set_title(_literal(f"{panel.title}\n{panel.place}".strip()), fontsize=10)
            if panel.legend:
                handles = [Line2D([], [], **_line(style)) for _, style in panel.legend]
                axes.legend(handles, [_literal(name) for name, _ in panel.legend], edgecolor="none", fontsize=8)
    return figure


def panel_svg(panel: Panel) -> bytes:
    """A panel without its title and legend, which the page sets as text."""
    image = io.BytesIO()
    with matplotlib.rc_context(_LOOK), warnings.catch_warnings():
        # The text stays text, so the browser's fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((WIDTH, HEIGHT))
        _draw(figure, panel, 0, 0)
        figure.savefig(image, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return image.getvalue()


def _literal(text: str) -> str:
    # Matplotlib reads what lies between dollar signs as a formula.
    return text.replace("$", r"\$")


def _line(style: Style) -> dict[str, Any]:
    return {"color": style.colour, "linestyle": (0, style.dashes) if style.dashes else "-"}


def _draw(figure: Figure, panel: Panel, x: float, y: float) -> Axes:
    """Draw a panel whose lower left corner lies at (x, y) inches."""
    left, bottom, right, top = 1.35 if panel.has_rows else 0.65, 0.45, 0.2, 0.18
    width, height = figure.get_size_inches()
    axes = figure.add_axes(
        ((x + left) / width, (y + bottom) / height, (WIDTH - left - right) / width, (HEIGHT - bottom - top) / height)
    )
    axes.set_axisbelow(True)
    curves = [(style, np.where(np.isfinite(values), values, np.nan)) for style, values in panel.curves]
    if panel.has_rows:
        _draw_rows(axes, replace(panel, curves=curves))
    else:
        _draw_curves(axes, replace(panel, curves=curves))
    if all(np.isnan(values[0]).all() for _, values in curves):
        axes.text(0.5, 0.5, "no finite value", transform=axes.transAxes, ha="center", color=_GREY)
    return axes


def _draw_rows(axes: Axes, panel: Panel) -> None:
    rows, gap = np.arange(len(panel.labels)), min(0.2, 0.7 / len(panel.curves))
    for position, (style, (value, low, high)) in enumerate(panel.curves):
        heights = rows + gap * (position - (len(panel.curves) - 1) / 2)
        axes.hlines(heights, low, high, color=style.colour, linewidth=1.2)
        axes.plot(value, heights, "o", color=style.colour, markersize=4.5)
    if panel.guide is not None:
        axes.axvline(panel.guide, color=_GREY, linewidth=0.8)
    lines = 2 if len(rows) <= 6 else 1
    names = [textwrap.fill(label_text(label), 17, max_lines=lines, placeholder="…") for label in panel.labels]
    axes.set_yticks(rows, [_literal(name) for name in names])
    axes.hlines(rows[1:] - 0.5, 0, 1, transform=axes.get_yaxis_transform(), color=_LOOK["grid.color"], linewidth=0.8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=_TICK_STEPS))
    axes.grid(axis="x")


def _draw_curves(axes: Axes, panel: Panel) -> None:
    named = any(isinstance(label, str) for label in panel.labels)
    x = np.arange(len(panel.labels)) if named else np.array(panel.labels, dtype=float)
    order = np.argsort(x)[: np.isfinite(x).sum()]
    # A few thresholds or quantiles are spaced evenly, since they often crowd at one end.
    evenly = named or (panel.axis not in ("lead", *CURVE_AXES) and len(x) <= _MOST_TICKS)
    x = np.arange(len(order)) if evenly else x[order]
    for style, values in panel.curves:
        value, low, high = values[:, order]
        if panel.axis == "rank":
            edges = np.append(x, x[-1] + 1) - 0.5
            axes.stairs(value, edges, baseline=None, linewidth=1.5, **_line(style))
            axes.vlines(x, low, high, color=style.colour, alpha=0.4)
            continue
        # A line alone would not show a value between two undefined ones.
        marked = len(x) * len(panel.curves) <= _MOST_MARKERS or np.isnan(value).any()
        axes.plot(x, value, marker="o" if marked else "", **_line(style))
        if not np.isnan(low).all():
            axes.fill_between(x, low, high, color=style.colour, alpha=0.15, linewidth=0)
    if panel.guide is not None:
        axes.axhline(panel.guide, color=_GREY, linewidth=0.8)
    # The axis also spans the labels at which a score is undefined.
    axes.update_datalim(np.column_stack([x, x]), updatey=False)
    axes.set_xlabel(_literal(panel.axis_label))
    # Set positions spare the passes that measure every tick label.
    axes.xaxis.set_label_coords(0.5, -0.13)
    axes.yaxis.set_label_coords(-0.17, 0.5)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=_TICK_STEPS))
    axes.grid(axis="y")
    if evenly:
        names = [f"{label:.4g}" if isinstance(label, float) else str(label) for label in panel.labels]
        step = math.ceil(sum(len(name) + 2 for name in names) / 48)
        axes.set_xticks(x[::step], [_literal(names[position]) for position in order[::step]])
    else:
        _scale_axes(axes, panel, x)


def _scale_axes(axes: Axes, panel: Panel, x: np.ndarray) -> None:
    if panel.axis == "wavelength":
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.invert_xaxis()
        if any((values[0, 1:] > 0).any() for _, values in panel.curves):
            axes.set_yscale("log", nonpositive="mask")
            axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    elif panel.axis == "probability":
        axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8, zorder=1)
        axes.set(xlabel="forecast probability", ylabel="observed frequency")
    elif panel.axis == "rank":
        axes.axhline(1 / len(x), color=_GREY, linewidth=0.8)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    elif len(x) <= _MOST_TICKS and np.allclose(np.diff(x, 2), 0):
        axes.set_xticks(x)
    else:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=bool((x % 1 == 0).all())))
