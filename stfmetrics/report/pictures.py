"""Panels as images for the page, which sets their titles, legends and colour scales as text.

Margins are fixed, since measuring every label would take longer than drawing.
"""

import base64
import io
import warnings
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from stfmetrics.report.drawing import LOOK, draw
from stfmetrics.report.panels import HeatPanel, LinePanel, MapPanel, Panel

# In inches.
_WIDTH, _HEIGHT = 3.1, 2.1
_MAP_PIXELS = 400
_PAGE_LOOK: dict[Any, Any] = LOOK | {
    # A set height spares the pass that measures every label to place the title.
    "axes.titley": 1.0,
    "svg.fonttype": "none",
    "svg.hashsalt": "stfmetrics",
    "svg.image_inline": True,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
}


def picture_of(panel: Panel) -> str:
    """A URL that holds the image."""
    image = io.BytesIO()
    with matplotlib.rc_context(_PAGE_LOOK), warnings.catch_warnings():
        # The text stays text, so the browser's fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        kind = _save_map(panel, image) if isinstance(panel, MapPanel) else _save_plot(panel, image)
    return f"data:image/{kind};base64,{base64.b64encode(image.getvalue()).decode()}"


def _save_plot(panel: Panel, image: io.BytesIO) -> str:
    has_names = isinstance(panel, LinePanel) and panel.has_rows
    if isinstance(panel, HeatPanel):
        has_names = any(len(str(label)) > 4 for label in panel.rows[1])
    left, bottom, right, top = 1.0 if has_names else 0.58, 0.42, 0.14, 0.15
    figure = Figure((_WIDTH, _HEIGHT))
    axes = figure.add_axes((left / _WIDTH, bottom / _HEIGHT, 1 - (left + right) / _WIDTH, 1 - (bottom + top) / _HEIGHT))
    draw(panel, axes)
    axes.xaxis.set_label_coords(0.5, -0.16)
    axes.yaxis.set_label_coords((0.16 - left) / (_WIDTH - left - right), 0.5)
    figure.savefig(image, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "svg+xml"


def _save_map(panel: MapPanel, image: io.BytesIO) -> str:
    shape = min(max(panel.canvas.shape, 0.1), 2)
    figure = Figure((3, 3 * shape))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    panel.canvas.draw(axes, panel.values, panel.shading)
    pixels = _MAP_PIXELS / shape**0.5
    figure.savefig(image, format="png", dpi=pixels / 3, metadata={"Software": None})
    return "png"
