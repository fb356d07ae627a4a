"""Weights that take a forecast to the truth's grid or stations, from SciPy's splines, triangles and trees."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from stfmetrics.files.pairing import places_agree, positions
from stfmetrics.files.places import Places, edges

Method = Literal["nearest", "linear", "conservative"]
# A smaller weight is rounding, and would let a missing neighbour spoil a cell.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True, eq=False)
class Regridder:
    #: Sparse (new, old): one for the flattened cells, or one for the rows and one for the columns.
    weights: list[Any]
    #: The new cells that the old ones reach. The others get an arbitrary old cell's value.
    covered: np.ndarray

    def cropped(self, crop: list[np.ndarray]) -> "Regridder":
        kept = np.ix_(*crop)
        if len(self.weights) == 1:
            crop = [np.arange(self.covered.size).reshape(self.covered.shape)[kept].ravel()]
        return Regridder([matrix[rows] for matrix, rows in zip(self.weights, crop, strict=True)], self.covered[kept])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(frame, old cells) to (frame, *new cells), a frame at a time so that it stays in the cache."""
        result = np.empty((len(values), *self.covered.shape), np.result_type(values.dtype, np.float32))
        first, *second = (matrix.astype(result.dtype, copy=False) for matrix in self.weights)

        def regrid(frames: np.ndarray, outs: np.ndarray) -> None:
            for frame, out in zip(frames, outs, strict=True):
                if second:
                    out[...] = (second[0] @ (first @ frame.reshape(first.shape[1], -1)).T).T
                else:
                    out[...] = (first @ frame).reshape(out.shape)

        with ThreadPoolExecutor(threads := min(torch.get_num_threads(), len(values))) as pool:
            list(pool.map(regrid, np.array_split(values, threads), np.array_split(result, threads)))
        return result


def make_regridder(own: Places, reference: Places, method: Method) -> Regridder:
    paths = f"{own.stored.path} to {reference.stored.path}"
    on_sphere = own.has_degrees and reference.has_degrees
    on_plane = all(own.rulers) and all(reference.rulers) and not own.is_geographic and not reference.is_geographic
    if on_plane and on_sphere:
        # The rulers serve only if both are on one projection.
        on_plane = not own.is_points and _share_a_plane(own, reference)
    elif on_plane:
        on_plane = all(places.ruler_units(0) for places in (own, reference))
    if not (on_plane or on_sphere) or own.size < 2:
        raise ValueError(
            f"Cannot regrid {paths}: both need latitudes and longitudes, or both y and x with units, on one projection."
        )
    is_straight = not own.is_points and min(own.shape) > 1 and (on_plane or own.is_geographic)
    if method == "conservative" and not (is_straight and _has_straight_rulers(reference, not on_plane)):
        raise ValueError(
            f"--regrid conservative needs two latitude-longitude grids, or two on one projection, to take {paths}. "
            "Pass --regrid linear or --regrid nearest."
        )
    if is_straight:
        return _on_rulers(own, reference, method, not on_plane)
    return (_on_mesh if own.is_points or min(own.shape) < 2 else _on_curved_grid)(own, reference, method, not on_plane)


def _share_a_plane(own: Places, reference: Places) -> bool:
    nearest = _on_rulers(own, reference, "nearest", False)
    cells = nearest(np.arange(own.size, dtype=float)[None])[0].round().astype(int)
    return places_agree(own, reference, np.where(nearest.covered, cells, -1), 1.5)


def _has_straight_rulers(places: Places, on_sphere: bool) -> bool:
    return not places.is_points and min(places.shape) > 1 and (places.is_geographic or not on_sphere)


def _finished(matrix: Any) -> tuple[Any, np.ndarray]:
    """Rows that add up to 1, and which of them did so already."""
    from scipy import sparse

    matrix = sparse.csr_array(matrix)
    covered = matrix.sum(1) > 1 - 10 * _NEGLIGIBLE
    largest = matrix.max(1).toarray().ravel().repeat(np.diff(matrix.indptr))
    matrix.data[matrix.data < _NEGLIGIBLE * largest] = 0
    outside = np.flatnonzero(~covered)
    matrix = matrix + sparse.csr_array((np.ones(len(outside)), (outside, 0 * outside)), matrix.shape)
    matrix = (sparse.diags_array(1 / matrix.sum(1)) @ matrix).astype(np.float32)
    matrix.eliminate_zeros()
    # Narrow indices are read faster.
    narrow = np.promote_types(np.int32, np.min_scalar_type(-max(matrix.nnz, matrix.shape[1])))
    parts = (matrix.data, matrix.indices.astype(narrow), matrix.indptr.astype(narrow))
    return sparse.csr_array(parts, matrix.shape), covered


def _on_rulers(own: Places, reference: Places, method: Method, on_sphere: bool) -> Regridder:
    """From a grid whose rows and columns are straight, one axis at a time."""
    is_straight = _has_straight_rulers(reference, on_sphere)
    new = [reference.ruler(axis) for axis in (0, 1)]
    if on_sphere and not is_straight:
        new = [
            np.broadcast_to(np.asarray(x, float), reference.shape) for x in (reference.latitude, reference.longitude)
        ]
    elif not is_straight and not reference.is_points:
        new = list(np.meshgrid(*new, indexing="ij"))
    kinds = ("latitude", "longitude") if on_sphere else ("length", "length")
    rows, columns = (
        _axis_weights(own.ruler(axis, reference), new[axis].ravel(), method, kinds[axis]) for axis in (0, 1)
    )
    if not is_straight:
        return _cell_by_cell(rows, columns, reference.shape)
    (rows, in_rows), (columns, in_columns) = _finished(rows), _finished(columns)
    return Regridder([rows, columns], np.outer(in_rows, in_columns))


def _cell_by_cell(rows: Any, columns: Any, shape: tuple[int, ...]) -> Regridder:
    """Each new cell's weights are the outer product of its weights along the rows and along the columns."""
    from scipy import sparse

    down = rows.tocoo()
    across = sparse.csr_array(columns)[down.row].tocoo()
    old = down.col[across.row].astype(np.int64) * columns.shape[1] + across.col
    entries = (down.data[across.row] * across.data, (down.row[across.row], old))
    matrix, covered = _finished(sparse.csr_array(entries, (rows.shape[0], rows.shape[1] * columns.shape[1])))
    return Regridder([matrix], covered.reshape(shape))


def _axis_weights(old: np.ndarray, new: np.ndarray, method: Method, kind: str) -> Any:
    from scipy import sparse
    from scipy.interpolate import BSpline

    size = len(old)
    if kind == "longitude":
        old, new = np.unwrap(old, period=360), np.unwrap(new, period=360) if method == "conservative" else new
    old, order = np.unique(old, return_index=True)
    low, high = np.sort([edges(new)[:-1], edges(new)[1:]], 0) if method == "conservative" else (new, new)
    if kind == "longitude":
        turns = 360 * np.round((new - (old[0] + old[-1]) / 2) / 360)
        new, low, high = new - turns, low - turns, high - turns
        if np.ptp(edges(old)) > 360 - np.diff(old).min() / 2:
            # The grid circles the globe, so it goes on at both ends.
            old, first = np.unique(np.r_[old, old - 360, old + 360].round(5), return_index=True)
            order = np.tile(order, 3)[first]
            near = slice(max(np.searchsorted(old, np.nanmin(low)) - 2, 0), np.searchsorted(old, np.nanmax(high)) + 2)
            old, order = old[near], order[near]
    if method == "conservative":
        # The area between two latitudes goes as the difference of their sines.
        walls, low, high = (
            np.sin(np.deg2rad(x.clip(-90, 90))) if kind == "latitude" else x for x in (edges(old), low, high)
        )
        integral = BSpline(walls, np.eye(len(old)), 0).antiderivative()
        shared = integral(high.clip(walls[0], walls[-1])) - integral(low.clip(walls[0], walls[-1]))
        weights = sparse.csr_array(shared / (high - low)[:, None])
    else:
        knots = edges(old) if method == "nearest" else np.r_[old[0], old, old[-1]]
        inside = np.nan_to_num(new).clip(knots[0], knots[-1])
        weights = BSpline.design_matrix(inside, knots, int(method == "linear"))
        weights = sparse.diags_array(1.0 * (np.abs(inside - new) <= 0.01 * np.diff(old).min())) @ weights
    return weights @ sparse.csr_array((np.ones(len(old)), (np.arange(len(old)), order)), (len(old), size))


def _on_curved_grid(own: Places, reference: Places, method: Method, on_sphere: bool) -> Regridder:
    """Each new place becomes a fractional row and column, from the nearest cell and the grid's slopes there."""
    from scipy.spatial import KDTree

    old, new = positions(own, on_sphere, reference), positions(reference, on_sphere, reference)
    nearest = KDTree(np.nan_to_num(old, nan=1e30)).query(np.nan_to_num(new), workers=-1)[1]
    down, across = (
        slope.reshape(old.shape)[nearest] for slope in np.gradient(old.reshape(*own.shape, -1), axis=(0, 1))
    )
    away = new - old[nearest]
    pairs = ((down, down), (down, across), (across, across), (down, away), (across, away))
    dd, da, aa, dw, aw = (np.einsum("nk,nk->n", *pair) for pair in pairs)
    # Least squares, damped a little for the pole, where a row's cells coincide.
    dd, aa = dd + 1e-9 * aa, aa + 1e-9 * dd
    with np.errstate(invalid="ignore", divide="ignore"):
        moves = np.array([aa * dw - da * aw, dd * aw - da * dw]) / (dd * aa - da**2)
    # The far side of the globe also lies straight over some cell.
    moves[:, np.einsum("nk,nk->n", away, away) > dd + aa] = np.nan
    wanted = np.unravel_index(nearest, own.shape) + moves
    rows, columns = (
        _axis_weights(np.arange(size, dtype=float), place, method, "length")
        for size, place in zip(own.shape, wanted, strict=True)
    )
    return _cell_by_cell(rows, columns, reference.shape)


def _on_mesh(own: Places, reference: Places, method: Method, on_sphere: bool) -> Regridder:
    from scipy import sparse
    from scipy.spatial import Delaunay, KDTree

    old, new = positions(own, on_sphere, reference), positions(reference, on_sphere, reference)
    usable, placed = np.flatnonzero(np.isfinite(old).all(1)), np.isfinite(new).all(1)
    old, new = old[usable], np.nan_to_num(new)
    tree = KDTree(old)
    distances, nearest = tree.query(new, workers=-1)
    # A place is among the old points if it is nearer to one than that one's own neighbours are.
    reach = tree.query(old[nearest], [min(5, len(old))], workers=-1)[0][:, 0]
    inside = placed & (distances <= (0.75 if method == "nearest" else 1) * reach)
    corners, shares = nearest[:, None], np.ones((len(new), 1))
    if method == "linear":
        if on_sphere:
            # A stereographic map, centred on the places that are wanted, keeps the sphere's triangles.
            frame = np.linalg.svd(new[placed].mean(0, keepdims=True) + 1e-3)[2]
            frame[0] *= np.sign((new[placed] @ frame[0]).sum()) or 1
            old, new = ((x @ frame[1:].T) / (1 + x @ frame[:1].T).clip(1e-9) for x in (old, new))
        if len(old) < 3 or np.linalg.matrix_rank(old - old[0]) < 2:
            raise ValueError(f"The points of {own.stored.path} lie on one line. Pass --regrid nearest.")
        triangles = Delaunay(old)
        found = triangles.find_simplex(new, tol=1e-6)
        to_shares = triangles.transform[found]
        shares = np.einsum("nij,nj->ni", to_shares[:, :2], new - to_shares[:, 2])
        corners, shares = triangles.simplices[found], np.nan_to_num(np.c_[shares, 1 - shares.sum(1)])
        inside &= found >= 0
    rows = np.arange(len(new)).repeat(corners.shape[1])
    entries = ((shares * inside[:, None]).ravel(), (rows, usable[corners].ravel()))
    matrix, covered = _finished(sparse.csr_array(entries, (reference.size, own.size)))
    return Regridder([matrix], covered.reshape(reference.shape))
