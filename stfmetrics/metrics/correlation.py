"""Pearson's correlation, and the anomaly correlation of global forecasts."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import Constant, as_tensor
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import indicator
from stfmetrics.measure.statistic import Measured, Peak, Shape, Statistic, Sums, ratio

# A variance under this share of the squares that it was formed from is rounding: the field is constant.
_ROUNDING = 1e-13


def pearson(sums: Sums) -> Tensor:
    """The correlation from `count`, and the sums `p`, `t`, `pp`, `tt` and `pt`. NaN if a field is constant."""
    spreads = []
    for first, second in ((sums.p, sums.pp), (sums.t, sums.tt)):
        variance = second - first * (first / sums.count)
        spreads.append(variance.where(variance > _ROUNDING * second, torch.nan).sqrt())
    return ((sums.pt - sums.p * (sums.t / sums.count)) / (spreads[0] * spreads[1])).clamp(-1, 1)


def exact_cells(frames: Frames) -> Tensor:
    """`Frames.cells`, with weights added up in float64 as the moments are."""
    return frames.total(frames.scored_map.double(), zeroed=True)


class Moments(Statistic, name="moments"):
    """First and second moments about an origin: the point of each field's range that is nearest to 0.

    That keeps the digits of data with a large offset, and a lead that diverges cannot drag the origin away
    from the others. The origin is `high - low`, of two peaks that are never above 0.
    """

    def measure(self, frames: Frames) -> Measured:
        peaks: dict[str, Peak] = {}
        centred = []
        for name, values in (("p", frames.preds), ("t", frames.target)):
            high, low = frames.highest(values).values.clamp(max=0), frames.lowest(values).values.clamp(max=0)
            peaks |= {f"{name}_high": Peak(high), f"{name}_low": Peak(low)}
            centred.append(frames.masked(values.to(torch.float64, copy=True).sub_((high - low)[:, None, None])))
        p, t = centred
        return {
            "count": frames.of_mask(exact_cells),
            "p": frames.total(p, zeroed=True),
            "t": frames.total(t, zeroed=True),
            "pp": frames.total(p * p, zeroed=True),
            "tt": frames.total(t * t, zeroed=True),
            "pt": frames.total(p * t, zeroed=True),
            **peaks,
        }

    def rebase(self, sums: Sums, shifts: Sums) -> Mapping[str, Tensor]:
        p_shift, t_shift = shifts.p_high - shifts.p_low, shifts.t_high - shifts.t_low
        p, t = sums.p - sums.count * p_shift, sums.t - sums.count * t_shift
        return {
            "p": p,
            "t": t,
            "pp": sums.pp - p_shift * (sums.p + p),
            "tt": sums.tt - t_shift * (sums.t + t),
            "pt": sums.pt - p_shift * sums.t - t_shift * p,
        }

    def passes(self, shape: Shape) -> int:
        return 30

    def maps(self, shape: Shape) -> int:
        return 10


class Correlation(BaseDailyMetric):
    """Pearson's correlation: cov(p, t) / (std p std t) over all scored cells and samples. From -1 to 1; 1 is perfect.

    It is NaN where a field is constant.
    """

    perfect = 1.0
    higher_is_better = True

    def __init__(self, **options: Any) -> None:
        super().__init__(Moments(), **options)

    def score(self, sums: Sums) -> Tensor:
        return pearson(sums)


class AnomalyProducts(Statistic, name="anomaly_products"):
    climatology: Constant | None
    pointwise = True

    @property
    def fields(self) -> Mapping[str, Constant | None]:
        return {"climatology" if self.climatology is None else f"climatology {self.climatology}": self.climatology}

    def measure(self, frames: Frames) -> Measured:
        normal = frames.field(*self.fields)
        known = frames.masked(indicator(torch.lt, normal.abs(), torch.inf))
        normal = normal.nan_to_num(0.0, 0.0, 0.0)
        p, t = (frames.preds - normal).mul_(known), (frames.target - normal).mul_(known)
        return {
            "pp": frames.total(p * p, zeroed=True),
            "tt": frames.total(t * t, zeroed=True),
            "pt": frames.total(p * t, zeroed=True),
        }

    def passes(self, shape: Shape) -> int:
        return 14


class AnomalyCorrelation(BaseDailyMetric):
    """Anomaly correlation: sum p't' / sqrt(sum p'^2 sum t'^2), pooled and not re-centred. From -1 to 1; 1 is perfect.

    Args:
        climatology: What the anomalies p' and t' are taken from, in denormalised units: (H, W), or every axis of
            the target, each of its length or of 1. Cells where it is NaN are left out. If it varies from batch
            to batch, pass it to `update` instead.

    Source: WeatherBench-X.
    """

    perfect = 1.0
    higher_is_better = True

    def __init__(self, *, climatology: Any = None, **options: Any) -> None:
        fixed = None if climatology is None else Constant(as_tensor(climatology, "climatology"))
        super().__init__(AnomalyProducts(fixed), **options)

    def score(self, sums: Sums) -> Tensor:
        return ratio(sums.pt, sums.pp.sqrt() * sums.tt.sqrt())
