"""Which plots a score gets, and what each one holds. Nothing here draws."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stfmetrics.core.options import Labels
from stfmetrics.report.cartography import Canvas, canvas_of
from stfmetrics.report.estimates import Estimate, Place, places
from stfmetrics.report.labels import joined, place_text, with_unit
from stfmetrics.report.shading import Shading
from stfmetrics.report.thinning import thinned

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then some of Paul Tol's.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933", "#777777")
DASHES = ((), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5))
INK = "#222222"
#: The share of a map, in percent, that may lie beyond each end of its colour scale.
OUTLIERS = 0.5
_LEAST_ROWS_OF_A_HEAT_MAP = 7
_UNORDERED_AXES = ("group", "region", "channel")


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...] = ()


class Series(NamedTuple):
    name: str
    style: Style
    #: (3, label): the value and its bounds.
    values: np.ndarray
    #: The labels that the model has.
    present: np.ndarray


@dataclass(frozen=True, eq=False)
class Panel:
    #: The key and the unit.
    title: str
    #: Where along the score's other axes this panel lies.
    place: str


@dataclass(frozen=True, eq=False)
class LinePanel(Panel):
    axis: str
    axis_title: str
    labels: Labels
    series: Sequence[Series]
    legend: Sequence[tuple[str, Style]]
    #: A value to mark with a line, such as no bias or no difference.
    guide: float | None

    @property
    def has_rows(self) -> bool:
        """True where the labels are names with no order, which get a row each in place of a curve."""
        is_named = any(isinstance(label, str) for label in self.labels)
        return self.axis != "lead" and (is_named or self.axis in _UNORDERED_AXES)


@dataclass(frozen=True, eq=False)
class HeatPanel(Panel):
    model: str
    #: (row, column), with the title and the labels of each.
    values: np.ndarray
    rows: tuple[str, Labels]
    columns: tuple[str, Labels]
    shading: Shading


@dataclass(frozen=True, eq=False)
class MapPanel(Panel):
    model: str
    values: np.ndarray
    canvas: Canvas
    shading: Shading


def model_styles(models: Sequence[str], baseline: str | None = None) -> dict[str, Style]:
    """Each model has one colour in all plots. A baseline is grey."""
    others = [model for model in models if model != baseline]
    styles = {
        model: Style(COLOURS[position % len(COLOURS)], DASHES[position // len(COLOURS) % len(DASHES)])
        for position, model in enumerate(others)
    }
    return {model: styles.get(model, Style(COLOURS[-1], DASHES[1])) for model in models}


@dataclass(frozen=True)
class PanelPlan:
    """How one score is cut into panels."""

    estimate: Estimate
    styles: Mapping[str, Style]
    lead_title: str
    #: The axis along x, or "" for a map or a lone value.
    axis: str
    #: The axes that stay inside a panel: as lines, or as the rows of a heat map.
    inner: tuple[str, ...] = ()
    is_heat_map: bool = False

    @classmethod
    def of(
        cls, estimate: Estimate, styles: Mapping[str, Style], lead_title: str, along: str | None = None, lines: int = 0
    ) -> "PanelPlan":
        """`lines` is the number of further axes that may be drawn as lines of one panel, where they fit."""
        varied = [axis for axis, labels in estimate.axes.items() if len(labels) > 1]
        if estimate.cells:
            return cls(estimate, styles, lead_title, "")
        axis = along if along in estimate.axes else estimate.curve_axis or next(iter(varied), "")
        others = [other for other in varied if other != axis]
        if axis == "lead" and len(estimate.axes.get("group", ())) >= _LEAST_ROWS_OF_A_HEAT_MAP:
            return cls(estimate, styles, lead_title, axis, ("group",), is_heat_map=True)
        if "field" in others:
            return cls(estimate, styles, lead_title, axis, ("field",))
        inner: tuple[str, ...] = ()
        most = len(COLOURS) if len(styles) == 1 else len(DASHES)
        # Channels share a panel only if they must, and never with different units.
        mixes_channels = lines > 1 and len(set(estimate.units())) == 1
        for other in [other for other in reversed(others) if other != "channel" or mixes_channels][:lines]:
            if math.prod(len(estimate.axes[one]) for one in (other, *inner)) <= most:
                inner = (other, *inner)
        return cls(estimate, styles, lead_title, axis, inner)

    @property
    def outer(self) -> dict[str, Labels]:
        """The axes whose labels each get their own panels."""
        return {axis: labels for axis, labels in self.estimate.axes.items() if axis not in (self.axis, *self.inner)}

    @property
    def panels_at_a_place(self) -> int:
        return len(self.estimate.models) if self.estimate.cells or self.is_heat_map else 1

    @cached_property
    def filled(self) -> list[Place]:
        """The places along the outer axes at which some model has a value."""
        values = self.estimate.data["value"]
        is_filled = values.notnull().any([dim for dim in values.dims if dim not in self.outer]).values.flat
        return list(itertools.compress(places(self.outer), is_filled))

    @property
    def count(self) -> int:
        return len(self.filled) * self.panels_at_a_place

    def _choice(self, most: int) -> list[Place]:
        if len(self.filled) <= most:
            return self.filled
        used = {axis: tuple(dict.fromkeys(place[axis] for place in self.filled)) for axis in self.outer}
        return [place for place in places(thinned(used, most)) if place in self.filled] or self.filled[:1]

    def panels(self, most: int) -> Iterator[Panel]:
        """If there would be more than `most`, an even choice of them."""
        estimate = self.estimate
        canvas = canvas_of(estimate.data, estimate.cells) if estimate.cells else None
        for place in self._choice(most // self.panels_at_a_place):
            here = estimate.pick(place)
            heading = with_unit(estimate.key, here.unit), place_text(place, estimate.axes)
            if canvas is not None or self.is_heat_map:
                yield from self._shaded(here, heading, canvas)
            else:
                yield self._lines(here, heading)

    def _title(self, axis: str) -> str:
        return {"lead": self.lead_title, "window": "window (cells)", "cost_loss": "cost-loss ratio"}.get(axis, axis)

    def _shaded(self, here: Estimate, heading: tuple[str, str], canvas: Canvas | None) -> Iterator[Panel]:
        """A panel for each model, all on one colour scale."""
        kept = here.cells or (*self.inner, self.axis)
        values = here.data["value"].squeeze(list(self.outer)).transpose("model", *kept).values
        shading = Shading.of(values, here.centre, OUTLIERS if canvas else 0)
        for model, own in zip(here.models, values, strict=True):
            name = model * (len(self.styles) > 1)
            if canvas is not None:
                yield MapPanel(*heading, name, own, canvas, shading)
            else:
                rows, columns = ((self._title(axis), here.axes[axis]) for axis in kept)
                yield HeatPanel(*heading, name, own, rows, columns, shading)

    def _lines(self, here: Estimate, heading: tuple[str, str]) -> LinePanel:
        # Points with no coordinates are drawn in their order.
        axis = here.cells[0] if here.cells else self.axis
        labels = tuple(here.data[axis].values.tolist()) if axis else ("",)
        lines = list(places({inner: here.axes[inner] for inner in self.inner}))
        order = ["model", *self.outer, *self.inner, *filter(None, [axis])]
        value, low, high, present = (
            here.data[name].variable.transpose(*order).values.reshape(len(here.models), len(lines), len(labels))
            for name in ("value", "low", "high", "present")
        )
        series, legend = [], {model: self.styles[model] for model in here.models if len(self.styles) > 1}
        for row, model in enumerate(here.models):
            for column, line in enumerate(lines):
                name, style, key = self._line(model, line, column)
                if name != "truth" or row == 0:
                    numbers = np.stack([part[row, column] for part in (value, low, high)])
                    series.append(Series(name, style, numbers, present[row, column]))
                    legend |= key
        return LinePanel(*heading, axis, self._title(axis), labels, series, list(legend.items()), here.centre)

    def _line(self, model: str, line: Place, position: int) -> tuple[str, Style, dict[str, Style]]:
        """A line's name and style, and what it adds to the legend.

        Colour tells models apart, and dashes the lines of each. A lone model's lines get the colours.
        """
        style, text = self.styles[model], place_text(line, self.estimate.axes)
        if line == {"field": "target"}:
            return "truth", Style(INK, DASHES[2]), {"truth": Style(INK, DASHES[2])}
        if not line or "field" in line:
            return model, style, {model: style} if line else {}
        if len(self.styles) == 1:
            return text, Style(COLOURS[position]), {text: Style(COLOURS[position])}
        return joined(model, text), style._replace(dashes=DASHES[position]), {text: Style(INK, DASHES[position])}
