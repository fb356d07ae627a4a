"""A variable over one file or many, as numbered frames of shape (member, channel, height, width)."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from stfmetrics.files.axes import Axes, TimeMeaning, find_axes
from stfmetrics.files.decoding import Decoder, RangePolicy
from stfmetrics.files.grid import Grid, Order
from stfmetrics.files.location import Location
from stfmetrics.files.stores import Stored, open_variable
from stfmetrics.files.units import Conversion, units_of

# The most bytes to read in one go so that a chunk is not decompressed again for each batch.
_BLOCK_BYTES = 128 * 2**20


@dataclass(frozen=True, eq=False)
class Part:
    """One file. Its frames form a table: a row for each sample or time, and a column for each lead."""

    stored: Stored
    axes: Axes

    @property
    def grid(self) -> Grid:
        return Grid(self.stored, self.axes)

    @property
    def units(self) -> str | None:
        return units_of(self.stored.attrs)

    @property
    def table_dims(self) -> list[str | None]:
        present = [self.axes.dims[letter] for letter in "BT" if letter in self.axes.dims]
        return [*present, None, None][:2]

    @property
    def table_shape(self) -> list[int]:
        return [1 if dim is None else self.stored.sizes[dim] for dim in self.table_dims]

    @property
    def rows_per_block(self) -> int:
        """How many rows lie so close together in the file that reading one costs as much as reading all."""
        stored, dim = self.stored, self.table_dims[0]
        if dim is None:
            return 1
        position, rows = stored.dims.index(dim), stored.sizes[dim]
        together = stored.chunks[position] if stored.chunks else rows if position == len(stored.dims) - 1 else 1
        return max(min(together, _BLOCK_BYTES * rows // (math.prod(stored.shape) * stored.dtype.itemsize)), 1)

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        """Stored numbers, as (row, column, member, channel, height, width)."""
        dims, cuts = self.stored.dims, dict(zip(self.table_dims, (rows, columns), strict=True))
        values = self.stored.read(tuple(cuts.get(dim, slice(None)) for dim in dims))
        wanted = [*self.table_dims, *map(self.axes.dims.get, "MCHW")]
        order = [dims.index(dim) for dim in wanted if dim is not None]
        shape = [1 if dim is None else values.shape[dims.index(dim)] for dim in wanted]
        return values.transpose(*order, *(axis for axis in range(len(dims)) if axis not in order)).reshape(shape)


class Field:
    def __init__(self, location: Location, parts: Sequence[Part], valid_range: RangePolicy) -> None:
        self.location, self.parts, self._valid_range = location, parts, valid_range
        self.first_frames = np.cumsum([0, *(math.prod(part.table_shape) for part in parts)])
        self.grid = parts[0].grid
        if len({(part.grid.size("M"), part.grid.size("C"), part.units is None) for part in parts}) > 1:
            raise ValueError(f"The files of {location} differ in members, channels or units. Narrow the pattern.")
        self.members, self.channels = self.grid.size("M"), self.grid.size("C")
        self._orders = [Order(slice(None), slice(None), slice(None))] * len(parts)
        self._block = lru_cache(maxsize=2)(self._read_block)
        self.convert([Conversion()] * len(parts))

    @classmethod
    def open(
        cls,
        location: Location,
        *,
        layout: str | None = None,
        layout_option: str = "--layout",
        standard_names: Collection[str] = (),
        time_is: TimeMeaning | None = None,
        valid_range: RangePolicy = "check",
    ) -> "Field":
        variables = [open_variable(path, location.variable, standard_names) for path in location.paths]
        if len(names := {one.name for one in variables if one.names}) > 1:
            raise ValueError(f"The files of {location} hold different variables: {', '.join(sorted(names))}.")
        parts = [Part(stored, find_axes(stored, layout, layout_option, time_is)) for stored in variables]
        return cls(location, parts, valid_range)

    @property
    def units(self) -> str | None:
        return self.parts[0].units

    @property
    def frame_bytes(self) -> int:
        """The size of a decoded frame, at most."""
        return math.prod(map(self.grid.size, "MCHW")) * max(self.parts[0].stored.dtype.itemsize, 4)

    def describe(self) -> str:
        part = self.parts[0]
        units = f"in {self.units}" if self.units else "with no units"
        return f"{self.location}: {part.stored.name} {units}; {part.axes.describe(part.stored.sizes)}"

    def align(self, reference: Grid, channels: list[str] | None) -> None:
        """From now on, give frames on the reference grid."""
        self._orders = [part.grid.order_like(reference, channels) for part in self.parts]
        if channels is not None and self.grid.channels is not None:
            self.channels = len(channels)

    def convert(self, conversions: Sequence[Conversion]) -> None:
        """From now on, give each file's values with its conversion."""
        self._conversions = conversions
        self._decoder = lru_cache(maxsize=4)(self._make_decoder)

    def owners(self, frames: np.ndarray) -> np.ndarray:
        """The part that holds each frame."""
        return np.searchsorted(self.first_frames, frames, side="right") - 1

    def read(self, frames: np.ndarray) -> np.ndarray:
        """Decoded frames in the order asked for, in a new array."""
        owners = self.owners(frames)
        changes = np.flatnonzero(np.diff(owners)) + 1
        pieces = [
            self._read_part(int(owner), some - self.first_frames[owner])
            for owner, some in zip(owners[np.r_[0, changes]], np.split(frames, changes), strict=True)
        ]
        return _joined(pieces)

    def _make_decoder(self, owner: int) -> Decoder:
        return Decoder(self.parts[owner].stored, self._conversions[owner], self._valid_range)

    def _read_block(self, owner: int, block: int) -> np.ndarray:
        part = self.parts[owner]
        return part.read(slice(block * part.rows_per_block, (block + 1) * part.rows_per_block), slice(None))

    def _read_part(self, owner: int, frames: np.ndarray) -> np.ndarray:
        part, per_block = self.parts[owner], self.parts[owner].rows_per_block
        all_rows, all_columns = np.divmod(frames, part.table_shape[1])
        apart = np.diff(all_rows // per_block) != 0 if per_block > 1 else ~np.isin(np.diff(all_rows), (0, 1))
        breaks, pieces = np.flatnonzero(apart) + 1, []
        for rows, columns in zip(np.split(all_rows, breaks), np.split(all_columns, breaks), strict=True):
            if per_block > 1:
                pieces.append(self._block(owner, int(rows[0]) // per_block)[rows % per_block, columns])
                continue
            table = part.read(slice(rows[0], rows[-1] + 1), slice(columns.min(), columns.max() + 1))
            rows, columns = rows - rows[0], columns - columns.min()
            whole = np.array_equal(rows * table.shape[1] + columns, np.arange(math.prod(table.shape[:2])))
            pieces.append(table.reshape(-1, *table.shape[2:]) if whole else table[rows, columns])
        return self._decoder(owner)(self._orders[owner](_joined(pieces)))


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
