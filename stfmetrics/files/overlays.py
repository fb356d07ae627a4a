"""Masks, weights, regions and climatologies from files, on the cells that are scored."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from stfmetrics.files import dates
from stfmetrics.files.axes import Axes, cell_dims, find_roles, with_coordinates
from stfmetrics.files.decoding import Decoder, Missing
from stfmetrics.files.domain import Domain
from stfmetrics.files.formats import Opener, main_variables
from stfmetrics.files.location import Location
from stfmetrics.files.places import Places, in_square_km
from stfmetrics.files.source import Source
from stfmetrics.files.stored import Stored
from stfmetrics.files.units import Conversion, units_of

_CYCLES = ("month", "dayofyear", "hour")


def _cell_axes(stored: Stored, roles: dict[str, str], count: int) -> dict[str, str]:
    """The axes of its cells by their names, or else its last `count`."""
    last = list(stored.sizes)[-count:]
    return cell_dims(stored, roles) or (
        dict(zip("P" if count == 1 else "HW", last, strict=True)) if len(last) == count else {}
    )


class Overlays:
    """Reads maps. Each is given as a location or an xarray object, with the option that names it in messages."""

    def __init__(self, opener: Opener, domain: Domain) -> None:
        self._opener, self._domain = opener, domain

    def mask(self, given: Any, option: str) -> np.ndarray:
        stored, values = self._single(given, option)
        names = f"{stored.name} {stored.variable.attrs.get('standard_name', '')}".lower().replace("_", " ").split()
        if option == "--mask" and {"land", "landmask", "lsm"} & set(names):
            text = given if isinstance(given, str) else "FILE"
            raise ValueError(
                f"--mask is 1 where cells are scored, and {stored.path}:{stored.name} looks like a land mask. Pass "
                f"--set land_mask={text} to leave out its cells that are 1, or --set mask={text} to score only those."
            )
        return _as_mask(values, stored)

    def weights(self, given: Any) -> np.ndarray:
        return np.nan_to_num(self._single(given, "--weights")[1])

    def areas(self, given: Any) -> np.ndarray:
        stored, values = self._single(given, "cell_area")
        return in_square_km(values, units_of(stored.variable.attrs) or "km2", stored.path)

    def regions(self, given: Any) -> dict[str, np.ndarray]:
        """From a map of region numbers, from masks along a labelled axis, or from masks by variable or in a dict."""
        if isinstance(given, dict):
            return {name: self.mask(one, f"--regions {name}") for name, one in given.items()}
        location = one_file(Location.of(given, "--regions"))
        if location.variable:
            variables = [self._opener.variable(location.items[0], location.pattern, location.variable)]
        else:
            variables = main_variables(self._opener.variables(location.items[0], location.pattern))
        regions: list[tuple[str, np.ndarray]] = []
        for stored in map(self._opener.close_later, variables):
            values, labels = self._layers(stored)
            is_mask = "flag_values" not in stored.variable.attrs and np.isin(np.nan_to_num(values), (0, 1)).all()
            if len(values) > 1:
                regions += zip(labels or map(str, range(len(values))), _as_mask(values, stored), strict=True)
            elif len(variables) > 1 or is_mask:
                regions.append((stored.name, _as_mask(values[0], stored)))
            else:
                regions += _numbered_regions(stored, values[0])
        if len(dict(regions)) < len(regions):
            raise ValueError(f"Two regions in {location} have the same name. Rename one, or pick a variable.")
        return dict(regions)

    def _single(self, given: Any, option: str) -> tuple[Stored, np.ndarray]:
        location = one_file(Location.of(given, option))
        stored = self._opener.close_later(self._opener.variable(location.items[0], location.pattern, location.variable))
        values, _ = self._layers(stored)
        if len(values) > 1:
            raise ValueError(f"{stored.path}:{stored.name} holds {len(values)} maps, where one is needed.")
        return stored, values[0]

    def _layers(self, stored: Stored) -> tuple[np.ndarray, list[str] | None]:
        """A variable as (layer, *cells), and the labels of the layers."""
        roles = {role: name for role, name in find_roles(stored).items() if role != "channel"}
        dims = _cell_axes(stored, roles, len(self._domain.shape))
        others = [dim for dim, size in stored.sizes.items() if dim not in dims.values() and size > 1]
        if not dims or len(others) > 1:
            raise ValueError(f"{stored.path}:{stored.name} has shape {stored.variable.shape}, and must be a map.")
        places = Places(stored, with_coordinates(stored, dims | dict(zip("C", others, strict=False)), roles))
        picker = self._domain.picker(places)
        raw = stored.read(dict(zip(places.dims, picker.window, strict=True)))
        raw = np.moveaxis(raw, [list(stored.sizes).index(dim) for dim in places.dims], range(-len(dims), 0))
        decode = Decoder(stored, Conversion(), Missing("ignore", keeps_flags=True))
        return decode(picker.pick(raw.reshape(1, 1, -1, *raw.shape[-len(dims) :])), False)[0, 0], places.channels


def one_file(location: Location) -> Location:
    if len(location.items) > 1:
        raise ValueError(f"{location} must be one file. Narrow the pattern.")
    return location


def _as_mask(values: np.ndarray, stored: Stored) -> np.ndarray:
    """True on 1. A missing cell is False."""
    if not np.isin(np.nan_to_num(values), (0, 1)).all():
        raise ValueError(f"{stored.path}:{stored.name} must hold only 1 and 0 to be a mask. Save a comparison of it.")
    return values == 1


def _numbered_regions(stored: Stored, numbers: np.ndarray) -> list[tuple[str, np.ndarray]]:
    present, attrs = np.unique(numbers[np.isfinite(numbers)]), stored.variable.attrs
    if (present % 1).any():
        raise ValueError(f"{stored.path}:{stored.name} must hold whole numbers, one for each region.")
    codes, meanings = np.ravel(attrs.get("flag_values", [])), str(attrs.get("flag_meanings", "")).split()
    if meanings and len(codes) != len(meanings):
        raise ValueError(f"{stored.path}:{stored.name} needs one word in `flag_meanings` for each of `flag_values`.")
    names = dict(zip(codes, meanings, strict=False))
    return [(names.get(number, f"{number:g}"), numbers == number) for number in present]


def climatology_axes(stored: Stored, cell_axes: int) -> Axes:
    """One map, or one for each month or day of the year, and perhaps for each hour."""
    roles = find_roles(stored)
    is_bare_map = not stored.has_axis_names and stored.variable.ndim == cell_axes
    dims = _cell_axes(stored, roles, cell_axes) if is_bare_map else cell_dims(stored, roles)
    cycles = [dim for dim in stored.sizes if dim in stored.neighbours and (dim in _CYCLES or dim == roles.get("time"))]
    dims |= zip("BT", (dim for dim in cycles if dim in _CYCLES or stored.sizes[dim] > 1), strict=False)
    if roles.get("channel") in stored.sizes:
        dims["C"] = roles["channel"]
    if any(size > 1 and dim not in dims.values() for dim, size in stored.sizes.items()):
        raise ValueError(
            f"{stored.path}, with axes {stored.sizes}, is not a climatology. --climatology takes one file, with the "
            "truth's grid, and at most two of the coordinates `month`, `dayofyear` and `hour`, or 12 monthly times."
        )
    return with_coordinates(stored, dims, roles)


def climatology_frames(source: Source, frames: np.ndarray, date_part: Callable[[np.ndarray, str], Any]) -> np.ndarray:
    """The climatology's frame for each of some of the truth's."""
    stored, found = source.sample, np.zeros(frames.shape, np.int64)
    for dim in source.forms[0].axes.along("BT"):
        coordinate, cycle = stored.neighbours[dim], dim if dim in _CYCLES else "month"
        if (wanted := date_part(frames, cycle)) is None:
            raise ValueError(f"{source.location} varies with {dim}, which needs dates. Give --climatology one map.")
        labels = stored.unpacked(coordinate)
        if dates.holds_dates(coordinate):
            labels = dates.date_part(*dates.decode_dates(labels, coordinate.attrs), cycle)
        if len(np.unique(labels)) < len(labels):
            raise ValueError(f"{source.location} has a {cycle} twice. Give --climatology a mean over the years.")
        places = pd.Index(labels).get_indexer(wanted.ravel()).reshape(frames.shape)
        if (places < 0).any():
            absent = wanted[places < 0][0]
            fix = " For 31 December of a leap year, repeat day 365 as day 366." * int(absent == 366)
            raise ValueError(f"{source.location} lacks {cycle} {absent}. Give --climatology them all.{fix}")
        found = found * len(labels) + places
    return found
