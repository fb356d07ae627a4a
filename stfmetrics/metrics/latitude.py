"""Cell weights for latitude-longitude grids."""

from typing import Any

import torch
from torch import Tensor

from stfmetrics.measure.arrays import as_tensor


def latitude_weights(lat: Any) -> Tensor:
    """The relative area of each row of cells, with mean 1 and shape (H, 1), to pass as `weights=`.

    A row's edges lie midway to its neighbours, and no further than the poles.

    >>> latitude_weights([90, 0, -90]).round(decimals=3).flatten().tolist()
    [0.439, 2.121, 0.439]
    """
    rows = as_tensor(lat, "lat").double()
    steps = rows.diff() if rows.ndim == 1 else None
    if steps is None or not (rows.abs() <= 90).all() or not ((steps > 0).all() or (steps < 0).all()):
        raise ValueError("`lat` must be one latitude for each row, in degrees from -90 to 90, rising or falling.")
    if len(rows) == 1:
        return torch.ones_like(rows)[:, None]
    edges = torch.cat([rows[:1] - steps[:1] / 2, rows[:-1] + steps / 2, rows[-1:] + steps[-1:] / 2])
    areas = edges.clamp(-90, 90).deg2rad().sin().diff().abs()
    return (areas / areas.mean())[:, None]
