"""Which cell of one variable is which cell of another, by their coordinates.

A pairing is an array with the reference's shape, holding flat positions in the other, and -1 where that has no cell.
"""

from typing import Any

import numpy as np
import pandas as pd

from stfmetrics.files.places import Places

# Two positions are one cell within this share of the spacing, but never beyond 0.02 degrees.
_SAME_CELL, _FARTHEST = 0.1, np.deg2rad(0.02)
_ROUNDING = 4 * np.finfo(np.float32).eps


def can_compare(own: Places, reference: Places) -> bool:
    """False if the two have no kind of coordinate in common, so that only positions can pair their cells."""
    has_rulers = any(ours and theirs for ours, theirs in zip(own.rulers, reference.rulers, strict=True))
    return has_rulers or (own.has_degrees and reference.has_degrees) or bool(own.point_names and reference.point_names)


def pair_cells(own: Places, reference: Places) -> np.ndarray | None:
    """None unless one of the two holds the other's cells, or they name some of the same stations."""
    same_order = np.arange(own.size).reshape(reference.shape) if own.size == reference.size else None
    if own.signature == reference.signature or not can_compare(own, reference):
        return same_order if own.shape == reference.shape or own.size == 1 else None
    on_sphere = own.has_degrees and reference.has_degrees
    if own.point_names and reference.point_names and (names := pd.Index(own.point_names)).is_unique:
        index = names.get_indexer(reference.point_names)
        # A number may only count the points, so coordinates overrule it.
        is_counted = on_sphere and all(map(str.isdecimal, own.point_names))
        if index.max() >= 0 and (not is_counted or (_nested(index, own) and places_agree(own, reference, index, 1))):
            return index
    if own.is_points or reference.is_points:
        if on_sphere and same_order is not None and places_agree(own, reference, same_order, 0):
            return same_order
        return _by_position(own, reference)
    rows, columns = (_along(own, reference, position) for position in (0, 1))
    index = None
    if rows is not None and columns is not None:
        index = np.where((rows[:, None] < 0) | (columns < 0), -1, rows[:, None] * own.shape[1] + columns)
    if on_sphere and not (own.is_geographic and reference.is_geographic):
        # Rulers in km are exact, and the degrees beside them may be rounded, or on another ellipsoid.
        share = 0.5 if own.ruler_units(0) and reference.ruler_units(0) else _SAME_CELL
        if index is None or not places_agree(own, reference, index, share):
            index = _by_position(own, reference)
    return index if index is not None and _is_crop(index, own) else None


def _along(own: Places, reference: Places, position: int) -> np.ndarray | None:
    ours, theirs = own.ruler(position, reference), reference.ruler(position)
    size = own.shape[position]
    if ours is None or theirs is None or (_only_counts(own, position) and _only_counts(reference, position)):
        if ours is not None and theirs is not None and np.array_equal(ours, theirs[::-1]):
            return np.arange(size)[::-1]
        return np.arange(size) if size == reference.shape[position] else None
    steps = np.concatenate([np.diff(np.unique(values)) for values in (ours, theirs)])
    tolerance = _SAME_CELL * (steps.min() if len(steps) else 0.1) + _ROUNDING * np.abs(theirs).max()
    if position == 1 and (own.is_geographic or reference.is_geographic):
        ours, theirs = ((values + tolerance) % 360 for values in (ours, theirs))
    values, first = np.unique(ours, return_index=True)
    found = pd.Index(values).get_indexer(theirs, method="nearest", tolerance=tolerance)
    return np.where(found < 0, -1, first[found])


def _only_counts(places: Places, position: int) -> bool:
    values = np.sort(places.ruler(position))
    is_bare = not places.ruler_units(position) and not places.is_geographic
    return is_bare and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _nested(index: np.ndarray, own: Places) -> bool:
    """Whether one of the two has all the other's cells."""
    return bool(np.count_nonzero(index >= 0) >= min(index.size, own.size))


def _is_crop(index: np.ndarray, own: Places) -> bool:
    """Whether one grid is a block of the other, and not every other row of it, or a block that overlaps it."""
    found = index >= 0
    if found.all() and index.size == own.size:
        return True
    if not _nested(index, own):
        return False
    rows, columns = bounding_block(found)
    block = index[np.ix_(rows, columns)]
    moves = [np.abs(np.diff(part, axis=axis)) for part in np.divmod(block, own.shape[1]) for axis in (0, 1)]
    return bool((block >= 0).all()) and all(np.isin(move, (0, 1, own.shape[1] - 1)).all() for move in moves)


def bounding_block(found: np.ndarray) -> list[np.ndarray]:
    """The rows and the columns that hold a map's true cells. The columns may run over the grid's seam."""
    rows, columns = np.flatnonzero(found.any(1)), np.flatnonzero(found.any(0))
    first, last, width, gaps = columns[0], columns[-1], found.shape[1], np.diff(columns)
    if first == 0 and last == width - 1 and (gaps > 1).sum() == 1:
        first, last = columns[gaps.argmax() + 1], columns[gaps.argmax()] + width
    return [np.arange(rows[0], rows[-1] + 1), np.arange(first, last + 1) % width]


def positions(places: Places, on_sphere: bool, like: Places, cells: np.ndarray | None = None) -> np.ndarray:
    """(cell, 3) on the unit sphere, or (cell, 2) on the plane, for some flat positions or all."""
    pair: list[Any] = (
        [places.latitude, places.longitude] if on_sphere else [places.ruler(axis, like) for axis in (0, 1)]
    )
    if not on_sphere and not places.is_points:
        pair[0] = pair[0][:, None]
    where = ... if cells is None else np.unravel_index(cells, places.shape)
    y, x = (np.broadcast_to(np.asarray(values, float), places.shape)[where].ravel() for values in pair)
    if not on_sphere:
        return np.stack([y, x], 1)
    y, x = np.deg2rad(y), np.deg2rad(x)
    return np.stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)], 1)


def places_agree(own: Places, reference: Places, index: np.ndarray, share: float) -> bool:
    """Whether paired cells have the same latitude and longitude, to a share of the spacing."""
    cells = np.flatnonzero(index >= 0)
    cells = cells if reference.is_points else cells[:: len(cells) // 20_000 + 1]
    paired = index.ravel()[cells]
    ours = positions(own, True, own, paired)
    tolerance = share * _FARTHEST
    if not own.is_points and own.size > 1:
        beside = positions(own, True, own, np.where(paired % own.shape[1], paired - 1, (paired + 1) % own.size))
        tolerance = share * np.nanmedian(np.linalg.norm(ours - beside, axis=1)) if len(cells) else 0
    gaps = np.linalg.norm(ours - positions(reference, True, reference, cells), axis=1)
    return len(cells) > 0 and not (gaps > tolerance + _ROUNDING).any()


def _by_position(own: Places, reference: Places) -> np.ndarray | None:
    from scipy.spatial import KDTree

    on_sphere = own.has_degrees and reference.has_degrees
    if not on_sphere and not (all(own.rulers) and all(reference.rulers)):
        return None
    # Cells without coordinates go far away, each side's to a different place.
    ours = np.nan_to_num(positions(own, on_sphere, reference), nan=1e30)
    theirs = np.nan_to_num(positions(reference, on_sphere, reference), nan=-1e30)
    distances, nearest = KDTree(ours).query(theirs, 2)
    spacing = np.minimum(distances[:, 1], KDTree(theirs).query(theirs, 2)[0][:, 1])
    tolerance = np.minimum(_SAME_CELL * spacing, _FARTHEST if on_sphere else np.finfo(float).max)
    found = distances[:, 0] <= tolerance + _ROUNDING * np.abs(theirs).max(1)
    if own.is_points and reference.is_points and (spacing[found] <= _ROUNDING).any():
        raise ValueError(
            f"Two points of {own.stored.path} or {reference.stored.path} are in one place, so they cannot be paired. "
            "Name the stations in both files, or put them in the same order."
        )
    index = np.where(found, nearest[:, 0], -1).reshape(reference.shape)
    return index if _nested(index, own) else None
