"""One variable of a file in any format, as it is stored, with CF attributes, and read only on demand."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing


class Refusal(ValueError):
    """A file that can be read, and whose content is not understood."""


@dataclass(frozen=True, eq=False)
class Stored:
    path: str
    name: str
    variable: xr.Variable
    #: The file's variables, among which are this one's coordinates.
    others: Mapping[Any, xr.Variable] = field(default_factory=dict)
    has_axis_names: bool = True
    #: Another name by which it can be picked.
    alias: str | None = None
    #: It describes another variable, as a quality index or a cell area does.
    is_helper: bool = False
    #: What netCDF gives for cells that were never written, by dtype.
    default_fills: Mapping[str, Any] = field(default_factory=dict)
    #: What Zarr or HDF5 gives for them.
    fill: Any = None
    #: Counts the chunks that were never written, or are lost.
    absent_chunks: Callable[[], int] = lambda: 0
    #: Stored numbers that stand for a value, as ODIM's `undetect` does for no rain.
    stand_ins: Mapping[float, float] = field(default_factory=dict)
    #: It may be read while another variable of its file is.
    is_thread_safe: bool = False
    #: Reading opens the file again.
    close: Callable[[], None] = lambda: None

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {str(dim): size for dim, size in self.variable.sizes.items()}

    @cached_property
    def neighbours(self) -> dict[str, xr.Variable]:
        """The file's other variables that lie along this one's axes."""
        dims = set(self.variable.dims)
        return {str(name): one for name, one in self.others.items() if name != self.name and set(one.dims) <= dims}

    def read(self, cuts: Mapping[Any, slice]) -> np.ndarray:
        with reading(self.path):
            return self.variable[tuple(cuts.get(dim, slice(None)) for dim in self.variable.dims)].values

    def unpacked(self, variable: xr.Variable) -> np.ndarray:
        """The values of a coordinate or a map, with NaN for those that are missing. Dates stay numbers."""
        with reading(self.path):
            values, attrs = variable.values, dict(variable.attrs)
        if values.dtype.kind not in "iuf":
            return values
        if values.itemsize > 1:
            attrs.setdefault("_FillValue", self.default_fills.get(values.dtype.str[1:], np.nan))
        is_plain = not {"scale_factor", "add_offset", "missing_value", "_Unsigned"} & set(attrs)
        if is_plain and not (values == attrs.get("_FillValue")).any():
            return values
        with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning), reading(self.path):
            alone = xr.Dataset({"values": (variable.dims, values, attrs)})
            return xr.decode_cf(alone, decode_times=False, decode_timedelta=False, decode_coords=False)["values"].values


class _OnDemand(BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: Any, fetch: Callable[[Any], Any]) -> None:
        self.shape, self.dtype, self._fetch = shape, np.dtype(dtype), fetch

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda basic: np.asarray(self._fetch(basic))
        )


def on_demand(
    dims: Any, shape: tuple[int, ...], dtype: Any, fetch: Callable[[Any], Any], attrs: Any = None, chunks: Any = None
) -> xr.Variable:
    """A variable whose values come from `fetch(slices)`. With no `dims`, its axes are numbered."""
    lazy = indexing.LazilyIndexedArray(_OnDemand(shape, dtype, fetch))
    return xr.Variable(dims or numbered_axes(len(shape)), lazy, attrs, {"chunks": chunks})


def hdf5_variable(dims: Any, array: Any, attrs: Any, files: Any) -> xr.Variable:
    """`files` is the manager of the array's file, which opens it again if it has been closed."""
    name = array.name

    def fetch(key: Any) -> np.ndarray:
        nonlocal array
        # An array is false once its file is closed.
        array = array or files.acquire()[name]
        return array[key]

    return on_demand(dims, array.shape, array.dtype, fetch, attrs, array.chunks)


def numbered_axes(count: int) -> list[str]:
    return [f"axis {position}" for position in range(count)]


def plain_value(attribute: Any) -> Any:
    """An HDF5 attribute, with text for bytes and a single value for an array of one."""
    value = np.ravel(attribute)[0] if np.size(attribute) == 1 else attribute
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Name the file in whatever its library raises."""
    try:
        yield
    except (ImportError, MemoryError, Refusal):
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or str(error)
        raise Refusal(f"Cannot read {path}: {' '.join(cause.split()).rstrip('.') or type(error).__name__}.") from error
