"""A variable over one file or many, as numbered frames of shape (member, channel, *cells)."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from stfmetrics.files.axes import Axes
from stfmetrics.files.decoding import Decoder, Missing, zero_is_in_doubt
from stfmetrics.files.domain import Domain, Picker
from stfmetrics.files.formats import MOST_KEPT_HEADERS, Opener
from stfmetrics.files.location import Location, shown
from stfmetrics.files.notes import Notes
from stfmetrics.files.places import Places
from stfmetrics.files.stored import Stored
from stfmetrics.files.timeline import Timeline, Timing, join, read_timeline
from stfmetrics.files.units import Conversion, units_of

# The most bytes to read in one go so that a chunk is not decompressed again for each batch.
_BLOCK_BYTES = 128 * 2**20
# Each open file has a chunk cache of its own.
_MOST_OPEN_FILES = 4
# Frames with more than this between them are read apart, as a climatology's last and first days are.
_MOST_SKIPPED_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Form:
    """What many files have in common, which is held once for them all."""

    axes: Axes
    places: Places
    units: str | None
    members: tuple[Any, ...]
    zero_in_doubt: bool


class Source:
    """Each file's frames form a table, with a row for each sample or time and a column for each lead.

    Args:
        find_axes: Names the axes of each file.
        timing: With it, `timeline` holds the frames' times.
    """

    def __init__(
        self,
        location: Location,
        opener: Opener,
        find_axes: Callable[[Stored], Axes],
        notes: Notes,
        standard_names: Collection[str] = (),
        timing: Timing | None = None,
        is_forecast: bool = False,
    ) -> None:
        self.location, self.missing = location, Missing()
        self._open = lambda item: opener.variable(item, location.pattern, location.variable, standard_names)
        self._opened: dict[int, tuple[Stored, Callable[[Conversion], Decoder]]] = {}
        self._headers: list[Stored] = []
        self._block = lru_cache(maxsize=2)(self._read_block)
        self.forms: list[Form] = []
        known: dict[Any, Form] = {}
        places_seen: dict[Any, Places] = {}
        lines, shapes, names, absent = [], [], set(), 0
        for owner in notes.track(range(len(location.items)), f"Indexing {location.pattern}"):
            stored = self._stored(owner)
            if owner < MOST_KEPT_HEADERS:
                self._headers.append(replace(stored, others={}))
            axes = find_axes(stored)
            places, members = Places(stored, axes), _members(stored, axes)
            if (kind := (places.signature, tuple(places.channel_keys or ()))) not in places_seen:
                places_seen[kind] = places
                # Its coordinates are read later.
                opener.close_later(stored)
            own = (units_of(stored.variable.attrs), members, zero_is_in_doubt(stored))
            form = Form(axes, places_seen[kind], *own)
            self.forms.append(known.setdefault((repr(axes), form.places, *own), form))
            shapes.append([*(stored.sizes[dim] for dim in axes.along("BT")), 1, 1][:2])
            names |= {stored.name} if stored.has_axis_names else set()
            absent += stored.absent_chunks()
            lines += [read_timeline(stored, axes, timing, is_forecast)] if timing else []
        self.places, self.all_places, self.shapes = self.forms[0].places, list(places_seen.values()), np.array(shapes)
        self.first_frames = np.r_[0, self.shapes.prod(1).cumsum()]
        self._require_alike(names, known.values())
        if absent:
            notes.facts[f"Absent chunks in {location}"] = f"{absent:,}, read as the fill value"
        self.members, self.channels = max(len(form.members) for form in known.values()), _channels(self.places)
        #: For a frame whose members lie in several files, or are fewer than the most: the frames that make it up.
        self._pieces: dict[int, Any] | None = None
        self.timeline = Timeline(pd.DataFrame())
        if timing:
            self.timeline = join(lines, self.shapes.prod(1), str(location), timing, is_forecast)
            if untimed := self.first_frames[-1] - len(self.timeline.table):
                notes.facts[f"Frames without a time in {location}"] = f"{untimed}, left out"
            if len({form.members for form in known.values()}) > 1:
                self._join_members()
        self._pickers = {places: Picker([slice(None)] * len(places.dims)) for places in self.all_places}
        self.cell_shape = self.places.shape
        self.convert(lambda *_: Conversion())

    def _require_alike(self, names: set[str], forms: Collection[Form]) -> None:
        if len(names) > 1:
            raise ValueError(f"The files of {self.location} hold different variables: {', '.join(sorted(names))}.")
        if len({(_channels(form.places), form.units is None, form.places.is_labelled) for form in forms}) > 1:
            raise ValueError(
                f"The files of {self.location} differ in channels, or only some have units or coordinates. "
                "Narrow the pattern."
            )

    def _join_members(self) -> None:
        """Frames of the same times, from files with different members, are one frame."""
        line = self.timeline
        times = [column for column in line.table if column != "file"] if line.is_timed else []
        groups = line.table.groupby(times).indices.values() if times else np.arange(len(line.table))[:, None]
        self._pieces, self.members = {}, 1
        for frames in (line.table.index.to_numpy()[positions] for positions in groups):
            members = [member for owner in self.owners(frames) for member in self.forms[owner].members]
            if len(set(members)) < len(members):
                raise ValueError(f"{self.location} has duplicate times: two files hold one member. Narrow the pattern.")
            self._pieces[int(frames[0])], self.members = frames, max(self.members, len(members))
        self.timeline = replace(line, table=line.table.loc[sorted(self._pieces)])

    @property
    def sample(self) -> Stored:
        """The first file's variable."""
        return self.places.stored

    @property
    def units(self) -> str | None:
        return self.forms[0].units

    @property
    def frame_bytes(self) -> int:
        """The size of a decoded frame, at most."""
        picker = self._pickers[self.places]
        cells = math.prod(len(range(size)[cut]) for size, cut in zip(self.places.shape, picker.window, strict=False))
        cells = max(cells, picker.regridder.covered.size if picker.regridder else 1)
        return self.members * self.channels * cells * max(self.sample.variable.dtype.itemsize, 4)

    def path_of(self, owner: int) -> str:
        item = self.location.items[owner]
        return shown(item) if isinstance(item, str) else self.location.pattern

    def align(self, domain: Domain, may_regrid: bool, channel_keys: Sequence[str] | None) -> None:
        """From now on, give these channels, on the domain's cells."""
        self._pickers = {places: domain.picker(places, may_regrid, channel_keys) for places in self.all_places}
        self.cell_shape = domain.shape
        if channel_keys is not None and self.places.channels is not None:
            self.channels = len(channel_keys)

    def convert(self, find: Callable[[str | None, float | None, str], Conversion]) -> None:
        """From now on, convert values by `find(units, seconds in the period, path)`."""
        line, owners = self.timeline, self.owners(np.arange(self.first_frames[-1]))
        kinds = pd.DataFrame({"units": np.array([form.units or "" for form in self.forms])[owners], "seconds": np.nan})
        if line.has("before"):
            kinds["seconds"] = (line.table.before + line.table.after).dt.total_seconds()
            for frame, pieces in (self._pieces or {}).items():
                kinds.loc[pieces, "seconds"] = kinds.seconds[frame]
        # Frames that are left out take a neighbour's period.
        kinds["seconds"] = kinds.seconds.ffill().bfill().fillna(0)
        self._kinds = kinds.groupby(list(kinds), sort=False).ngroup().to_numpy()
        self.conversions = [
            find(units or None, seconds or None, self.path_of(owners[frame]))
            for frame, units, seconds in kinds.drop_duplicates().itertuples()
        ]

    def owners(self, frames: Any) -> Any:
        """The file that holds each frame."""
        return np.searchsorted(self.first_frames, frames, side="right") - 1

    def decoder(self, frame: int) -> Decoder:
        self._stored(owner := int(self.owners(frame)))
        return self._opened[owner][1](self.conversions[self._kinds[frame]])

    def read(self, frames: np.ndarray) -> np.ndarray:
        """Decoded frames in the order asked for. Never write to them."""
        if self._pieces is None:
            return self._read(frames)
        joined = [np.concatenate([self._read(one[None])[0] for one in self._pieces[frame]]) for frame in frames]
        values = np.full((len(frames), self.members, *joined[0].shape[1:]), np.nan, np.result_type(joined[0], "f4"))
        for frame, members in zip(values, joined, strict=True):
            frame[: len(members)] = members
        return values

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1][0].close()

    def _stored(self, owner: int) -> Stored:
        if owner not in self._opened:
            if len(self._opened) >= _MOST_OPEN_FILES:
                self._opened.pop(next(iter(self._opened)))[0].close()
            stored = self._headers[owner] if owner < len(self._headers) else self._open(self.location.items[owner])
            self._opened[owner] = stored, cache(lambda conversion: Decoder(stored, conversion, self._missing(owner)))
        return self._opened[owner][0]

    def _missing(self, owner: int) -> Missing:
        return self.missing.for_file(self.forms[owner].zero_in_doubt)

    def _read(self, frames: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(frames, return_inverse=True)
        owners = self.owners(distinct)
        breaks = np.flatnonzero(np.diff(owners) | np.diff(self._kinds[distinct])) + 1
        values = _joined([self._read_file(int(self.owners(some[0])), some) for some in np.split(distinct, breaks)])
        return values if np.array_equal(distinct, frames) else values[places]

    def _read_file(self, owner: int, frames: np.ndarray) -> np.ndarray:
        per_block, picker = self._rows_per_block(owner), self._pickers[self.forms[owner].places]
        all_rows, all_columns = np.divmod(frames - self.first_frames[owner], self.shapes[owner, 1])
        apart = np.diff(all_rows // per_block) != 0 if per_block > 1 else np.diff(all_rows) > 1
        if per_block == 1:
            apart |= self._wide_gaps(all_rows, all_columns)
        breaks, pieces = np.flatnonzero(apart) + 1, []
        for rows, columns in zip(np.split(all_rows, breaks), np.split(all_columns, breaks), strict=True):
            if per_block > 1:
                pieces.append(self._block(owner, int(rows[0]) // per_block)[rows % per_block, columns])
                continue
            table = self._read_table(owner, slice(rows[0], rows[-1] + 1), slice(columns.min(), columns.max() + 1))
            is_whole = len(rows) == table.shape[0] * table.shape[1]
            pieces.append(
                table.reshape(-1, *table.shape[2:]) if is_whole else table[rows - rows[0], columns - columns.min()]
            )
        is_own_copy = isinstance(self.location.items[owner], str)
        return picker.regrid(self.decoder(frames[0])(picker.pick(_joined(pieces)), may_write=is_own_copy))

    def _wide_gaps(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where to part a run of frames, so that the rectangle around each part holds few others."""
        if (np.diff(np.unique(columns)).max(initial=1) - 1) * self.frame_bytes <= _MOST_SKIPPED_BYTES:
            return np.zeros(len(rows) - 1, bool)
        return (np.diff(rows) > 0) | (np.diff(columns) > 1)

    def _rows_per_block(self, owner: int) -> int:
        """How many rows lie so close together in the file that reading one costs as much as reading all."""
        if (rows := self.shapes[owner, 0]) == 1:
            return 1
        variable = self._stored(owner).variable
        position = variable.dims.index(self.forms[owner].axes.along("BT")[0])
        chunks = variable.encoding.get("chunksizes") or variable.encoding.get("chunks")
        chunks = [sizes[0] for sizes in variable.chunks] if variable.chunks else chunks
        together = rows if position == variable.ndim - 1 else 1
        together = np.ravel(chunks[position])[0] if chunks and len(chunks) == variable.ndim else together
        return int(max(min(together, _BLOCK_BYTES * rows // (variable.size * variable.dtype.itemsize)), 1))

    def _read_block(self, owner: int, block: int) -> np.ndarray:
        rows = self._rows_per_block(owner)
        return self._read_table(owner, slice(block * rows, (block + 1) * rows), slice(None))

    def _read_table(self, owner: int, rows: slice, columns: slice) -> np.ndarray:
        """Stored numbers, as (row, column, member, channel, *cells)."""
        stored, form = self._stored(owner), self.forms[owner]
        table, cells = form.axes.along("BT"), form.axes.along("HWP")
        cuts = zip([*table, *cells], [*(rows, columns)[: len(table)], *self._pickers[form.places].window], strict=True)
        levels = dict.fromkeys(form.axes.along("C"), self._pickers[form.places].channel_window)
        values, dims = stored.read(dict(cuts) | levels), list(stored.sizes)
        wanted: list[Any] = [*[*table, None, None][:2], *map(form.axes.dims.get, "MC"), *cells]
        wanted += [] if cells else [None, None]
        order = [dims.index(dim) for dim in wanted if dim is not None]
        shape = [1 if dim is None else values.shape[dims.index(dim)] for dim in wanted]
        return values.transpose(*order, *(axis for axis in range(len(dims)) if axis not in order)).reshape(shape)


def describe(location: Location, sources: Sequence[Source]) -> str:
    """An input's variables, and the axes of the one that has the most."""
    names = ", ".join(f"{one.sample.name} {f'in {one.units}' if one.units else 'with no units'}" for one in sources)
    widest = max(sources, key=lambda one: len(one.forms[0].axes.dims))
    return f"{location}: {names}; {widest.forms[0].axes.describe(widest.sample.sizes)}"


def _channels(places: Places) -> int:
    return places.stored.sizes.get(places.axes.dims.get("C", ""), 1)


def _members(stored: Stored, axes: Axes) -> tuple[Any, ...]:
    count = stored.sizes.get(axes.dims.get("M", ""), 1)
    labels = stored.neighbours.get(axes.coordinates.get("member", ""))
    if labels is None or labels.size != count:
        return tuple(range(count))
    return tuple(np.ravel(stored.unpacked(labels)).tolist())


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
