"""One variable of a netCDF, Zarr, HDF5 or NumPy file, as it is stored, and read only on demand."""

import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stfmetrics.files.classic import require_whole

Key = tuple[slice, ...]
# Attributes by which CF marks other variables as helpers of this one.
_HELPER_ATTRIBUTES = ("coordinates", "bounds", "ancillary_variables", "cell_measures", "grid_mapping")
# Each open netCDF file has a chunk cache of its own.
_MOST_OPEN_FILES = 8
_opened: ContextVar[ExitStack] = ContextVar("opened")


@dataclass(frozen=True, eq=False)
class Stored:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Key], np.ndarray]
    #: None for a file without axis names.
    names: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    chunks: tuple[int, ...] | None = None
    #: The whole file, not decoded, for its coordinates.
    dataset: xr.Dataset = field(default_factory=xr.Dataset)

    @property
    def dims(self) -> tuple[str, ...]:
        return self.names or tuple(f"axis {position}" for position in range(len(self.shape)))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def neighbours(self) -> dict[str, xr.Variable]:
        """The file's other variables that lie along this one's axes."""
        variables = self.dataset.variables.items()
        return {str(name): one for name, one in variables if name != self.name and set(one.dims) <= set(self.dims)}

    def read(self, key: Key = ()) -> np.ndarray:
        with reading(self.path):
            return self.fetch(key)

    def decoded(self, name: str) -> xr.Variable:
        """A neighbour in memory, with fill values, packing and dates decoded."""
        with reading(self.path):
            variable = self.dataset.variables[name].to_base_variable().compute()
        try:
            return decode(variable)
        except (ValueError, OverflowError, TypeError) as error:
            raise ValueError(
                f"Cannot decode {name!r} in {self.path}, whose units are {variable.attrs.get('units')!r}. Dates need "
                "units such as 'days since 2000-01-01' and a CF calendar, and leads units such as 'hours'."
            ) from error


def decode(variable: xr.Variable) -> xr.Variable:
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        alone = xr.Dataset({"values": variable.to_base_variable()})
        return xr.decode_cf(alone, decode_timedelta=False, decode_coords=False)["values"].variable.load()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever its library raises."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(
            f"Cannot read {path}: {str(error).rstrip('.')}. It may be cut off or damaged. "
            "It must be netCDF, Zarr, HDF5 (.h5), .npy or .npz."
        ) from error


@contextmanager
def closing_files() -> Iterator[None]:
    """Close the files that are opened within. netCDF locks an open file against writing."""
    with ExitStack() as stack, xr.set_options(file_cache_maxsize=_MOST_OPEN_FILES):
        stack.callback(_opened.reset, _opened.set(stack))
        stack.callback(_npz_array.cache_clear)
        yield


def open_variables(path: Path) -> dict[str, Stored]:
    """Every numeric variable of a file, apart from the coordinates of its axes."""
    openers = {".npy": _open_npy, ".npz": _open_npz, ".h5": _open_hdf5, ".hdf5": _open_hdf5, ".hdf": _open_hdf5}
    if path.is_dir() and not any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray")):
        raise ValueError(f"{path} is a folder, and not a Zarr store. Give a quoted pattern, such as '{path}/*.nc'.")
    with reading(path):
        variables = openers.get(path.suffix.lower(), _open_labelled)(path)
    return {one.name: one for one in variables if one.dtype.kind in "biuf" and one.shape}


def main_variables(variables: Mapping[str, Stored]) -> list[Stored]:
    """The variables with the most axes, among those that are not coordinates or helpers of another."""
    helpers: set[str] = set()
    for one in variables.values():
        for attrs in (one.attrs, one.dataset.attrs, *(axis.attrs for axis in one.dataset.coords.values())):
            helpers.update(*(str(attrs.get(name, "")).split() for name in _HELPER_ATTRIBUTES))
    rest = [one for name, one in variables.items() if name not in helpers]
    most = max((len(one.shape) for one in rest), default=0)
    return [one for one in rest if len(one.shape) == most]


def open_variable(path: Path, name: str | None, standard_names: Collection[str] = ()) -> Stored:
    """The named variable, or else the file's only main one, or the only one with one of `standard_names`."""
    variables = open_variables(path)
    if not variables:
        raise ValueError(f"{path} holds no numbers to score. In netCDF and Zarr, only the root group is read.")
    if name is not None:
        if name.lstrip("/") not in variables:
            raise ValueError(f"{path} has no variable {name!r}. It has: {', '.join(variables)}.")
        found = [variables[name.lstrip("/")]]
    else:
        found = main_variables(variables)
        found = [one for one in found if one.attrs.get("standard_name") in standard_names] or found
    if not found or not math.prod(found[0].shape):
        raise ValueError(f"{path} holds no numbers to score.")
    if len(found) > 1:
        names = [one.name for one in found]
        raise ValueError(f"{path} has several variables: {', '.join(names)}. Pick one, as in {path}:{names[0]}.")
    return found[0]


def _open_labelled(path: Path) -> list[Stored]:
    # xarray would report a missing library as an unknown engine.
    import_module("zarr" if path.is_dir() else "netCDF4")
    options: dict[str, Any] = {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
    dataset = xr.open_dataset(path, decode_cf=False, cache=False, create_default_indexes=False, **options)
    if (stack := _opened.get(None)) is not None:
        stack.enter_context(dataset)
    if not path.is_dir():
        require_whole(path)
    found = []
    for name, array in dataset.data_vars.items():
        variable, attrs = array.variable, dict(array.attrs)
        if not path.is_dir() and variable.dtype.itemsize > 1 and variable.dtype.kind in "if":
            import netCDF4

            # What netCDF puts in cells that were never written.
            attrs.setdefault("_FillValue", netCDF4.default_fillvals[variable.dtype.str[1:]])
        chunks = variable.encoding.get("chunksizes") or variable.encoding.get("chunks")
        fetch, names = partial(_fetch_labelled, variable), tuple(map(str, variable.dims))
        found.append(Stored(path, str(name), variable.shape, variable.dtype, fetch, names, attrs, chunks, dataset))
    return found


def _fetch_labelled(variable: xr.Variable, key: Key) -> np.ndarray:
    return variable[key].values


def _open_hdf5(path: Path) -> list[Stored]:
    import h5py

    def fetch(name: str, key: Key) -> np.ndarray:
        with h5py.File(path) as file:
            return file[name][key]

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        arrays = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        # Dimension scales are how netCDF-4 stores coordinates.
        if not any(array.is_scale for name, array in arrays.items() if "/" not in name):
            return [
                Stored(path, name, one.shape, one.dtype, partial(fetch, name), None, _text(one.attrs), one.chunks)
                for name, one in arrays.items()
            ]
    return _open_labelled(path)


def _text(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in attrs.items()
    }


def _open_npy(path: Path) -> list[Stored]:
    # Mapped anew for each read, since the pages of a lasting map would count as this process's memory.
    def fetch(key: Key) -> np.ndarray:
        return np.array(np.load(path, mmap_mode="r")[key])

    array = np.load(path, mmap_mode="r")
    return [Stored(path, path.stem, array.shape, array.dtype, fetch)]


@lru_cache(maxsize=4)
def _npz_array(path: Path, changed: int, name: str) -> np.ndarray:
    with np.load(path) as archive:
        return archive[name]


def _open_npz(path: Path) -> list[Stored]:
    load = partial(_npz_array, path.absolute(), path.stat().st_mtime_ns)

    def fetch(name: str, key: Key) -> np.ndarray:
        return load(name)[key].copy()

    with np.load(path) as archive:
        return [Stored(path, name, load(name).shape, load(name).dtype, partial(fetch, name)) for name in archive]
