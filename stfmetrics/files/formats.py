"""Opens netCDF, Zarr, HDF5 and NumPy files, URLs and objects in memory, and picks the variable to score."""

import math
import re
import tempfile
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from stfmetrics.files import radar
from stfmetrics.files.classic import require_whole
from stfmetrics.files.grib import open_grib
from stfmetrics.files.location import is_url, shown, zarr_markers
from stfmetrics.files.stored import Refusal, Stored, hdf5_variable, numbered_axes, on_demand, plain_value, reading

# Attributes by which CF marks other variables as helpers of this one.
_HELPER_ATTRIBUTES = ("coordinates", "bounds", "ancillary_variables", "cell_measures", "grid_mapping")
#: A header takes a few kB to keep. Those of further files are read again.
MOST_KEPT_HEADERS = 2000
# Formats by their first bytes.
_SIGNATURES = {
    "classic netCDF": rb"CDF[\x01\x02\x05]",
    "HDF5": rb"(.{512})?\x89HDF",
    "npy": rb"\x93NUMPY",
    "a zip archive": rb"PK",
    "a TIFF or GeoTIFF": rb"II[*+]\0|MM\0[*+]",
    "HDF4": rb"\x0e\x03\x13\x01",
    "an image": rb"GIF8|\x89PNG|\xff\xd8\xff|P5\s",
    "compressed as a whole": rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd",
    "a Parquet table": rb"PAR1",
    "BUFR": rb".{0,80}BUFR",
    "GRIB": rb".*GRIB...[\x01\x02]",
    "empty": rb"\Z",
    "text": rb"[^\0]*\Z",
}


class Opener:
    """Opens the files of one run. A remote file is fetched once, and kept until the run ends."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup, self._copies = cleanup, dict[str, str]()
        self._npz_array = lru_cache(maxsize=4)(_npz_array)
        self._listings: dict[str, list[Stored]] = {}

    def variable(self, item: Any, role: str, name: str | None, standard_names: Collection[str] = ()) -> Stored:
        """The named variable, or else the file's only main one, or the only one with one of `standard_names`."""
        variables = self.variables(item, role, name)
        try:
            return _choose(variables, name, standard_names, isinstance(item, str))
        except ValueError:
            variables[0].close()
            raise

    def variables(self, item: Any, role: str, wanted: str | None = None) -> list[Stored]:
        """The numeric variables of a file, apart from the coordinates of its axes."""
        if isinstance(item, str) and any(one.name == wanted for one in self._listings.get(item, ())):
            return self._listings[item]
        path = shown(item) if isinstance(item, str) else role
        with reading(path):
            found = self._open(item, path, wanted) if isinstance(item, str) else _from_memory(item, path)
        usable = [one for one in found if one.variable.dtype.kind in "biuf" and one.variable.shape]
        if not usable:
            raise ValueError(f"{path} holds no numbers to score. In netCDF and Zarr, only the root group is read.")
        return usable

    def remember(self, item: Any, role: str, wanted: str | None) -> list[Stored]:
        """`variables`, kept so that the file's header is read once however many of them are scored."""
        variables = self.variables(item, role, wanted)
        self.close_later(variables[0]).close()
        if isinstance(item, str) and len(self._listings) < MOST_KEPT_HEADERS:
            self._listings[item] = variables
        return variables

    def close_later(self, stored: Stored) -> Stored:
        self._cleanup.callback(stored.close)
        return stored

    def local(self, item: str) -> str | None:
        """The path of a file or its copy, or None for a remote Zarr store, which is read chunk by chunk."""
        if is_url(item) and item not in self._copies:
            import fsspec

            system, path = fsspec.url_to_fs(item)
            if any(map(system.exists, zarr_markers(path))):
                return None
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stfmetrics-"))
            self._copies[item] = str(Path(folder, Path(shown(path)).name))
            system.get_file(path, self._copies[item])
        return self._copies.get(item, item)

    def _open(self, item: str, path: str, wanted: str | None) -> list[Stored]:
        if (local := self.local(item)) is None or Path(local).is_dir():
            if local and not any(Path(marker).exists() for marker in zarr_markers(local)):
                raise Refusal(
                    f"{path} is a folder, and not a Zarr store. Give a quoted pattern, such as '{path}/*.nc'."
                )
            return _open_zarr(item, path)
        with open(local, "rb") as file:
            head = file.read(1024)
        kind = next(
            (kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.S)), "in an unknown format"
        )
        if kind == "classic netCDF":
            require_whole(local)
        if kind == "classic netCDF" or (kind == "HDF5" and local.endswith(".nc")):
            return _open_netcdf(local, path)
        if kind == "a zip archive" and local.lower().endswith(".npz"):
            return _open_npz(local, path, self._npz_array)
        if kind == "npy":
            return _open_npy(local, path)
        openers = {"HDF5": _open_hdf5, "GRIB": open_grib}
        if kind not in openers:
            fix = "Unpack it first." if kind.startswith(("compressed", "a zip")) else ""
            raise Refusal(
                f"Cannot read {path}: it is {kind}. The formats are netCDF, Zarr, GRIB, HDF5, .npy and .npz. "
                + (fix or "For any other, open it with xarray in Python, and pass it to `stf.score`.")
            )
        return openers[kind](local, path, wanted)


def main_variables(variables: list[Stored]) -> list[Stored]:
    """The variables with the most axes, among those that are not coordinates or helpers of another."""
    rest = [one for one in variables if not one.is_helper]
    most = max((one.variable.ndim for one in rest), default=0)
    return [one for one in rest if one.variable.ndim == most]


def _choose(variables: list[Stored], name: str | None, standard_names: Collection[str], is_file: bool) -> Stored:
    path = variables[0].path
    if name is None:
        found = main_variables(variables)
        found = [one for one in found if one.variable.attrs.get("standard_name") in standard_names] or found
    elif not (found := [one for one in variables if name.lstrip("/") in (one.name, one.alias)]):
        raise ValueError(f"{path} has no variable {name!r}. It has: {', '.join(v.name for v in variables)}.")
    if not found or not found[0].variable.size:
        raise ValueError(f"{path} holds no numbers to score.")
    if len(found) > 1:
        names = [one.name for one in found]
        example = f"{path}:{names[0]}" if is_file else f"data[[{names[0]!r}]]"
        raise ValueError(f"{path} has several variables: {', '.join(names)}. Pick one, as in {example}.")
    return found[0]


def _labelled(path: str, variables: Mapping[Any, xr.Variable], helpers: Any, **shared: Any) -> list[Stored]:
    helpers = set(helpers)
    for one in variables.values():
        helpers.update(*(str(one.attrs.get(key, one.encoding.get(key, ""))).split() for key in _HELPER_ATTRIBUTES))
    return [
        Stored(path, str(name), one, variables, is_helper=name in helpers, **shared)
        for name, one in variables.items()
        if one.dims != (name,)
    ]


def _from_memory(given: Any, path: str) -> list[Stored]:
    if not isinstance(given, xr.DataArray | xr.Dataset):
        if not hasattr(given, "__array__"):
            raise Refusal(f"{path} must be a path, an xarray object or an array, not {type(given).__name__}.")
        values = np.asanyarray(given)
        return [Stored(path, "values", xr.Variable(numbered_axes(values.ndim), values), has_axis_names=False)]
    import netCDF4

    if isinstance(given, xr.DataArray):
        # Its name may be that of one of its coordinates.
        given = given.to_dataset(name="array" if given.name in (None, *given.coords) else given.name)
    # xarray leaves netCDF's default fill in what it reads. Only its netCDF readers note a `source`.
    from_netcdf = any("source" in one.encoding for one in given.data_vars.values())
    return _labelled(path, given.variables, given.coords, default_fills=netCDF4.default_fillvals if from_netcdf else {})


def _open_netcdf(local: str, path: str) -> list[Stored]:
    import netCDF4

    store = xr.backends.NetCDF4DataStore.open(local)
    variables, attrs = map(dict, store.load())
    for name, one in variables.items():
        if one.dtype == "S1" and one.ndim == 2:
            variables[name] = xr.Variable(one.dims[0], np.char.strip(netCDF4.chartostring(one.values)), one.attrs)
    helpers = str(attrs.get("coordinates", "")).split()
    return _labelled(path, variables, helpers, default_fills=netCDF4.default_fillvals, close=store.close)


def _open_zarr(url: str, path: str) -> list[Stored]:
    import zarr
    from xarray.backends.zarr import FillValueCoder

    def variable(array: Any) -> xr.Variable:
        attrs = dict(array.attrs)
        dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
        if str(attrs.get("_FillValue")).endswith("="):
            # xarray writes a float's bytes in base 64, since JSON has no NaN.
            attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
        if array.dtype.kind in "iuf" and array.fill_value:
            attrs.setdefault("_FillValue", array.fill_value)
        dtype = array.dtype if array.dtype.kind != "T" else object
        # Every variable asks for the coordinates, and in a remote store each time would be a request.
        is_axis, whole = list(dims or ()) == [array.basename], cache(lambda: array[:])
        fetch = lambda key: np.asarray((whole() if is_axis else array)[key], dtype)  # noqa: E731
        return on_demand(dims if dims and all(dims) else None, array.shape, dtype, fetch, attrs, array.chunks)

    def absent_chunks(array: Any) -> int:
        return 0 if is_url(url) else max(array.nchunks - array.nchunks_initialized, 0)

    # A local store is listed, since its consolidated metadata may be out of date.
    with warnings.catch_warnings(action="ignore"):
        node = zarr.open(url, mode="r")
        if isinstance(node, zarr.Group) and not is_url(url):
            node = zarr.open_group(url, mode="r", use_consolidated=False)
        arrays = dict(sorted(node.arrays())) if isinstance(node, zarr.Group) else {Path(path).stem: node}
    if not arrays and is_url(url):
        raise Refusal(f"{path} lists no arrays. On a web server, a Zarr store needs consolidated metadata.")
    found = []
    helpers = str(node.attrs.get("coordinates", "")).split()
    for one in _labelled(path, {name: variable(array) for name, array in arrays.items()}, helpers, is_thread_safe=True):
        array, named = arrays[one.name], "axis 0" not in one.sizes
        own = {"fill": array.fill_value, "absent_chunks": cache(partial(absent_chunks, array)), "has_axis_names": named}
        found.append(replace(one, others=one.others if named else {}, **own))
    return found


def _open_hdf5(local: str, path: str, wanted: str | None) -> list[Stored]:
    import h5py

    def stored(array: Any) -> Stored:
        absent = 0
        if array.chunks:
            chunks = math.prod(-(-size // step) for size, step in zip(array.shape, array.chunks, strict=True))
            absent = chunks - array.id.get_num_chunks()
        variable = hdf5_variable(None, array, {name: plain_value(x) for name, x in array.attrs.items()}, files)
        own: dict[str, Any] = {"fill": array.fillvalue, "absent_chunks": lambda: absent, "close": files.close}
        return Stored(path, array.name[1:], variable, has_axis_names=False, **own)

    files = xr.backends.CachingFileManager(h5py.File, local, mode="r")
    with ExitStack() as stack:
        file = stack.enter_context(closing(files)).acquire()
        if (found := radar.open_composite(files, path, wanted)) is None:
            names: list[str] = []
            file.visit(names.append)
            arrays = [one for one in map(file.get, names) if isinstance(one, h5py.Dataset) and one.size]
            # Dimension scales are how netCDF-4 stores coordinates.
            if not any(array.is_scale and array.parent == file for array in arrays):
                found = [stored(array) for array in arrays if array.dtype.kind in "biuf"]
        if found is not None:
            stack.pop_all()
            return found
    return _open_netcdf(local, path)


def _open_npy(local: str, path: str) -> list[Stored]:
    # Mapped anew for each read, since the pages of a lasting map would count as this process's memory.
    array = np.load(local, mmap_mode="r")
    mapped = partial(np.memmap, local, array.dtype, "r", array.offset, array.shape, "F" if np.isfortran(array) else "C")
    variable = on_demand(None, array.shape, array.dtype, lambda key: np.array(mapped()[key]))
    return [Stored(path, Path(path).stem, variable, has_axis_names=False)]


def _npz_array(local: str, name: str) -> np.ndarray:
    with np.load(local) as archive:
        return archive[name]


def _open_npz(local: str, path: str, load: Callable[[str, str], np.ndarray]) -> list[Stored]:
    def stored(name: str) -> Stored:
        array = load(local, name)
        variable = on_demand(None, array.shape, array.dtype, lambda key: load(local, name)[key].copy())
        return Stored(path, name, variable, has_axis_names=False)

    with np.load(local) as archive:
        return [stored(name) for name in archive]
