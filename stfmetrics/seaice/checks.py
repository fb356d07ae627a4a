"""Checks that catch percent, flag values and an inverted land mask."""

from collections.abc import Iterator
from typing import Any

import torch

from stfmetrics.core.cells import grid_mask
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import indicator
from stfmetrics.measure.statistic import Measured, Peak, Shape, Statistic, Sums, require_one_channel
from stfmetrics.metrics.errors import Totals
from stfmetrics.metrics.scale import extremes

# Under the 0.004 by which NSIDC's first flag exceeds 1.
_ROUNDING = 1e-3
_PERCENT_LIKE_MEAN = 1.5
PERCENT_WARNING = "The forecast concentration runs far beyond 0 to 1, and looks like percent. If so, divide it by 100."
_MARGINAL_ICE = (0.15, 0.95)


class IceUnderLand(Statistic, name="ice_under_land"):
    """Whether the truth has ice on scored cells, and partial ice on land."""

    land: Constant

    def measure(self, frames: Frames) -> Measured:
        low, high = _MARGINAL_ICE
        marginal = indicator(torch.lt, (frames.unmasked_target - (low + high) / 2).abs(), (high - low) / 2)
        above_zero = (_highest_target(frames).view(-1, 1, 1) - frames.limit("target", 0.0)).flatten()
        return {
            "cells": frames.cells,
            "scored_ice": Peak(above_zero),
            "land_ice": Peak(frames.grid_max(marginal * frames.constant(self.land))),
        }


def _highest_target(frames: Frames) -> torch.Tensor:
    return extremes(frames, "target")[0].values.clamp(min=0)


class ConcentrationRange(Statistic, name="concentration_range"):
    """The range of the scored truth, less what its dtype's rounding explains."""

    def measure(self, frames: Frames) -> Measured:
        return {
            "cells": frames.cells,
            "above": Peak(_highest_target(frames) - frames.limit("target", 1.0)),
            "below": Peak(
                frames.limit("target", 0.0, inclusive=True) + extremes(frames, "target")[1].values.clamp(min=0)
            ),
        }

    def check(self, shape: Shape) -> None:
        require_one_channel(shape, "sea-ice concentration")


class LandCheckMixin(BaseDailyMetric):
    """Refuses, at `compute()`, a `land_mask` that is True on the ocean."""

    def __init__(self, *statistics: Statistic, **options: Any) -> None:
        land = options.get("land_mask")
        self._land_checks = [] if land is None else [IceUnderLand(Constant(grid_mask(land, "land_mask")))]
        super().__init__(*statistics, *self._land_checks, **options)

    def review(self, sums: Sums) -> Iterator[str]:
        for found in map(sums.of, self._land_checks):
            if found.land_ice > 0 >= found.scored_ice:
                raise ValueError(
                    "`land_mask` looks inverted: no scored cell ever held ice, and cells under the mask did. "
                    "`land_mask` is True on land. Pass an array that is True on the ocean as `mask=`."
                )
        yield from super().review(sums)


class SicOnlyMetricMixin(LandCheckMixin):
    """For scores of one channel of sea-ice concentration, from 0 to 1. It refuses percent and flag values."""

    def __init__(self, *statistics: Statistic, **options: Any) -> None:
        super().__init__(*statistics, ConcentrationRange(), Totals(), **options)

    def review(self, sums: Sums) -> Iterator[str]:
        yield from super().review(sums)
        found = sums.of(ConcentrationRange())
        if found.above > _ROUNDING or found.below > _ROUNDING:
            extreme = 1 + found.above if found.above > _ROUNDING else -found.below
            raise ValueError(
                f"A scored target is {float(extreme):.4g}, but concentration runs from 0 to 1. If it is in percent, "
                "divide by 100. If it holds flag values, such as 1.016 or 2.54 on land, set them to NaN "
                "or pass `land_mask=`."
            )
        totals = sums.of(Totals())
        if totals.preds.sum() / totals.cells.sum() > _PERCENT_LIKE_MEAN:
            yield PERCENT_WARNING
