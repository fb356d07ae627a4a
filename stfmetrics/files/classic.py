"""The size that a classic netCDF file must have. The netCDF library reads a cut-off one as zeros, with no error."""

from pathlib import Path
from typing import Any

import numpy as np


def require_whole(path: str) -> None:
    import netCDF4

    # The header's grammar is in the NetCDF Classic Format Specification. Its counts and tags take 4 bytes or more.
    with netCDF4.Dataset(path) as dataset:
        offset = 4 if dataset.data_model == "NETCDF3_CLASSIC" else 8
        needed = 24 + sum(_counted(name) + 4 for name in dataset.dimensions) + _attributes(dataset)
        for name, variable in dataset.variables.items():
            needed += _counted(name) + 12 + 4 * variable.ndim + _attributes(variable) + offset
            needed += int(variable.size) * variable.dtype.itemsize
    if (size := Path(path).stat().st_size) < needed:
        raise EOFError(f"it is cut off: it has {size} bytes, and its header describes {needed}")


def _counted(value: Any) -> int:
    """A count, and then the bytes, padded to a multiple of 4."""
    size = len(value) if isinstance(value, str) else np.asarray(value).nbytes
    return 4 + size + -size % 4


def _attributes(owner: Any) -> int:
    return 8 + sum(_counted(name) + 4 + _counted(owner.getncattr(name)) for name in owner.ncattrs())
