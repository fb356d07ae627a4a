"""Where a variable's cells and channels are, and how to put another variable's in the same order."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from stfmetrics.files.axes import Axes
from stfmetrics.files.stores import Stored
from stfmetrics.files.units import conversion, units_of

Index = slice | np.ndarray

# Two positions are the same cell within this share of the spacing.
_SAME_CELL = 0.01
_SAME_DEGREES = 0.02
_REGRID = "Regrid one onto the other's grid first."


@dataclass(frozen=True, eq=False)
class Order:
    """Indices that put channels, rows and columns in another grid's order."""

    channels: Index
    rows: Index
    columns: Index

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Reorder (..., C, H, W)."""
        return values[..., self.channels, :, :][..., self.rows, :][..., self.columns]


@dataclass(frozen=True, eq=False)
class Grid:
    stored: Stored
    axes: Axes

    def size(self, letter: str) -> int:
        return self.stored.sizes[self.axes.dims[letter]] if letter in self.axes.dims else 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.size("H"), self.size("W")

    def positions(self, letter: str) -> xr.Variable | None:
        """The coordinate along H or W."""
        dim, neighbours = self.axes.dims.get(letter), self.stored.neighbours
        roles = ("y", "latitude") if letter == "H" else ("x", "longitude")
        for name in (dim, *map(self.axes.coordinates.get, roles)):
            if name in neighbours and neighbours[name].dims == (dim,) and neighbours[name].dtype.kind in "iuf":
                return self.stored.decoded(name)
        return None

    def on_grid(self, name: str) -> np.ndarray | None:
        """A neighbour as (H, W), (H, 1) or (1, W), or None if it has other axes."""
        dims, variable = [self.axes.dims.get(letter) for letter in "HW"], self.stored.neighbours[name]
        if None in dims or not variable.ndim or not set(variable.dims) <= set(dims):
            return None
        return self.stored.decoded(name).set_dims(dims).values

    def degrees(self, role: str) -> np.ndarray | None:
        """The "latitude" or the "longitude", as `on_grid` gives it."""
        return self.on_grid(self.axes.coordinates[role]) if role in self.axes.coordinates else None

    @cached_property
    def channels(self) -> list[str] | None:
        name = self.axes.dims.get("C", self.axes.coordinates.get("channel"))
        if name not in self.stored.neighbours:
            return None
        labels = np.atleast_1d(self.stored.decoded(name).values)
        return [f"{label:g}" for label in labels] if labels.dtype.kind in "iuf" else labels.astype(str).tolist()

    @property
    def is_labelled(self) -> bool:
        return self.positions("H") is not None or self.degrees("latitude") is not None

    def order_like(self, reference: "Grid", channels: list[str] | None = None) -> Order:
        """How to reorder this grid into the reference, with the given channels if it labels its own."""
        if self.shape != reference.shape:
            raise self._differs(reference, "{} x {} against {} x {} cells".format(*self.shape, *reference.shape))
        picked = self._channel_index(channels)
        found = [self._axis_index(reference, letter) for letter in "HW"]
        # An axis with no coordinate may still be reversed, which latitude and longitude show.
        options = [[slice(None), slice(None, None, -1)] if index is None else [index] for index in found]
        places = [(self.degrees(role), reference.degrees(role)) for role in ("latitude", "longitude")]
        for rows, columns in itertools.product(*options):
            if all(self._same_places(ours, theirs, rows, columns) for ours, theirs in places):
                return Order(picked, rows, columns)
        raise self._differs(reference, "their latitudes or longitudes are not the same")

    def _same_places(self, ours: np.ndarray | None, theirs: np.ndarray | None, rows: Index, columns: Index) -> bool:
        if ours is None or theirs is None:
            return True
        gap = np.abs((np.broadcast_to(ours, self.shape)[rows][:, columns] - theirs + 180) % 360 - 180)
        # Longitude is arbitrary at a pole, so a few cells may disagree.
        return bool((gap > _SAME_DEGREES).mean() < 1e-3)

    def _differs(self, reference: "Grid", how: str) -> ValueError:
        unnamed = self.stored.names is None or reference.stored.names is None
        fix = f"Check --layout and --truth-layout. Otherwise: {_REGRID.lower()}" if unnamed else _REGRID
        return ValueError(f"The grids of {self.stored.path} and {reference.stored.path} differ: {how}. {fix}")

    def _channel_index(self, wanted: list[str] | None) -> Index:
        if wanted is None or self.channels is None:
            return slice(None)
        if absent := [label for label in wanted if label not in self.channels]:
            raise ValueError(
                f"{self.stored.path} has no channel or level {absent[0]}, only {', '.join(self.channels)}."
            )
        return _simplified(np.array([self.channels.index(label) for label in wanted]), len(self.channels))

    def _axis_index(self, reference: "Grid", letter: str) -> Index | None:
        own, other = self.positions(letter), reference.positions(letter)
        if own is None or other is None:
            return None
        ours, theirs = own.values.astype(float), other.values.astype(float)
        tolerance = _SAME_CELL * np.abs(np.diff(np.sort(theirs))).min() if len(theirs) > 1 else _SAME_CELL
        tolerance += np.abs(theirs).max() * np.finfo(np.float32).eps
        old, new = units_of(own.attrs), units_of(other.attrs)
        if old and new and not old.startswith("deg") and (change := conversion(old, new)):
            ours = ours * change.scale
        if np.allclose(ours, theirs, rtol=0, atol=tolerance):
            return slice(None)
        keys = [ours, theirs]
        if letter == "W" and any(
            getattr(grid.degrees("longitude"), "shape", [0])[0] == 1 for grid in (self, reference)
        ):
            keys = [(key + tolerance) % 360 for key in keys]
        index = np.argsort(keys[0])[np.argsort(np.argsort(keys[1]))]
        if not np.allclose(keys[0][index], keys[1], rtol=0, atol=tolerance):
            spans = [f"{values.min():g} to {values.max():g}" for values in (ours, theirs)]
            raise self._differs(reference, f"{self.axes.dims[letter]} runs from {spans[0]} against {spans[1]}")
        return _simplified(index, len(index))


def _simplified(index: np.ndarray, length: int) -> Index:
    """A slice where one does the same, since it copies nothing."""
    for whole in (slice(None), slice(None, None, -1)):
        if np.array_equal(index, np.arange(length)[whole]):
            return whole
    return index
