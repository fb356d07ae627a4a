"""Which plots a set of scores gets, and what each one holds. Nothing here draws."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stfmetrics.core.options import Labels
from stfmetrics.report.estimates import Estimate, Estimates, Place, places
from stfmetrics.report.labels import place_text, unit_of, with_unit
from stfmetrics.results.result import CURVE_AXES, Score

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then some of Paul Tol's.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933", "#777777")
DASHES = ((), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5))
INK = "#222222"
MOST_PANELS_BY_LEAD = 24
MOST_PANELS_BY_OTHER_AXIS = 12
MOST_ROWS_IN_A_PANEL = 14
_UNORDERED_AXES = ("group", "region", "channel")


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...] = ()


@dataclass(frozen=True)
class Panel:
    title: str
    #: Where along the score's other axes this panel lies.
    place: str
    axis: str
    axis_label: str
    labels: Labels
    #: Each is (3, label): the value and its bounds.
    curves: Sequence[tuple[Style, np.ndarray]]
    legend: Sequence[tuple[str, Style]]
    #: A value to mark with a line, such as no bias or no difference.
    guide: float | None

    @property
    def has_rows(self) -> bool:
        """True where the labels are names with no order, which get a row each in place of a curve."""
        return _is_unordered(self.axis, self.labels)


@dataclass(frozen=True)
class Planner:
    scores: Mapping[str, Score]
    models: Sequence[str]
    units: str | None = None
    lead_unit: str | None = None

    def axes(self) -> list[str]:
        """The axes worth a plot. A score with a curve axis is plotted along that one alone."""
        axes = dict.fromkeys(axis for score in self.scores.values() for axis in _plotted_axes(score))
        return sorted(axes, key=lambda axis: (axis != "lead", axis in CURVE_AXES))

    def along(self, axis: str, found: Estimates, *, paired: bool = False) -> tuple[list[Panel], bool]:
        """The panels along an axis, and whether some were left out."""
        most = MOST_PANELS_BY_LEAD if axis == "lead" else MOST_PANELS_BY_OTHER_AXIS
        keys = [key for key in found if axis in _plotted_axes(self.scores[key])]
        # Keys take turns, so that none crowds out another.
        turns = itertools.zip_longest(*(self._panels(key, axis, found[key], paired) for key in keys))
        ranked = ((position, panel) for turn in turns for position, panel in enumerate(turn) if panel)
        taken = list(itertools.islice(ranked, most + 1))
        return [panel for _, panel in sorted(taken[:most], key=lambda pair: pair[0])], len(taken) > most

    def lone_values(self, overall: Estimates) -> list[Panel]:
        """A panel for each score that is one number."""
        return [
            Panel(
                self._title(key),
                "",
                "",
                "",
                ("overall",),
                [(self._style(model), estimate.values.reshape(3, 1)) for model, estimate in overall[key].items()],
                (),
                None,
            )
            for key, score in self.scores.items()
            if all(len(labels) == 1 for labels in score.axes.values())
        ]

    def _title(self, key: str) -> str:
        return with_unit(key, unit_of(self.scores[key], self.units))

    def _style(self, model: str) -> Style:
        turn, position = divmod(self.models.index(model), len(COLOURS))
        return Style(COLOURS[position], DASHES[turn % len(DASHES)])

    def _panels(self, key: str, axis: str, by_model: Mapping[str, Estimate], paired: bool) -> Iterator[Panel]:
        score, others = self.scores[key], dict(next(iter(by_model.values())).axes)
        labels = others.pop(axis)
        within = self._axis_within_panel(axis, labels, others)
        lines = list(places({within: others.pop(within)})) if within else [{}]
        most_lines = len(COLOURS) if len(self.models) == 1 else len(DASHES)
        most_labels = MOST_ROWS_IN_A_PANEL if _is_unordered(axis, labels) else len(labels)
        unit = {"lead": self.lead_unit, "window": "cells"}.get(axis)
        guide = 0.0 if paired else score.perfect if score.higher_is_better is None else None
        for place, some_lines, some in itertools.product(
            places(others), _even_slices(len(lines), most_lines), _even_slices(len(labels), most_labels)
        ):
            if within == "field":
                curves, legend = self._spectra(by_model, place)
            else:
                curves, legend = self._curves(by_model, place, lines[some_lines])
            yield Panel(
                self._title(key),
                place_text(place, others),
                axis,
                with_unit(axis, unit),
                labels[some],
                [(style, values[:, some]) for style, values in curves],
                legend,
                guide,
            )

    def _axis_within_panel(self, axis: str, labels: Labels, others: Mapping[str, Labels]) -> str | None:
        """The axis whose labels become lines of one panel. Channels never do, since their units differ."""
        if axis == "wavelength" and "field" in others:
            return "field"
        if axis in CURVE_AXES or _is_unordered(axis, labels) or len(self.models) > len(COLOURS):
            return None
        return next((name for name in reversed(list(others)) if name != "channel" and len(others[name]) > 1), None)

    def _curves(
        self, by_model: Mapping[str, Estimate], place: Place, lines: Sequence[Place]
    ) -> tuple[list[tuple[Style, np.ndarray]], list[tuple[str, Style]]]:
        """Colour tells models apart, and dashes the lines of each. A lone model's lines get the colours."""
        curves, legend = [], {}
        for model, estimate in by_model.items():
            for position, line in enumerate(lines):
                style = Style(COLOURS[position]) if len(self.models) == 1 else self._style(model)
                if line and len(self.models) > 1:
                    style = style._replace(dashes=DASHES[position])
                curves.append((style, estimate.at(place | line)))
                if line:
                    legend[place_text(line, estimate.axes)] = (
                        style if len(self.models) == 1 else style._replace(colour=INK)
                    )
        models = [(model, self._style(model)) for model in by_model] if len(self.models) > 1 else []
        return curves, [*models, *legend.items()]

    def _spectra(
        self, by_model: Mapping[str, Estimate], place: Place
    ) -> tuple[list[tuple[Style, np.ndarray]], list[tuple[str, Style]]]:
        curves, legend = self._curves(by_model, place | {"field": "preds"}, [{}])
        truth = Style(INK, DASHES[1])
        curves.append((truth, next(iter(by_model.values())).at(place | {"field": "target"})))
        return curves, [*(legend or [(self.models[0], curves[0][0])]), ("truth", truth)]


def _plotted_axes(score: Score) -> list[str]:
    if not all(score.axes.values()):
        return []
    varied = [axis for axis, labels in score.axes.items() if len(labels) > 1]
    return [axis for axis in varied if axis in CURVE_AXES] or varied


def _is_unordered(axis: str, labels: Labels) -> bool:
    return axis in _UNORDERED_AXES or (axis != "lead" and any(isinstance(label, str) for label in labels))


def _even_slices(count: int, most: int) -> list[slice]:
    step = math.ceil(count / math.ceil(count / most))
    return [slice(start, start + step) for start in range(0, count, step)]
