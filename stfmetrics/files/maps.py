"""Masks, weights and regions from files, on the truth's grid."""

import numpy as np
import xarray as xr

from stfmetrics.files.axes import Axes, find_roles, grid_dims
from stfmetrics.files.grid import Grid
from stfmetrics.files.location import Location
from stfmetrics.files.stores import Stored, decode, main_variables, open_variable, open_variables


def open_map(text: str) -> Stored:
    location = _one_file(text)
    return open_variable(location.paths[0], location.variable)


def _one_file(text: str) -> Location:
    location = Location.parse(text)
    if len(location.paths) > 1:
        raise ValueError(f"{location} must be one file. Narrow the pattern.")
    return location


def _layers(stored: Stored, reference: Grid) -> tuple[np.ndarray, list[str] | None]:
    """A variable as (layer, H, W), and the labels of the layers."""
    roles = find_roles(stored)
    dims = grid_dims(stored, roles) or dict(zip("HW", stored.dims[-2:], strict=False))
    others = [dim for dim, size in stored.sizes.items() if dim not in dims.values() and size > 1]
    if len(dims) < 2 or len(others) > 1:
        raise ValueError(f"{stored.path}:{stored.name} has shape {stored.shape}, and must be a map of the grid.")
    coordinates = {role: name for role, name in roles.items() if name in stored.neighbours and role != "channel"}
    grid = Grid(stored, Axes(dims | dict(zip("C", others, strict=False)), coordinates))
    variable = decode(xr.Variable(stored.dims, stored.read(), dict(stored.attrs)))
    values = variable.transpose(..., *dims.values()).values.reshape(-1, *grid.shape)
    return np.ascontiguousarray(grid.order_like(reference)(values)), grid.channels


def read_map(stored: Stored, reference: Grid) -> np.ndarray:
    values, _ = _layers(stored, reference)
    if len(values) > 1:
        raise ValueError(f"{stored.path}:{stored.name} holds {len(values)} maps, where one is needed.")
    return values[0]


def as_mask(values: np.ndarray, stored: Stored) -> np.ndarray:
    """True on 1. A missing cell is False."""
    if not np.isin(np.nan_to_num(values), (0, 1)).all():
        raise ValueError(f"{stored.path}:{stored.name} must hold only 1 and 0 to be a mask. Save a comparison of it.")
    return values == 1


def read_scored_cells(text: str, reference: Grid) -> np.ndarray:
    stored = open_map(text)
    names = f"{stored.name} {stored.attrs.get('standard_name', '')}".lower().replace("_", " ").split()
    if {"land", "landmask", "lsm"} & set(names):
        raise ValueError(
            f"--mask is 1 where cells are scored, and {stored.path}:{stored.name} looks like a land mask. Pass "
            f"--set land_mask={text} to leave out its cells that are 1, or --set mask={text} to score only those."
        )
    return as_mask(read_map(stored, reference), stored)


def read_regions(text: str, reference: Grid) -> dict[str, np.ndarray]:
    """From a map of region numbers, from masks along a labelled axis, or from one mask in each variable."""
    location = _one_file(text)
    variables = [open_map(text)] if location.variable else main_variables(open_variables(location.paths[0]))
    regions: list[tuple[str, np.ndarray]] = []
    for stored in variables:
        values, labels = _layers(stored, reference)
        if len(values) > 1:
            regions += zip(labels or map(str, range(len(values))), as_mask(values, stored), strict=True)
        elif len(variables) > 1 or ("flag_values" not in stored.attrs and np.isin(np.nan_to_num(values), (0, 1)).all()):
            regions.append((stored.name, as_mask(values[0], stored)))
        else:
            regions += _numbered_regions(stored, values[0])
    if len(dict(regions)) < len(regions):
        raise ValueError(f"Two regions in {location} have the same name. Rename one, or pick a variable.")
    return dict(regions)


def _numbered_regions(stored: Stored, numbers: np.ndarray) -> list[tuple[str, np.ndarray]]:
    present = np.unique(numbers[np.isfinite(numbers)])
    if (present % 1).any():
        raise ValueError(f"{stored.path}:{stored.name} must hold whole numbers, one for each region.")
    codes, meanings = np.ravel(stored.attrs.get("flag_values", [])), str(stored.attrs.get("flag_meanings", "")).split()
    if meanings and len(codes) != len(meanings):
        raise ValueError(f"{stored.path}:{stored.name} needs one word in `flag_meanings` for each of `flag_values`.")
    names = dict(zip(codes, meanings, strict=False))
    return [(names.get(number, f"{number:g}"), numbers == number) for number in present]
