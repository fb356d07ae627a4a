"""Where the cells of a map lie on the page, and how they are drawn there."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from stfmetrics.report.labels import with_unit
from stfmetrics.report.shading import NO_VALUE, Shading

_MOST_DOTS = 3000
# Pixels along the longer side of the picture of a curved grid or a mesh.
_PIXELS = 480
_DEGREES = ("longitude (°E)", "latitude (°N)")


@dataclass(frozen=True, eq=False)
class Canvas:
    #: Left, right, bottom and top.
    extent: tuple[float, float, float, float]
    #: For each pixel, with the top row first, the flat position of its cell, or -1. None if the cells are dots.
    pixels: np.ndarray | None
    #: The x and y of each dot.
    dots: np.ndarray | None = None
    #: What lies along x and y. None where their numbers would tell a reader nothing.
    titles: tuple[str, str] | None = None
    #: How much longer a unit of y is drawn than one of x.
    aspect: float = 1
    #: Which way is up, in words.
    note: str = ""

    @property
    def shape(self) -> float:
        """The height for a width of 1."""
        left, right, bottom, top = self.extent
        return self.aspect * abs(top - bottom) / abs(right - left)

    def draw(self, axes: Axes, values: np.ndarray, shading: Shading) -> ScalarMappable:
        flat = shading.finite(values).ravel()
        look: dict[str, Any] = {"cmap": shading.colours, "norm": shading.norm}
        if self.dots is not None:
            size = float(np.clip(6000 / len(flat), 4, 50))
            look |= {"edgecolors": "#555555", "linewidths": 0.3 * (size > 10), "plotnonfinite": True}
            drawn: Any = axes.scatter(self.dots[0], self.dots[1], size, flat, **look)
        else:
            assert self.pixels is not None
            drawn = axes.imshow(flat[self.pixels], extent=self.extent, origin="upper", interpolation="nearest", **look)
            if (self.pixels < 0).any():
                drawn.set_alpha((self.pixels >= 0).astype(float))
        axes.set(xlim=self.extent[:2], ylim=self.extent[2:], aspect=self.aspect)
        axes.spines[:].set(visible=True, color=NO_VALUE)
        axes.grid(False)
        return drawn


def canvas_of(data: xr.Dataset | xr.DataArray, cells: tuple[str, ...]) -> Canvas | None:
    """North, or the greater y, is up. With no coordinates, row 0 is. Points with no coordinates have no map."""
    sizes = {dim: data.sizes[dim] for dim in cells}

    def known(name: str) -> np.ndarray | None:
        """A coordinate at every cell. Rows and columns that are only numbered have none."""
        one = data.coords.get(name)
        if one is None or (name in cells and not one.attrs) or not set(one.dims) <= set(cells):
            return None
        return np.asarray(one.variable.set_dims(sizes).values, float)

    lon, lat, x, y = map(known, ("lon", "lat", "x", "y"))
    is_plain = lon is not None and lat is not None and _are_rulers(lon, lat)
    if x is not None and y is not None and not is_plain:
        x_unit, y_unit = (str(data[name].attrs.get("units", "")).replace("degrees", "degrees ") for name in "xy")
        titles = (with_unit("x", x_unit.strip()), with_unit("y", y_unit.strip()))
        return replace(_canvas(x, y), titles=titles, note="the y axis points up")
    if lon is not None and lat is not None:
        return _on_earth(lon, lat, is_plain)
    if len(cells) == 1:
        return None
    rows, columns = np.indices(tuple(sizes.values()), float)
    if lat is not None:
        return replace(_canvas(columns, lat, fill=True), titles=("column", _DEGREES[1]), note="north is up")
    left, right, bottom, top = (canvas := _canvas(columns, -rows)).extent
    return replace(canvas, extent=(left, right, -bottom, -top), titles=("column", "row"), note="row 0 is at the top")


def _are_rulers(x: np.ndarray, y: np.ndarray) -> bool:
    return x.ndim == 2 and bool((x == x[:1]).all() and (y == y[:, :1]).all())


def _on_earth(lon: np.ndarray, lat: np.ndarray, is_plain: bool) -> Canvas:
    around = np.unique(lon[np.isfinite(lon)] % 360)
    gaps = np.diff(around, append=around[0] + 360)
    if not is_plain and gaps.max() < 90 and (np.nanmin(lat) > 0 or np.nanmax(lat) < 0):
        # Polar stereographic, with Greenwich below the North Pole and above the South Pole.
        is_north, radius, angle = np.nanmin(lat) > 0, np.tan(np.deg2rad(90 - np.abs(lat)) / 2), np.deg2rad(lon)
        spots = radius * (np.sin(angle) + 1j * np.cos(angle) * (-1 if is_north else 1))
        if spots.ndim == 2 and (along_rows := np.nansum(np.diff(spots))):
            # Turned by the least angle that makes the rows level.
            spots *= np.exp(-0.5j * np.angle(along_rows**2))
        canvas = _canvas(spots.real, spots.imag)
        return replace(canvas, note=f"seen from above the {'North' if is_north else 'South'} Pole")
    # A region that crosses the end of its longitudes is cut at its widest gap instead.
    if gaps.max() > 1.5 * (360 - (np.nanmax(lon) - np.nanmin(lon))) + 10:
        west = (around[(gaps.argmax() + 1) % len(around)] + 180) % 360 - 180
        lon = west + (lon - west + 1e-6) % 360 - 1e-6
    middle = np.deg2rad((np.nanmin(lat) + np.nanmax(lat)) / 2)
    span = f"{np.nanmin(lat):.4g} to {np.nanmax(lat):.4g}°N and {np.nanmin(lon):.4g} to {np.nanmax(lon):.4g}°E"
    note = f"north is up, and the cells lie from {span}"
    return replace(_canvas(lon, lat), titles=_DEGREES, aspect=1 / max(np.cos(middle), 0.4), note=note)


def _canvas(x: np.ndarray, y: np.ndarray, fill: bool = False) -> Canvas:
    if _are_rulers(x, y):
        (columns, left, right), (rows, bottom, top) = _along_ruler(x[0]), _along_ruler(y[:, 0])
        aspect = (right - left) / (top - bottom) * x.shape[0] / x.shape[1] if fill else 1
        return Canvas((left, right, bottom, top), rows[::-1, None] * x.shape[1] + columns, aspect=aspect)
    spots = np.stack([x.ravel(), y.ravel()])
    low, high = np.nanmin(spots, 1), np.nanmax(spots, 1)
    margin = (0.05 if x.ndim == 1 else 1 / min(x.shape)) * ((high - low).max() or 20)
    (left, bottom), (right, top) = low - margin, high + margin
    if x.ndim == 1 and x.size <= _MOST_DOTS:
        return Canvas((left, right, bottom, top), None, spots)
    step = max(right - left, top - bottom) / _PIXELS
    columns, rows = np.arange(left, right, step), np.arange(top, bottom, -step)
    pixels = _nearest(spots.T, np.stack(np.meshgrid(columns + step / 2, rows - step / 2), -1))
    return Canvas((left, left + step * len(columns), top - step * len(rows), top), pixels)


def _along_ruler(centres: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The cell of each pixel, from the lowest position to the highest, and those two ends."""
    order = np.argsort(centres)
    steps = np.diff(ordered := centres[order])
    first, last = (steps[0], steps[-1]) if steps.any() else (1, 1)
    low, high = float(ordered[0] - first / 2), float(ordered[-1] + last / 2)
    if np.allclose(steps, first, rtol=0.02):
        return order, low, high
    count = max(_PIXELS, len(order))
    middles = low + (np.arange(count) + 0.5) * (high - low) / count
    return order[np.searchsorted(ordered[:-1] + steps / 2, middles)], low, high


def _nearest(spots: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The spot nearest to each pixel, or -1 for a pixel that is farther off than that spot's neighbours."""
    from scipy.spatial import KDTree

    kept = np.flatnonzero(np.isfinite(spots).all(1))
    tree = KDTree(spots[kept], balanced_tree=False)
    distances, found = tree.query(pixels, workers=-1)
    hit, inverse = np.unique(found, return_inverse=True)
    reach = 0.6 * tree.query(tree.data[hit], [min(9, len(kept))], workers=-1)[0][:, 0]
    return np.where(distances <= reach[inverse], kept[found], -1)
