"""Every value as a row of scores.csv."""

import csv
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stfmetrics.report.estimates import Estimate
from stfmetrics.report.labels import OVERALL
from stfmetrics.report.lineup import Lineup

_NUMBERS = ("value", "low", "high")


def write_csv(lineup: Lineup, baseline: str, path: Path) -> None:
    """Maps stay out. `lead` is "overall" in the rows that are over all leads."""
    scores = {key: found for key in lineup.keys if not (found := lineup.estimate(key, overall=True)).cells}
    axes = list(dict.fromkeys(["lead", *(axis for estimate in scores.values() for axis in estimate.axes)]))
    paired = ["baseline", "difference", "difference_low", "difference_high"] * (len(lineup.models) > 1)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_text, ["model", "score", *axes, *_NUMBERS, "unit", *paired]))
        for overall, key in itertools.product((True, False), scores):
            estimate = lineup.estimate(key, overall=overall)
            if overall or "lead" in estimate.axes:
                difference = lineup.against(key, baseline, overall=overall) if paired else None
                writer.writerows(_rows(estimate, axes, baseline, difference))


def _rows(estimate: Estimate, axes: list[str], baseline: str, difference: Estimate | None) -> Iterator[tuple[Any, ...]]:
    own: Mapping[str, Any] = {"lead": (OVERALL,), **estimate.axes}
    by_axis = zip(*itertools.product(*([_text(label) for label in labels] for labels in own.values())), strict=True)
    labels, blank = dict(zip(own, by_axis, strict=False)), itertools.repeat(None)
    units = list(map(_text, estimate.units()))
    for model in estimate.models:
        columns: list[Any] = [itertools.repeat(_text(model)), itertools.repeat(_text(estimate.key))]
        columns += [*(labels.get(axis, blank) for axis in axes), *_numbers(estimate, model), units]
        if difference is not None:
            columns += (
                [blank] * 4 if model == baseline else [itertools.repeat(_text(baseline)), *_numbers(difference, model)]
            )
        yield from zip(*columns, strict=False)


def _numbers(estimate: Estimate, model: str) -> list[Any]:
    values = np.stack([estimate.flat(name)[estimate.models.index(model)] for name in _NUMBERS])
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _text(label: Any) -> Any:
    # A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
    if isinstance(label, str) and (label.lstrip().startswith(tuple("=+-@")) or label.startswith(("\t", "\r"))):
        return f"'{label}"
    return label
