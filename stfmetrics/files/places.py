"""Where a variable's cells are, how large they are, and which channels it has."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from stfmetrics.files.axes import Axes
from stfmetrics.files.stored import Stored
from stfmetrics.files.units import conversion, units_of

_EARTH_RADIUS = 6371.0088
# Coordinates in float32 are this uneven.
_EVEN = 1e-3


class Places:
    """A grid, a list of points, or a single cell. Its coordinates are read when they are first needed."""

    def __init__(self, stored: Stored, axes: Axes) -> None:
        self.stored, self.axes, self.dims = stored, axes, axes.along("HWP")
        self.shape = tuple(stored.sizes[dim] for dim in self.dims) or (1, 1)
        self.size, self.is_points = int(np.prod(self.shape)), "P" in axes.dims

    def on_cells(self, name: str | None) -> np.ndarray | None:
        """A neighbour with the cells' axes, each of full length or 1, or None if it varies along any other."""
        if (variable := self._over_cells(name)) is None:
            return None
        values = xr.Variable(variable.dims, self.stored.unpacked(variable))
        return values.set_dims(self.dims).values if self.dims else values.values.reshape(1, 1)

    def _over_cells(self, name: str | None) -> xr.Variable | None:
        variable = self.stored.neighbours.get(name or "")
        if variable is None or variable.dtype.kind not in "iuf":
            return None
        others = [dim for dim in variable.dims if dim not in self.dims]
        if any(variable.sizes[dim] > 1 for dim in others) or (self.dims and len(others) == variable.ndim):
            return None
        return variable.squeeze(others) if others else variable

    def _angle(self, role: str) -> np.ndarray | None:
        name = self.axes.coordinates.get(role, "")
        if (values := self.on_cells(name)) is None:
            return None
        in_radians = (units_of(self.stored.neighbours[name].attrs) or "").startswith("rad")
        return np.rad2deg(values) if in_radians else values

    @cached_property
    def latitude(self) -> np.ndarray | None:
        return self._angle("latitude")

    @cached_property
    def longitude(self) -> np.ndarray | None:
        return self._angle("longitude")

    @property
    def has_degrees(self) -> bool:
        return all(self._over_cells(self.axes.coordinates.get(role)) is not None for role in ("latitude", "longitude"))

    @cached_property
    def rulers(self) -> list[str | None]:
        """The names of the coordinates along the rows and the columns. For points, those of their y and x."""
        found = []
        for position, roles in enumerate((("y", "latitude"), ("x", "longitude"))):
            along = tuple(self.dims[position:][:1] if len(self.dims) == 2 else self.dims)
            names = [*(() if self.is_points else along), *map(self.axes.coordinates.get, roles)]
            fitting = (name for name in names if getattr(self._over_cells(name), "dims", None) == along)
            found.append(next(fitting, None) if along else None)
        return found

    @property
    def is_geographic(self) -> bool:
        """Its rulers are latitude and longitude."""
        return self.has_degrees and self.rulers == [self.axes.coordinates[role] for role in ("latitude", "longitude")]

    def ruler_units(self, position: int) -> str | None:
        return units_of(self.stored.neighbours[name].attrs) if (name := self.rulers[position]) else None

    def ruler(self, position: int, like: "Places | None" = None) -> Any:
        """The values of one of `rulers`, in the unit of length of another's, or None."""
        if (name := self.rulers[position]) is None:
            return None
        values = np.ravel(self.stored.unpacked(self.stored.neighbours[name])).astype(float)
        old, new = self.ruler_units(position), like and like.ruler_units(position)
        change = conversion(old, new) if old and new and not old.startswith("deg") else None
        return values * change.scale if change else values

    def _labels(self, name: str | None) -> list[str] | None:
        if name not in self.stored.neighbours:
            return None
        labels = np.ravel(self.stored.unpacked(self.stored.neighbours[name]))
        if labels.dtype.kind in "iuf":
            return [str(int(label)) if label % 1 == 0 else f"{label:g}" for label in labels.tolist()]
        return [label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels]

    @cached_property
    def channels(self) -> list[str] | None:
        return self._labels(self.axes.dims.get("C", self.axes.coordinates.get("channel")))

    @cached_property
    def channel_keys(self) -> list[str] | None:
        """The labels by which channels are paired, with levels in Pa as hPa."""
        name = self.axes.dims.get("C", self.axes.coordinates.get("channel", ""))
        if self.channels is None or units_of(self.stored.neighbours[name].attrs) != "Pa":
            return self.channels
        return [f"{float(label) / 100:g}" for label in self.channels]

    @cached_property
    def point_names(self) -> list[str] | None:
        """The stations' names or numbers."""
        labels = self._labels(self.axes.coordinates.get("point", self.dims[0])) if self.is_points else None
        return labels if labels and len(labels) == self.size else None

    @property
    def is_labelled(self) -> bool:
        return any(self.rulers) or self.has_degrees or self.point_names is not None

    @cached_property
    def signature(self) -> tuple[Any, ...]:
        """Equal for the same cells in the same order. Of a map of coordinates, only the corners are read."""
        parts: list[Any] = [self.shape, tuple(self.point_names or ())]
        for name in dict.fromkeys([*self.rulers, *map(self.axes.coordinates.get, ("latitude", "longitude"))]):
            if (variable := self._over_cells(name)) is not None:
                if variable.ndim == 2:
                    variable = variable[tuple(slice(None, None, max(size - 1, 1)) for size in variable.shape)]
                along = tuple(self.dims.index(str(dim)) for dim in variable.dims)
                parts += [along, units_of(variable.attrs), self.stored.unpacked(variable).tobytes()]
        return tuple(parts)

    def stated_area(self) -> tuple[str, np.ndarray] | None:
        """The name of the file's variable of cell areas, and those in km2."""
        neighbours = self.stored.neighbours
        measures = re.findall(r"area:\s*(\S+)", str(self.stored.variable.attrs.get("cell_measures", "")))
        marked = [name for name, one in neighbours.items() if one.attrs.get("standard_name") == "cell_area"]
        for name in (*measures, *marked, "cell_area"):
            if (area := self.on_cells(name)) is not None:
                return name, in_square_km(area, units_of(neighbours[name].attrs), self.stored.path)
        return None

    def spacing(self) -> tuple[float, float] | None:
        """The distance between rows and between columns in km, if both are even and in units of length."""
        steps = []
        for position in (0, 1):
            values, units = self.ruler(position), self.ruler_units(position)
            if values is None or self.is_points or len(values) < 2 or not units or units.startswith("deg"):
                return None
            gaps, change = np.abs(np.diff(values)), conversion(units, "km")
            if change is None or not np.allclose(gaps, gaps.mean(), rtol=_EVEN, atol=0):
                return None
            steps.append(float(f"{gaps.mean() * change.scale:.7g}"))
        return steps[0], steps[1]

    def row_latitudes(self) -> np.ndarray | None:
        """The latitude of each row, on a grid whose rows are circles of latitude."""
        latitude = None if self.is_points else self.latitude
        return latitude[:, 0] if latitude is not None and np.allclose(latitude, latitude[:, :1]) else None

    def spherical_area(self) -> np.ndarray | None:
        """The cell areas in km2 of a latitude-longitude grid."""
        latitude, longitude = self.row_latitudes(), self.longitude
        if latitude is None or longitude is None or min(self.shape) < 2 or not np.allclose(longitude, longitude[:1]):
            return None
        heights = np.abs(np.diff(np.sin(np.deg2rad(edges(latitude.astype(float)).clip(-90, 90)))))
        widths = np.abs(np.gradient(np.unwrap(np.deg2rad(longitude[0].astype(float)))))
        return _EARTH_RADIUS**2 * np.outer(heights, widths)


def edges(centres: np.ndarray) -> np.ndarray:
    """Halfway between the centres, and as far again beyond the ends."""
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def in_square_km(area: np.ndarray, units: str | None, path: str) -> np.ndarray:
    if (change := conversion(units, "km2") if units else None) is None:
        raise ValueError(
            f"The cell areas in {path} have units {units!r}. Give them units such as km2 or m2, "
            "or pass --set pixel_size=KM."
        )
    return area.astype(float) * change.scale
