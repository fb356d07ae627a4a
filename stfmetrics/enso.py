"""El Nino scores: the mean sea-surface temperature anomaly in a box, compared across all samples."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.cells import allowed_cells, cell_sizes
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import as_tensor
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums, require_one_channel
from stfmetrics.metrics.correlation import exact_cells, pearson
from stfmetrics.metrics.latitude import coordinates, in_box

__all__ = ["NinoCorrelation", "NinoRMSE", "nino_index"]

# South, north, west and east, in degrees.
_BOXES = {"nino34": (-5, 5, 190, 240), "nino3": (-5, 5, 210, 270), "nino4": (-5, 5, 160, 210)}
_ICAR_LATITUDES, _ICAR_LONGITUDES = range(-55, 65, 5), range(95, 335, 5)


def _box_mask(lat: Any, lon: Any, box: Any) -> Tensor:
    if (lat is None) != (lon is None):
        raise ValueError("Pass both `lat` and `lon`, or neither for the 24 x 48 ICAR-ENSO grid.")
    lat, lon = coordinates(_ICAR_LATITUDES if lat is None else lat, _ICAR_LONGITUDES if lon is None else lon)
    bounds = _BOXES[check.choice(box, "box", _BOXES)] if isinstance(box, str) else check.plain(box)
    if not isinstance(bounds, list | tuple) or len(bounds) != 4:
        raise ValueError(f"`box` must be one of {', '.join(_BOXES)}, or (south, north, west, east) in degrees.")
    south, north, west, east = (check.number(bound, "box") for bound in bounds)
    inside = in_box(lat, lon, south, north, west, east)
    if not inside.any():
        raise ValueError(
            f"The grid has no cell in the box from {south:g} to {north:g} north and {west:g} to {east:g} east. "
            "Check that `lat` and `lon` are in degrees and cover it, or set `box=`."
        )
    return inside


def _require_fit(shape: tuple[int, ...], grid: tuple[int, ...], months: int) -> None:
    """Check (leads, height, width)."""
    if shape[1:] != grid:
        raise ValueError(
            f"The frames are {shape[1:]}, but the grid of the Nino box is {grid}. Pass the `lat` and `lon` of "
            "the data: without them it must be ICAR-ENSO's 24 x 48."
        )
    if shape[0] < months:
        raise ValueError(
            f"The running mean needs {months} leads, and the data has {shape[0]}. Pass more, or lower `months`."
        )


def _running_mean(monthly: Tensor, axis: int, months: int) -> Tensor:
    return monthly.unfold(axis, months, 1).mean(-1)


def nino_index(
    sst: Any, *, lat: Any = None, lon: Any = None, months: int = 3, box: Any = "nino34", weights: Any = None
) -> Tensor:
    """The index of a (..., T, H, W) array, as (..., T - months + 1) float64. NaN cells are left out.

    The options are those of `NinoCorrelation`.

    >>> nino_index(torch.ones(4, 24, 48))
    tensor([1., 1.], dtype=torch.float64)
    """
    values, inside = as_tensor(sst, "sst"), _box_mask(lat, lon, box)
    if values.ndim < 3:
        raise ValueError(f"`sst` must have shape (..., T, H, W), not {tuple(values.shape)}.")
    _require_fit(tuple(values.shape[-3:]), tuple(inside.shape), check.count(months, "months"))
    sizes = torch.ones_like(inside) if weights is None else cell_sizes(weights, "weights", inside).expand(inside.shape)
    cells, sizes = values[..., inside].double(), sizes[inside].to(values.device)
    return _running_mean((cells * sizes).nansum(-1) / (~cells.isnan() * sizes).sum(-1), -1, months)


class NinoMoments(Statistic, name="nino_moments"):
    """The moments of the forecast and true index. The metric's mask keeps the cells to the box."""

    grid: tuple[int, ...]
    months: int
    needs_grid = True
    series = ("target_index",)

    @property
    def span(self) -> int:
        return self.months

    def measure(self, frames: Frames) -> Measured:
        return {
            "preds": frames.total(frames.preds.double()),
            "target": frames.total(frames.target.double()),
            "cells": exact_cells(frames),
        }

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        p, t = (_running_mean(total / sums.cells, 1, self.months) for total in (sums.preds, sums.target))
        t = sums.fields.get("target_index", t)
        known = (p + t).isfinite()
        p, t = p.where(known, 0), t.where(known, 0)
        return {"count": known.double(), "p": p, "t": t, "pp": p * p, "tt": t * t, "pt": p * t, "squared": (p - t) ** 2}

    def check(self, shape: Shape) -> None:
        require_one_channel(shape, "sea-surface temperature")
        _require_fit((shape.leads, shape.height, shape.width), self.grid, self.months)


class _NinoMetric(BaseDailyMetric):
    over_leads = "mean"

    def __init__(
        self, *, lat: Any = None, lon: Any = None, box: Any = "nino34", months: int = 3, **options: Any
    ) -> None:
        inside = _box_mask(lat, lon, box)
        chosen = allowed_cells(None, options.pop("mask", None))
        if chosen is not None and chosen.shape != inside.shape:
            raise ValueError(f"`mask` has shape {tuple(chosen.shape)}, but `lat` and `lon` give {tuple(inside.shape)}.")
        moments = NinoMoments(tuple(inside.shape), check.count(months, "months"))
        super().__init__(moments, mask=inside if chosen is None else inside & chosen, **options)


class NinoCorrelation(_NinoMetric):
    """C-Nino3.4: the correlation of the forecast and true index across all samples. From -1 to 1; 1 is perfect.

    The index is the mean over the box's scored cells, as a running mean. The overall value is the mean over leads.
    `update` also takes `target_index`, of shape (B, T - months + 1), in place of the index of `target`.

    Args:
        lat, lon: In degrees, 1-D or 2-D, running either way. Without them the grid is ICAR-ENSO's 24 x 48.
        box: "nino34", "nino3", "nino4", or (south, north, west, east). The bounds are included.
        months: The length of the running mean, which turns T leads into T - months + 1.
        weighted: Multiply lead l by c ln l, where c is 1.5 up to lead 4, 2 up to 11, 3 up to 18, and then 4.

    Source: Earthformer.
    """

    why_no_loss = None
    higher_is_better = True

    def __init__(
        self,
        *,
        lat: Any = None,
        lon: Any = None,
        box: Any = "nino34",
        months: int = 3,
        weighted: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(lat=lat, lon=lon, box=box, months=months, **options)
        self.weighted = check.flag(weighted, "weighted")
        self.perfect = None if weighted else 1.0

    def score(self, sums: Sums) -> Tensor:
        correlation = pearson(sums)
        if not self.weighted:
            return correlation
        lead = torch.arange(1, correlation.shape[1] + 1, dtype=correlation.dtype, device=correlation.device)
        importance = (lead > 4).double() / 2 + (lead > 11) + (lead > 18) + 1.5
        return correlation * (importance * lead.log()).view(-1, 1, 1, 1)


class NinoRMSE(_NinoMetric):
    """Nino3.4 RMSE: the root mean squared error of the index across all samples. From 0 up; 0 is perfect.

    The overall value is the mean over leads. It takes the options of `NinoCorrelation`, apart from `weighted`.

    Source: Earthformer.
    """

    why_no_loss = None
    unit = "{data}"
    perfect = 0.0
    higher_is_better = False

    def score(self, sums: Sums) -> Tensor:
        return (sums.squared / sums.count).sqrt()
