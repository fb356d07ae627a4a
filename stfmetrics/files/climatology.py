"""A climatology: one map, or one for each month or day of the year, and perhaps for each hour."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from stfmetrics.files import clock
from stfmetrics.files.axes import Axes, find_roles, grid_dims
from stfmetrics.files.decoding import RangePolicy
from stfmetrics.files.field import Field, Part
from stfmetrics.files.location import Location
from stfmetrics.files.stores import open_variable

_CYCLES: dict[str, Callable[[Any], int]] = {
    "month": lambda date: date.month,
    "dayofyear": lambda date: date.dayofyr,
    "hour": lambda date: date.hour,
}


def open_climatology(text: str, standard_names: Collection[str], valid_range: RangePolicy) -> Field:
    location = Location.parse(text)
    stored = open_variable(location.paths[0], location.variable, standard_names)
    roles = find_roles(stored)
    dims = grid_dims(stored, roles)
    if stored.names is None and len(stored.dims) == 2:
        dims = dict(zip("HW", stored.dims, strict=True))
    cycles = [dim for dim in stored.dims if dim in stored.neighbours and (dim in _CYCLES or dim == roles.get("time"))]
    dims |= zip("BT", (dim for dim in cycles if dim in _CYCLES or stored.sizes[dim] > 1), strict=False)
    if roles.get("channel") in stored.dims:
        dims["C"] = roles["channel"]
    if len(location.paths) > 1 or any(size > 1 and dim not in dims.values() for dim, size in stored.sizes.items()):
        raise ValueError(
            f"{location}, with axes {stored.sizes}, is not a climatology. --climatology takes one file, with the "
            "truth's grid, and at most two of the coordinates `month`, `dayofyear` and `hour`, or 12 monthly times."
        )
    coordinates = {role: name for role, name in roles.items() if name in stored.neighbours}
    return Field(location, [Part(stored, Axes(dims, coordinates))], valid_range)


def climatology_frames(field: Field, times: np.ndarray | None, calendar: str, shape: tuple[int, ...]) -> np.ndarray:
    """The climatology's frame for each of some times."""
    part, frames = field.parts[0], np.zeros(shape, np.int64)
    for dim in filter(None, part.table_dims):
        if times is None:
            raise ValueError(f"{field.location} varies with {dim}, which needs dates. Give --climatology one map.")
        labels, cycle = part.stored.decoded(dim).values, dim
        if dim not in _CYCLES:
            cycle = "month"
            labels = (
                labels if labels.dtype.kind in "iuf" else clock.date_part(*clock.date_ticks(labels), _CYCLES[cycle])
            )
        if len(np.unique(labels)) < len(labels):
            raise ValueError(f"{field.location} has a {cycle} twice. Give --climatology a mean over the years.")
        wanted = clock.date_part(times.ravel(), calendar, _CYCLES[cycle])
        places = pd.Index(labels).get_indexer(wanted)
        if (places < 0).any():
            raise ValueError(f"{field.location} lacks {cycle} {wanted[places < 0][0]}. Give --climatology all of them.")
        frames = frames * len(labels) + places.reshape(shape)
    return frames
