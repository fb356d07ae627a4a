"""The size of a grid's cells, from its file."""

import re

import numpy as np

from stfmetrics.files.grid import Grid
from stfmetrics.files.stores import Stored
from stfmetrics.files.units import conversion, units_of

_EARTH_RADIUS = 6371.0088
# Coordinates in float32 are this uneven.
_EVEN = 1e-3


def in_square_km(area: np.ndarray, units: str | None, stored: Stored) -> np.ndarray:
    change = conversion(units, "km2") if units else None
    if change is None:
        raise ValueError(
            f"The cell areas in {stored.path} have units {units!r}. Give them units such as km2 or m2, "
            "or pass --set pixel_size=KM."
        )
    return area.astype(float) * change.scale


def stated_area(grid: Grid) -> tuple[str, np.ndarray] | None:
    """The name of the file's variable of cell areas, and those in km2."""
    stored = grid.stored
    measures = re.findall(r"area:\s*(\S+)", str(stored.attrs.get("cell_measures", "")))
    marked = [name for name, one in stored.neighbours.items() if one.attrs.get("standard_name") == "cell_area"]
    for name in (*measures, *marked, "cell_area"):
        if name in stored.neighbours and (area := grid.on_grid(name)) is not None:
            units = units_of(stored.neighbours[name].attrs)
            return name, in_square_km(np.broadcast_to(area, grid.shape), units, stored)
    return None


def spacing(grid: Grid) -> tuple[float, float] | None:
    """The distance between rows and between columns in km, if both are even and in units of length."""
    steps = []
    for positions in map(grid.positions, "HW"):
        units = None if positions is None else units_of(positions.attrs)
        if positions is None or positions.size < 2 or not units or units.startswith("deg"):
            return None
        gaps, change = np.abs(np.diff(positions.values.astype(float))), conversion(units, "km")
        if change is None or not np.allclose(gaps, gaps.mean(), rtol=_EVEN, atol=0):
            return None
        steps.append(float(f"{gaps.mean() * change.scale:.7g}"))
    return steps[0], steps[1]


def row_latitudes(grid: Grid) -> np.ndarray | None:
    """The latitude of each row, on a grid whose rows are circles of latitude."""
    latitude = grid.degrees("latitude")
    return latitude[:, 0] if latitude is not None and np.allclose(latitude, latitude[:, :1]) else None


def spherical_area(grid: Grid) -> np.ndarray | None:
    """The cell areas in km2 of a latitude-longitude grid."""
    latitude, longitude = row_latitudes(grid), grid.degrees("longitude")
    if latitude is None or longitude is None or min(grid.shape) < 2 or not np.allclose(longitude, longitude[:1]):
        return None
    rows = latitude.astype(float)
    edges = np.r_[1.5 * rows[0] - rows[1] / 2, (rows[1:] + rows[:-1]) / 2, 1.5 * rows[-1] - rows[-2] / 2]
    heights = np.abs(np.diff(np.sin(np.deg2rad(edges.clip(-90, 90)))))
    widths = np.abs(np.gradient(np.unwrap(np.deg2rad(longitude[0].astype(float)))))
    return _EARTH_RADIUS**2 * np.outer(heights, widths)
