"""Pearson's correlation, and the anomaly correlation of global forecasts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.maps import stored
from stfmetrics.measure.statistic import Field, Measured, Peak, Statistic, Sums, ratio
from stfmetrics.metrics.scale import extremes

# A variance under this share of the squares that it was formed from is rounding: the field is constant.
_ROUNDING = 1e-13
# The share of the anomalies' mean square that their mean explains, beyond which the climatology is in doubt.
_ALL_OFFSET = 0.95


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

    why_no_loss = None
    perfect = 1.0
    higher_is_better = True

    def __init__(self, **options: Any) -> None:
        super().__init__(Moments(), **options)

    def score(self, sums: Sums) -> Tensor:
        return pearson(sums)


@shared
def anomalies(frames: Frames, climatology: Field) -> tuple[Frames, Tensor, Tensor]:
    """The frames where the climatology is known, and both fields' anomalies there."""
    known, normal = frames.where_known(climatology), frames.field(climatology)
    return known, known.masked(frames.preds - normal), known.masked(frames.target - normal)


@shared
def forecast_anomaly_squares(frames: Frames, climatology: Field) -> Tensor:
    known, p, _ = anomalies(frames, climatology)
    return known.total_everywhere(p * p)


class AnomalyStatistic(Statistic):
    climatology: Constant | None

    @property
    def fields(self) -> Sequence[Field]:
        return [Field("climatology", fixed=self.climatology)]

    @property
    def degrees(self) -> Mapping[str, int]:
        return {"p": 1, "pp": 2, "tt": 2, "pt": 2}


class AnomalyProducts(AnomalyStatistic, name="anomaly_products"):
    def measure(self, frames: Frames) -> Measured:
        known, p, t = anomalies(frames, *self.fields)
        total = known.total_everywhere
        return {"pp": forecast_anomaly_squares(frames, *self.fields), "tt": total(t * t), "pt": total(p * t)}


class AnomalySize(AnomalyStatistic, name="anomaly_size"):
    """The sums of the forecast's anomaly and of its square."""

    def measure(self, frames: Frames) -> Measured:
        known, p, _ = anomalies(frames, *self.fields)
        return {
            "p": known.total_everywhere(p),
            "pp": forecast_anomaly_squares(frames, *self.fields),
            "cells": known.cells,
        }


class AnomalyMetric(BaseDailyMetric):
    """The base of scores of anomalies. It warns of a climatology that is in other units than the fields."""

    def __init__(self, kind: type[AnomalyStatistic], *, climatology: Any = None, **options: Any) -> None:
        fixed = Field.of("climatology", climatology).fixed
        self._checks = [] if options.get("denormalize") is None else [AnomalySize(fixed)]
        super().__init__(kind(fixed), *self._checks, **options)

    def review(self, sums: Sums) -> Iterator[str]:
        for size in map(sums.of, self._checks):
            p, pp, cells = (values.sum((0, 1, 2, 4)) for values in (size.p, size.pp, size.cells))
            if (p * p > _ALL_OFFSET * pp * cells).any():
                yield (
                    "The forecast's anomalies are nearly all one offset. With `denormalize`, `climatology` is "
                    "denormalised too, so pass it on the scale of `target`: (climatology - mean) / std."
                )


class AnomalyCorrelation(AnomalyMetric):
    """Anomaly correlation: sum p't' / sqrt(sum p'^2 sum t'^2), pooled and not re-centred. From -1 to 1; 1 is perfect.

    Args:
        climatology: What the anomalies p' and t' are taken from: (H, W), or every axis of the target, each of its
            length or of 1. It is denormalised as the target is, and cells where it is NaN are left out. If it
            varies from batch to batch, pass it to `update` instead.

    Source: WeatherBench-X.
    """

    why_no_loss = None
    perfect = 1.0
    higher_is_better = True

    def __init__(self, *, climatology: Any = None, **options: Any) -> None:
        super().__init__(AnomalyProducts, climatology=climatology, **options)

    def score(self, sums: Sums) -> Tensor:
        return ratio(sums.pt, sums.pp.sqrt() * sums.tt.sqrt())
