"""Pearson's correlation, and the anomaly correlation of global forecasts."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import Constant, as_tensor
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.maps import indicator, stored
from stfmetrics.measure.statistic import Measured, Peak, Statistic, Sums, ratio
from stfmetrics.metrics.scale import extremes

# A variance under this share of the squares that it was formed from is rounding: the field is constant.
_ROUNDING = 1e-13


def pearson(sums: Sums) -> Tensor:
    """The correlation from `count`, and the sums `p`, `t`, `pp`, `tt` and `pt`. NaN if a field is constant."""
    spreads = []
    for first, second in ((sums.p, sums.pp), (sums.t, sums.tt)):
        variance = second - first * (first / sums.count)
        spreads.append(variance.where(variance > _ROUNDING * second, torch.nan).sqrt())
    return ((sums.pt - sums.p * (sums.t / sums.count)) / (spreads[0] * spreads[1])).clamp(-1, 1)


@shared
def exact_cells(frames: Frames) -> Tensor:
    """`Frames.cells`, with weights added up in float64 as the moments are."""
    return frames.cells if frames.weights is None else frames.total(frames.scored_map.double())


class Moments(Statistic, name="moments"):
    """First and second moments about an origin: the point of each field's range that is nearest to 0.

    That keeps the digits of data with a large offset, and a lead that diverges cannot drag the origin away
    from the others. The origin is `high - low`, of two peaks that are never above 0.
    """

    def measure(self, frames: Frames) -> Measured:
        peaks: dict[str, Peak] = {}
        centred = []
        for name, field in (("p", "preds"), ("t", "target")):
            high, low = (peak.values.clamp(max=0) for peak in extremes(frames, field))
            peaks |= {f"{name}_high": Peak(high), f"{name}_low": Peak(low)}
            origin = stored(high - low)[:, None, None]
            centred.append(getattr(frames, field).double() - frames.masked(origin))
        (p, t), total = centred, frames.total_everywhere
        return {
            "count": exact_cells(frames),
            "p": total(p),
            "t": total(t),
            "pp": total(p * p),
            "tt": total(t * t),
            "pt": total(p * t),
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

    @property
    def fields(self) -> Mapping[str, Constant | None]:
        return {"climatology" if self.climatology is None else f"climatology {self.climatology}": self.climatology}

    def measure(self, frames: Frames) -> Measured:
        normal = frames.field(*self.fields)
        known = frames.select(indicator(torch.lt, normal.abs(), torch.inf))
        p, t = known.only(frames.preds - normal), known.only(frames.target - normal)
        return {"pp": frames.total(p * p), "tt": frames.total(t * t), "pt": frames.total(p * t)}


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
