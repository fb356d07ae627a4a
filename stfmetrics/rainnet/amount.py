"""RainNet's scores of how much it rains: at the peak, and summed over time."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Statistic, Sums
from stfmetrics.metrics.distribution import CellCount, Histogram
from stfmetrics.metrics.scale import Extremes
from stfmetrics.rainnet.rain import RainMetric, RainStatistic, rain

# The leading bits of a float32 are a logarithmic scale that is exact on every device. Keeping 9 of the 23 bits
# of its fraction gives bins under 0.2% wide, here from 2^-9 to 2^11 mm/h.
_DROPPED_BITS = 14
_FIRST_KEY, _LAST_KEY = ((127 + exponent) << 23 - _DROPPED_BITS for exponent in (-9, 11))
# Most cells are dry. Neighbours take different bins, or each addition would wait for the last.
_DRY_BINS = 32
_RANGE = Extremes(fractions=False)
# In mm/h: the lowest bin, and a rate that any rain in mm/h passes and none in mm/s does.
_LEAST_RATE, _LIGHT_RAIN = 2**-9, 0.1


@cache
def _rain_edges() -> Constant:
    keys = torch.arange(_FIRST_KEY, _LAST_KEY + 1, dtype=torch.int32, device="cpu")
    return Constant((keys << _DROPPED_BITS).view(torch.float32))


class RainHistogram(Histogram, RainStatistic, name="rain_histogram"):
    # Ten thousand bins for each cell would fit no grid.
    by_cell = False

    def counts(self, frames: Frames, values: Tensor) -> Tensor:
        # A negative rate has a negative key, and so joins the dry cells.
        keys = (values.float().view(torch.int32) >> _DROPPED_BITS) - (_FIRST_KEY - _DRY_BINS)
        dry_bin = torch.arange(frames.width, dtype=torch.int32, device=frames.device) % _DRY_BINS
        last = _LAST_KEY - _FIRST_KEY + _DRY_BINS
        counts = frames.binned(keys.clamp_min(dry_bin).clamp_max(last).long(), last + 1)
        return torch.cat([counts[..., :_DRY_BINS].sum(-1, keepdim=True), counts[..., _DRY_BINS:]], -1)


class MPPE(RainMetric):
    """Mesoscale peak precipitation error: abs(Q(p) - Q(t)), for the 0.999 quantile Q. From 0 up; 0 is perfect.

    The quantile runs over all scored cells, dry ones included. It is good to 0.2% from 0.002 to 2048 mm/h,
    and lower rates count as 0.

    Source: after Chen et al. 2020.
    """

    unit = "mm/h"
    refuses: ClassVar[Mapping[str, str]] = {}

    def statistics(self) -> list[Statistic]:
        return [RainHistogram(_rain_edges()), CellCount(), _RANGE]

    def _peak(self, sums: Sums, field: str) -> Tensor:
        return RainHistogram(_rain_edges()).quantiles(sums, field, (self.quantile,), below=0.0)[..., 0]

    def score(self, sums: Sums) -> Tensor:
        error = (self._peak(sums, "preds") - self.amo(sums)).abs()
        return error.where(error.isfinite(), torch.nan)

    def amo(self, sums: Sums) -> Tensor:
        return self._peak(sums, "target")

    def review(self, sums: Sums) -> Iterator[str]:
        if self._peak(sums, "target").isinf().any():
            raise ValueError("The targets' peak is over 2048 mm/h. Pass rain rates in mm/h, with NaN for fill values.")
        wettest = float(sums.of(_RANGE).target_high)
        problem = f"The targets never exceed {wettest:.2g}, and MPPE counts rates under 0.002 mm/h as 0."
        if 0 < wettest < _LEAST_RATE:
            raise ValueError(f"{problem} Pass rain rates in mm/h: m/s times 3.6e6, or kg m-2 s-1 times 3600.")
        if 0 < wettest < _LIGHT_RAIN:
            yield f"{problem} Check that they are in mm/h, and not in m/h or kg m-2 s-1."
        if self._peak(sums, "preds").isinf().any():
            yield "The forecasts' peak is over 2048 mm/h, so MPPE is NaN."


class CumulativeErrors(RainStatistic, name="cumulative_errors"):
    """At each lead n, the squares of the error and of the truth summed over leads 1..n, divided by n."""

    reads_history = True

    def measure(self, frames: Frames) -> Measured:
        preds, target = rain(frames)
        error, truth = frames.running_total(preds - target), frames.running_total(target)
        leads = frames.running_total(torch.ones_like(target[:, :1, 0]))
        return {
            "error": frames.total(error * error) / leads,
            "truth": frames.total(truth * truth) / leads,
            "cells": frames.cells,
        }


class RunningMaps(RainStatistic, name="running_maps"):
    """For each cell, the error, the truth and the weight, each summed over the whole record."""

    reads_history = True
    weighted = False

    def measure(self, frames: Frames) -> Measured:
        preds, target = rain(frames)
        weight = torch.ones_like(target) if frames.weights is None else frames.weights.expand_as(target)
        return {
            name: frames.by_cell(values)
            for name, values in (("error", preds - target), ("truth", target), ("weight", weight))
        }

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        return {name: values.sum(1, keepdim=True) for name, values in sums.fields.items()}


class CPMSE(RainMetric):
    """Cumulative precipitation MSE: the mean of (sum of p - t over leads 1..n)^2 / n. From 0 up; 0 is perfect.

    The overall value is that of the last lead. A cell adds nothing at a lead where it is excluded.

    Args:
        scope: "sample" starts the sums anew for each sample. "record" keeps one running map over all updates,
            for a long record cut into batches. It has no lead axis, and `sample_weight` only drops samples.

    Source: after Chen et al. 2020.
    """

    unit = "(mm/h)^2"
    over_leads = "last"
    refuses: ClassVar[Mapping[str, str]] = {}

    def __init__(self, *, scope: str = "sample", **options: Any) -> None:
        self.has_leads = check.choice(scope, "scope", ["sample", "record"]) == "sample"
        for name in () if self.has_leads else ("groups", "bootstrap"):
            if options.get(name):
                raise ValueError(f"CPMSE with `scope='record'` does not take `{name}`: the record is a single sample.")
        super().__init__(**options)

    def statistics(self) -> list[Statistic]:
        return [CumulativeErrors()] if self.has_leads else [RunningMaps(), ScoredSteps()]

    def _mean_square(self, sums: Sums, field: str) -> Tensor:
        if self.has_leads:
            return sums.fields[field] / sums.cells
        squares = (sums.weight * sums.fields[field] ** 2).sum((-2, -1)) / sums.weight.sum((-2, -1))
        return squares / sums.of(ScoredSteps()).steps.sum(1, keepdim=True)

    def score(self, sums: Sums) -> Tensor:
        return self._mean_square(sums, "error")

    def amo(self, sums: Sums) -> Tensor:
        return self._mean_square(sums, "truth")

    def spoiled(self, broken: Tensor) -> Tensor:
        return broken.cumsum(1)


class ScoredSteps(Statistic, name="scored_steps"):
    """How many frames of the record have a scored cell."""

    weighted = False

    def measure(self, frames: Frames) -> Measured:
        return {"steps": frames.cells.sign()}
