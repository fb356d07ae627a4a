"""The figure of `stf.plot`."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from stfmetrics.report.drawing import LOOK, draw, line_look, literal
from stfmetrics.report.labels import joined
from stfmetrics.report.lineup import Keys, Lineup
from stfmetrics.report.panels import HeatPanel, LinePanel, MapPanel, Panel, PanelPlan, model_styles
from stfmetrics.report.thinning import fair_share

_MOST_PANELS = 36
# In inches.
_WIDTH, _HEIGHT = 3.7, 2.9


class NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Jupyter knows how to show a plain figure only once pyplot has been used."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def some_axes(given: Any, count: int, columns: int, size: tuple[float, float], fix: str) -> Iterator[list[Axes]]:
    """The user's axes, if they are as many, or else those of a new figure with panels of a size in inches."""
    if given is None:
        rows = math.ceil(count / columns)
        with matplotlib.rc_context(LOOK):
            layout = ConstrainedLayoutEngine(compress=True, w_pad=0.08, h_pad=0.06)
            figure = NotebookFigure((columns * size[0], rows * size[1]), layout=layout)
            yield [figure.add_subplot(rows, columns, 1 + position) for position in range(count)]
        return
    found = list(np.ravel(np.array(given, dtype=object)))
    if not all(isinstance(axes, Axes) for axes in found):
        raise ValueError("`ax` must be matplotlib axes, or a list of them, as `plt.subplots()` gives.")
    if len(found) < count:
        raise ValueError(f"This makes {count} plots, and `ax` has room for {len(found)}. Pass more axes, or {fix}.")
    yield found[:count]


def plot_scores(
    results: Any,
    keys: Keys,
    labels: Mapping[str, Any],
    *,
    ax: Any,
    along: str | None,
    baseline: str | None,
    units: str | None,
    lead_unit: str | None,
) -> Figure:
    lineup = Lineup.unchecked(results, keys, units) if baseline is None else Lineup.compared(results, keys, units)
    styles = model_styles(lineup.models)
    # Lines share a panel where they must, and where no colour is needed to tell models apart.
    lines = 99 if ax is not None and np.size(ax) == 1 else int(len(styles) == 1)
    plans = []
    for key in lineup.keys_with(labels, *filter(None, [along])):
        overall = along != "lead" if along else not lineup.picked(key, labels, overall=True).is_tabular
        estimate = lineup.picked(key, labels, overall=overall, baseline=baseline)
        if baseline is not None:
            estimate = replace(estimate, key=f"{key} minus that of {baseline}")
        plans.append(PanelPlan.of(estimate, styles, lineup.lead_title(lead_unit), along, lines))
    counts = [plan.count for plan in plans]
    if not any(counts):
        raise ValueError(
            "There are no scores to plot: every value is NaN, or `update` was not called before `result()`."
        )
    most = fair_share(counts, _MOST_PANELS) if ax is None else max(counts)
    panels = [panel for plan in plans for panel in plan.panels(most)]
    if len(panels) < sum(counts):
        message = f"Only {len(panels)} of {sum(counts)} plots are drawn. To choose them, {_how_to_pick(plans)}."
        warnings.warn(message, stacklevel=3)
    with some_axes(ax, len(panels), _columns(panels, plans), _size(panels), _how_to_pick(plans)) as every_axes:
        _draw_all(panels, every_axes)
    return every_axes[0].get_figure(root=True)  # type: ignore[return-value]


def _how_to_pick(plans: Sequence[PanelPlan]) -> str:
    picks = {axis: f"{axis}={labels[0]!r}" for plan in plans for axis, labels in plan.outer.items() if len(labels) > 1}
    if any(plan.panels_at_a_place > 1 for plan in plans):
        picks["model"] = f"model={plans[0].estimate.models[0]!r}"
    words = [f"the key {plans[0].estimate.key!r}"] * (len(plans) > 1) + list(picks.values())
    return f"pick fewer, as with {' and '.join(words)}"


def _columns(panels: Sequence[Panel], plans: Sequence[PanelPlan]) -> int:
    """Where each model has a panel, it also has a column."""
    side_by_side = {plan.panels_at_a_place for plan in plans}
    if len(side_by_side) == 1 and 1 < (models := side_by_side.pop()) <= 5:
        return models
    return min(len(panels), 2 if len(panels) == 4 else 3 if len(panels) < 10 else 4)


def _size(panels: Sequence[Panel]) -> tuple[float, float]:
    shapes = [panel.canvas.shape for panel in panels if isinstance(panel, MapPanel)]
    if len(shapes) == len(panels):
        width = 5.0 if max(shapes) < 0.7 else _WIDTH
        return width + 0.6 / len(panels), float(np.clip(0.9 + (width - 1) * max(shapes), 2, 5))
    return (_WIDTH + 0.8, _HEIGHT + 0.3) if len(panels) == 1 else (_WIDTH, _HEIGHT)


def _draw_all(panels: Sequence[Panel], every_axes: Sequence[Axes]) -> None:
    """Neighbours that would repeat a legend or a colour bar share one."""
    legends: list[Any] = [[]]
    sharing: list[Axes] = []
    for panel, following, axes in zip(panels, [*panels[1:], None], every_axes, strict=True):
        drawn = draw(panel, axes)
        if isinstance(panel, LinePanel):
            axes.set_title(literal(joined(panel.title, panel.place)), wrap=True)
            if panel.legend not in legends:
                legends.append(panel.legend)
                handles = [Line2D([], [], **line_look(style)) for _, style in panel.legend]
                axes.legend(handles, [literal(name) for name, _ in panel.legend])
        elif isinstance(panel, HeatPanel | MapPanel) and drawn is not None:
            axes.set_title(literal(joined(panel.model, panel.place) or panel.title), wrap=True)
            sharing.append(axes)
            if getattr(following, "shading", None) is not panel.shading:
                parents = sharing if len(sharing) > 1 else axes
                look = {"extend": panel.shading.extend, "label": literal(panel.title), "shrink": _height(panel, axes)}
                axes.figure.colorbar(drawn, ax=parents, **look)  # type: ignore[arg-type]
                sharing = []


def _height(panel: Panel, axes: Axes) -> float:
    """The share of its axes' height that a panel fills. A wide map fills little, unless the layout sees to it."""
    if not isinstance(panel, MapPanel) or isinstance(axes.figure, NotebookFigure):
        return 1
    box = axes.get_position(original=True).transformed(axes.figure.transSubfigure)
    return float(np.clip(0.9 * panel.canvas.shape * box.width / box.height, 0.3, 1))
