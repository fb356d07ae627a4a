"""Latitudes and longitudes: cell weights, and the cells in a box."""

from typing import Any

import torch
from torch import Tensor

from stfmetrics.measure.arrays import as_tensor

# Coordinates stored in float32 may miss a bound by this much.
_DEGREE_ROUNDING = 1e-4


def latitude_weights(lat: Any, *, to_poles: bool = False) -> Tensor:
    """The relative area of each row of cells, with mean 1 and shape (H, 1), to pass as `weights=`.

    A row's edges lie midway to its neighbours, and no further than the poles. The outer edges lie half a
    step out or, with `to_poles`, at the poles, as in WeatherBench 2.

    >>> latitude_weights([90, 0, -90]).round(decimals=3).flatten().tolist()
    [0.439, 2.121, 0.439]
    """
    rows = row_latitudes(lat)
    if len(rows) == 1:
        return torch.ones_like(rows)[:, None]
    steps = rows.diff()
    reach = steps.sign() * 180 if to_poles else steps / 2
    edges = torch.cat([rows[:1] - reach[:1], rows[:-1] + steps / 2, rows[-1:] + reach[-1:]])
    areas = edges.clamp(-90, 90).deg2rad().sin().diff().abs()
    return (areas / areas.mean())[:, None]


def row_latitudes(lat: Any) -> Tensor:
    rows = None if lat is None else as_tensor(lat, "lat").double()
    if rows is None or rows.ndim != 1 or not (rows.abs() <= 90).all() or not _is_ordered(rows.diff()):
        raise ValueError("`lat` must be one latitude for each row, in degrees from -90 to 90, rising or falling.")
    return rows


def _is_ordered(steps: Tensor) -> bool:
    return bool((steps > 0).all() or (steps < 0).all())


def coordinates(lat: Any, lon: Any, points: bool | None = False) -> tuple[Tensor, Tensor]:
    """Latitudes and longitudes that broadcast to the grid, or to the points. With `points=None` their order tells."""
    lat, lon = as_tensor(lat, "lat").cpu().double(), as_tensor(lon, "lon").cpu().double()
    if points is None:
        is_pairs = lat.ndim == 1 and lat.shape == lon.shape
        points = is_pairs and not (_is_ordered(lat.diff()) and _is_ordered((lon.diff() + 180) % 360 - 180))
    if lat.ndim == lon.ndim == 1 and not points:
        lat = lat[:, None]
    elif lat.ndim != 2 - points or lat.shape != lon.shape:
        wanted = "both (P,)" if points else "(H,) and (W,), or both (H, W)"
        raise ValueError(f"`lat` and `lon` must be {wanted}, not {tuple(lat.shape)} and {tuple(lon.shape)}.")
    if (lat.abs() > 90 + _DEGREE_ROUNDING).any():
        raise ValueError("`lat` runs beyond 90 degrees. Check that `lat` and `lon` are not swapped.")
    return lat, lon


def in_box(lat: Tensor, lon: Tensor, south: float, north: float, west: float, east: float) -> Tensor:
    """True inside a box or on its bounds, in either convention of longitude."""
    length = (east - west) % 360 or east - west
    inside = (lat - (south + north) / 2).abs() <= (north - south) / 2 + _DEGREE_ROUNDING
    return inside & ((lon - west + _DEGREE_ROUNDING) % 360 <= length + 2 * _DEGREE_ROUNDING)
