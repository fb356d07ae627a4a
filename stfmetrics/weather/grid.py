"""What the weather preset makes of its latitudes and longitudes."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from stfmetrics.measure.arrays import as_tensor
from stfmetrics.metrics.latitude import latitude_weights
from stfmetrics.results.coordinates import coordinate
from stfmetrics.weather.boxes import regions


def weights_of_rows(lat: Any, to_poles: bool) -> Tensor:
    if lat is None:
        raise ValueError("The weather preset weighs cells by their area. Pass each row's `lat`, or `weights`.")
    if as_tensor(lat, "lat").ndim == 2:
        raise ValueError("`lat` has a value for each cell, which does not give its area. Pass the areas as `weights`.")
    return latitude_weights(lat, to_poles=to_poles)


def named_regions(given: Any, lat: Any, lon: Any, points: bool) -> Mapping[Any, Any] | None:
    """Masks from the names of regions. Masks stay as they are."""
    if given is None or isinstance(given, Mapping):
        return given
    if lat is None or lon is None:
        raise ValueError("Regions by name need both `lat` and `lon`. Pass them, or a dict of masks.")
    return regions(lat, lon, None if isinstance(given, str) and given == "all" else given, points=points)


def map_coordinates(lat: Any, lon: Any, points: bool) -> dict[str, Any]:
    """The coordinates that are known, in the form of `Result.coords`."""
    found = {}
    for name, given, axis in (("lat", lat, "y"), ("lon", lon, "x")):
        if given is not None:
            dims = ["point"] if points else ["y", "x"] if as_tensor(given, name).ndim == 2 else [axis]
            found[name] = coordinate(name, given, dims)
    return found
