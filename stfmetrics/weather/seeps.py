"""The stable equitable error in probability space, for daily precipitation."""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import numbers_on
from stfmetrics.measure.events import Event
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import indicator
from stfmetrics.measure.statistic import Field, Measured, Statistic, Sums

_WETTEST, _DRIEST = 0.1, 0.85
# So that a bound stored in float32 is inside.
_ROUNDING = 1e-7


class CategoryErrors(Statistic, name="category_errors"):
    """The sum of SEEPS' cost of putting a cell in the wrong one of dry, light and heavy."""

    dry_fraction: float | Field
    heavy_threshold: float | Field
    dry_threshold: float

    @property
    def fields(self) -> Sequence[Field]:
        return [one for one in (self.dry_fraction, self.heavy_threshold) if isinstance(one, Field)]

    def measure(self, frames: Frames) -> Measured:
        frames = frames.where_known(self.heavy_threshold).within(self._usable(frames))
        dry = self._dry(frames).nan_to_num(_DRIEST).clamp(_WETTEST, _DRIEST)
        # Each entry of SEEPS' table is the sum of the costs of the boundaries that were crossed.
        forecast, observed = frames.events(self.dry_threshold)
        cost = _crossings(frames, forecast - observed, dry, 1 - dry)
        forecast = forecast * frames.event(frames.preds, "preds", Event(self.heavy_threshold, inclusive=True))
        observed = observed * frames.event(frames.target, "target", Event(self.heavy_threshold, inclusive=True))
        cost = cost + 3 * _crossings(frames, forecast - observed, 2 + dry, 1 - dry)
        return {"cost": cost / 2, "cells": frames.cells}

    def _dry(self, frames: Frames) -> Tensor:
        given = self.dry_fraction
        if isinstance(given, Field):
            return frames.field(given)
        return numbers_on(given, frames.device, frames.dtype).view(1, 1, 1)

    def _usable(self, frames: Frames) -> Tensor:
        dry = self._dry(frames)
        return indicator(torch.ge, dry, _WETTEST - _ROUNDING) * indicator(torch.le, dry, _DRIEST + _ROUNDING)


def _crossings(frames: Frames, surplus: Tensor, too_high: Tensor, too_low: Tensor) -> Tensor:
    """The total of 1 / `too_high` where a map is 1, and of 1 / `too_low` where it is -1."""
    return frames.total_everywhere(surplus.relu() / too_high) - frames.total_everywhere(surplus.clamp(max=0) / too_low)


class SEEPS(BaseDailyMetric):
    """Stable equitable error in probability space: the mean cost of confusing dry, light and heavy days.
    From 0 up; 0 is perfect.

    A forecast with no skill scores 1. Each map is (H, W) or has every axis of the target, and is given here or, if it
    changes with the date, to `update`. A number does for a map that is the same everywhere.

    Args:
        dry_fraction: The climate's share of dry days. Cells where it lies outside 0.1 to 0.85 are left out.
        heavy_threshold: Heavy is at least this. A map is denormalised as the target is.
        dry_threshold: Dry is at most this. The default is for mm, so pass 0.00025 for data in metres.

    Source: WeatherBench-X.
    """

    perfect = 0.0
    higher_is_better = False

    def __init__(
        self, *, dry_fraction: Any = None, heavy_threshold: Any = None, dry_threshold: float = 0.25, **options: Any
    ) -> None:
        dry = _number_or_map("dry_fraction", dry_fraction, scaled=False)
        heavy = _number_or_map("heavy_threshold", heavy_threshold)
        dry_threshold = check.number(dry_threshold, "dry_threshold")
        if (shares := _values(dry)) is not None and ((shares < 0) | (shares > 1)).any():
            raise ValueError("`dry_fraction` must lie from 0 to 1. If it is in percent, divide it by 100.")
        levels = _values(heavy) if options.get("denormalize") is None else None
        if levels is not None and not (levels > dry_threshold).any():
            raise ValueError(
                f"`heavy_threshold` is nowhere above `dry_threshold={dry_threshold:g}`. Give both in the data's unit: "
                "for metres, `dry_threshold=0.00025`."
            )
        super().__init__(CategoryErrors(dry, heavy, dry_threshold), **options)

    def score(self, sums: Sums) -> Tensor:
        return sums.cost / sums.cells


def _number_or_map(name: str, given: Any, scaled: bool = True) -> float | Field:
    return check.number(given, name) if isinstance(given, numbers.Real) else Field.of(name, given, scaled=scaled)


def _values(given: float | Field) -> Tensor | None:
    if isinstance(given, Field):
        return None if given.fixed is None else given.fixed.values
    return torch.tensor(given, dtype=torch.float64, device="cpu")
