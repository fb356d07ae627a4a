"""The rows of a table of scores, which the page, the terminal and `stf.table` share."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stfmetrics.core.options import Label
from stfmetrics.report.labels import joined, number_text, place_text, with_unit
from stfmetrics.results.result import Result

if TYPE_CHECKING:
    from stfmetrics.report.estimates import Estimate


@dataclass(frozen=True)
class SummaryRow:
    """One score, at one place along its further axes."""

    key: str
    #: Such as "north, threshold 0.1". It is empty for a score with no further axis.
    place: str
    unit: str
    #: By model.
    values: Mapping[str, float]
    #: `(low, high)`, for the models that have an interval.
    intervals: Mapping[str, tuple[float, float]]
    #: The best of several models, with all that tie. It is empty if the score has no better direction.
    best: tuple[str, ...]
    #: The place as a label for each axis.
    labels: Mapping[str, Label] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return joined(with_unit(self.key, self.unit), self.place)

    @property
    def is_empty(self) -> bool:
        return all(map(math.isnan, self.values.values()))

    def value_text(self, model: str, decimals: int | None = None) -> str:
        return number_text(self.values[model], decimals)

    def interval_text(self, model: str, decimals: int | None = None) -> str:
        return " to ".join(number_text(end, decimals) for end in self.intervals.get(model, ()))


def summary_rows(results: Mapping[str, Result], *, units: str | None = None) -> list[SummaryRow]:
    """The overall scores of each model. Maps, spectra and histograms are left to the plots."""
    from stfmetrics.report.lineup import Lineup

    lineup = Lineup.compared(results, None, units, strict=False)
    estimates = (lineup.estimate(key, overall=True) for key in lineup.keys)
    return [row for estimate in estimates if estimate.is_tabular for row in rows_of(estimate)]


def rows_of(estimate: "Estimate", decimals: int | None = None) -> Iterator[SummaryRow]:
    from stfmetrics.report.estimates import places
    from stfmetrics.report.ranking import best

    models = estimate.models
    columns = [estimate.flat(name).T.tolist() for name in ("value", "low", "high")]
    marks = best(estimate, decimals).reshape(estimate.flat("value").shape).T.tolist()
    for place, unit, values, lows, highs, marked in zip(
        places(estimate.axes), estimate.units(), *columns, marks, strict=True
    ):
        yield SummaryRow(
            estimate.key,
            place_text(place, estimate.axes),
            unit,
            dict(zip(models, values, strict=True)),
            {model: (low, high) for model, low, high in zip(models, lows, highs, strict=True) if not math.isnan(low)},
            tuple(model for model, is_best in zip(models, marked, strict=True) if is_best),
            place,
        )


def without_empty(rows: Iterable[SummaryRow]) -> list[SummaryRow]:
    """Months with no data would bury the rest. A score that is undefined everywhere keeps one row, which says so."""
    by_key: dict[str, list[SummaryRow]] = {}
    for row in rows:
        by_key.setdefault(row.key, []).append(row)
    return [row for own in by_key.values() for row in [one for one in own if not one.is_empty] or own[:1]]
