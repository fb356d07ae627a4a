"""The summary table, and the tidy CSV."""

import csv
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stfmetrics.report.estimates import Estimates, common_scores, estimates, places, side_by_side
from stfmetrics.report.labels import number_text, place_text, unit_of, with_unit
from stfmetrics.results.result import Result, Score

MOST_ROWS_FOR_A_KEY = 24


@dataclass(frozen=True)
class SummaryRow:
    """One overall score, at one place along its further axes."""

    key: str
    #: Such as "north, threshold 0.1". It is empty for a score with no further axis.
    place: str
    unit: str
    #: By model.
    values: Mapping[str, float]
    #: `(low, high)`, for the models that have an interval.
    intervals: Mapping[str, tuple[float, float]]
    #: The best of several models. It is empty if all tie, or if the score has no better direction.
    best: tuple[str, ...]

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (with_unit(self.key, self.unit), self.place)))

    def value_text(self, model: str) -> str:
        return number_text(self.values[model])

    def interval_text(self, model: str) -> str:
        return " to ".join(map(number_text, self.intervals.get(model, ())))


def summary_rows(results: Mapping[str, Result], *, units: str | None = None) -> list[SummaryRow]:
    """The overall scores of each model, up to 24 rows for a key. Spectra and histograms are left to the plots."""
    results = side_by_side(results)
    return rows_of(estimates(results, overall=True), common_scores(results), units)


def rows_of(overall: Estimates, scores: Mapping[str, Score], units: str | None) -> list[SummaryRow]:
    rows = []
    for key, by_model in overall.items():
        axes = next(iter(by_model.values())).axes
        if scores[key].is_curve:
            continue
        for place in itertools.islice(places(axes), MOST_ROWS_FOR_A_KEY):
            found = {model: estimate.at(place).tolist() for model, estimate in by_model.items()}
            values = {model: value for model, (value, _, _) in found.items()}
            intervals = {model: (low, high) for model, (_, low, high) in found.items() if not math.isnan(low)}
            unit, best = unit_of(scores[key], units), _best(scores[key], values)
            rows.append(SummaryRow(key, place_text(place, axes), unit, values, intervals, best))
    return rows


def _best(score: Score, values: Mapping[str, float]) -> tuple[str, ...]:
    if score.higher_is_better is not None:
        losses = {model: -value if score.higher_is_better else value for model, value in values.items()}
    elif score.perfect is not None:
        losses = {model: abs(value - score.perfect) for model, value in values.items()}
    else:
        return ()
    least = min((loss for loss in losses.values() if not math.isnan(loss)), default=math.nan)
    best = tuple(model for model, loss in losses.items() if loss == least)
    return () if len(best) == len(values) else best


def write_csv(results: Mapping[str, Result], path: Path, units: str | None) -> None:
    """One row for each value. `lead` is "overall" in the rows that are over all leads."""
    scores = common_scores(results)
    axes = dict.fromkeys(["lead", *(axis for score in scores.values() for axis in score.axes)])
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["model", "score", *axes, "value", "low", "high", "unit"])
        for model, key, place, numbers in _tidy(results):
            row = [model, key, *(place.get(axis) for axis in axes), *numbers, unit_of(scores[key], units)]
            writer.writerow(map(_cell, row))


def _tidy(results: Mapping[str, Result]) -> Iterator[tuple[str, str, dict[str, Any], list[float]]]:
    for overall in (True, False):
        for key, by_model in estimates(results, overall=overall).items():
            for model, estimate in by_model.items():
                if overall or "lead" in estimate.axes:
                    numbers = estimate.values.reshape(3, -1).T.tolist()
                    for place, triple in zip(places(estimate.axes), numbers, strict=True):
                        yield model, key, {"lead": "overall", **place}, triple


def _cell(value: Any) -> Any:
    # A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
