"""The coordinates of a result's maps: their form, and checks on those that a user gives."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from stfmetrics.core import options
from stfmetrics.measure.arrays import as_tensor
from stfmetrics.results.result import Score

_ALONG = {"y": "y", "x": "x", "lat": "y", "lon": "x", "point": "point"}
_UNITS = {"lat": "degrees_north", "lon": "degrees_east"}


def coordinate(name: str, values: Any, dims: list[str], unit: Any = None) -> dict[str, Any]:
    """One entry of `Result.coords`. Latitudes and longitudes are always in degrees."""
    data = (
        options.labels(values, name) if name == "point" else as_tensor(values, name).to("cpu", torch.float64, copy=True)
    )
    unit = _UNITS.get(name, unit)
    return {"dims": dims, "data": data, "attrs": {"units": str(unit)} if unit else {}}


def checked_coords(given: Mapping[str, Any], scores: Iterable[Score]) -> dict[str, dict[str, Any]]:
    """Each as `Result.coords` holds it."""
    maps = ({axis: len(labels) for axis, labels in score.axes.items() if axis in _ALONG} for score in scores)
    if not (sizes := next(filter(None, maps), None)):
        raise ValueError("The result has no map to give coordinates to. Build a metric with `per_cell=True`.")
    found = {}
    for name, values in given.items():
        along = _ALONG[options.choice(name, "coordinate", _ALONG)]
        dims = list(sizes) if "point" in sizes or (name in _UNITS and np.ndim(values) == 2) else [along]
        if tuple(np.shape(values)) != (shape := tuple(sizes.get(dim) for dim in dims)):
            wanted = f"it needs the shape {shape}" if all(shape) else "the map is a grid, and has no points"
            raise ValueError(f"`{name}` has the shape {tuple(np.shape(values))}, but {wanted}.")
        found[name] = coordinate(name, values, dims, getattr(values, "attrs", {}).get("units"))
    return found
