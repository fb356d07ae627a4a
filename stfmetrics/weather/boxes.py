"""WeatherBench 2's regions."""

from functools import partial
from typing import Any

from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.metrics.latitude import coordinates, in_box

# Each region's boxes: south, north, west and east, in degrees.
_BOXES: dict[str, list[tuple[float, float, float, float]]] = {
    "global": [(-90, 90, 0, 360)],
    "tropics": [(-20, 20, 0, 360)],
    "extra-tropics": [(20, 90, 0, 360), (-90, -20, 0, 360)],
    "northern-hemisphere": [(20, 90, 0, 360)],
    "southern-hemisphere": [(-90, -20, 0, 360)],
    "arctic": [(60, 90, 0, 360)],
    "antarctic": [(-90, -60, 0, 360)],
    "europe": [(35, 75, -12.5, 42.5)],
    "north-america": [(25, 60, 240, 285)],
    "north-atlantic": [(25, 65, 290, 350)],
    "north-pacific": [(25, 60, 145, 230)],
    "east-asia": [(25, 60, 102.5, 150)],
    "ausnz": [(-45, -12.5, 120, 175)],
}
#: The names of the regions.
REGIONS = tuple(_BOXES)


def regions(lat: Any, lon: Any, names: Any = None, *, points: bool | None = None) -> dict[str, Tensor]:
    """WeatherBench 2's regions as masks, to pass as `regions=`. Their bounds are included.

    Args:
        lat, lon: In degrees, with longitudes from -180 or from 0: (H,) and (W,), both (H, W), or both (P,) for points.
        names: Some of `stf.weather.REGIONS`. By default, all 13.
        points: Whether two lists of one length are points. By default they are, unless both only rise or only fall.

    >>> regions([-30, 0, 30], [0, 180], ["tropics"])["tropics"].int().tolist()
    [[0, 0], [1, 1], [0, 0]]
    """
    chosen = REGIONS if names is None else check.one_or_many(names, "names", partial(check.choice, choices=REGIONS))[0]
    lat, lon = coordinates(lat, lon, points)
    return {name: in_box(lat, lon, *_BOXES[name][0]) | in_box(lat, lon, *_BOXES[name][-1]) for name in chosen}
