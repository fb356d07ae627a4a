"""The cells that are scored, and how each file's cells and channels are brought onto them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stfmetrics.files.notes import Notes
from stfmetrics.files.pairing import bounding_block, can_compare, pair_cells
from stfmetrics.files.places import Places
from stfmetrics.files.regridding import Method, Regridder, make_regridder


@dataclass(frozen=True, eq=False)
class Picker:
    """Takes the scored channels and cells from one file's."""

    #: What to read along each axis of the cells.
    window: Sequence[slice]
    #: Slices of the window, or flat positions in it.
    cells: tuple[slice, ...] | np.ndarray = ()
    regridder: Regridder | None = None
    #: What to read along the channel axis, and which of those to keep.
    channel_window: slice = field(default_factory=lambda: slice(None))
    channels: list[int] | None = None

    def pick(self, values: np.ndarray) -> np.ndarray:
        """From (frame, member, channel, *window)."""
        values = values if self.channels is None else values[:, :, self.channels]
        if isinstance(self.cells, tuple):
            return values[(slice(None),) * 3 + self.cells]
        return values.reshape(*values.shape[:3], -1).take(self.cells, -1)

    def regrid(self, values: np.ndarray) -> np.ndarray:
        if self.regridder is None:
            return values
        flat = self.regridder(values.reshape(int(np.prod(values.shape[:3])), -1))
        return flat.reshape(*values.shape[:3], *flat.shape[1:])


class Domain:
    """The truth's cells that every forecast has. If only a forecast has coordinates, its cells stand for them."""

    def __init__(self, truth: Places, forecasts: Sequence[Places], method: Method | None, notes: Notes) -> None:
        self.reference = next((places for places in (truth, *forecasts) if places.is_labelled), truth)
        self._method, self._notes, self._links = method, notes, dict[Any, np.ndarray | Regridder]()
        self._pickers: dict[Any, Picker] = {}
        covered = np.ones(self.reference.shape, bool)
        for places in {places.signature: places for places in forecasts}.values():
            link = self._link(places, may_regrid=True)
            covered &= link.covered if isinstance(link, Regridder) else link >= 0
        if not covered.any():
            raise ValueError(f"No cell of {self.reference.stored.path} lies within every forecast. Check their places.")
        #: The reference's positions that are kept, along each axis of its cells.
        self.crop = [np.flatnonzero(covered)] if self.reference.is_points else bounding_block(covered)
        self.shape = tuple(map(len, self.crop))
        #: The cells within the crop that every forecast reaches, if not all.
        self.covered = None if self.cut(covered).all() else self.cut(covered)
        if not covered.all():
            whole, part = (" x ".join(map(str, shape)) for shape in (covered.shape, self.shape))
            notes.facts["Cropped"] = f"from {whole} to {part}, of which every forecast has {covered.sum():,} cells"

    @property
    def fingerprint(self) -> str:
        """Their shape and, roughly, their corners: the same for one grid in any year's files."""
        rulers = [self.reference.ruler(axis) for axis in range(len(self.shape))]
        ends = [ruler[kept[[0, -1]]] for ruler, kept in zip(rulers, self.crop, strict=True) if ruler is not None]
        return " x ".join(map(str, self.shape)) + "".join(f", {first:.5g} to {last:.5g}" for first, last in ends)

    def cut(self, values: Any) -> np.ndarray:
        """A map of the reference's cells, cropped."""
        return np.broadcast_to(values, self.reference.shape)[np.ix_(*self.crop)]

    def degrees(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The latitude of each row and the longitude of each column, or on any other cells those of each cell."""
        if not self.reference.has_degrees or not self.reference.dims:
            return None
        lat, lon = (self.cut(values).astype(float) for values in (self.reference.latitude, self.reference.longitude))
        is_straight = lat.ndim == 2 and (lat == lat[:, :1]).all() and (lon == lon[:1]).all()
        return (lat[:, 0], lon[0]) if is_straight else (lat, lon)

    def _link(self, places: Places, may_regrid: bool) -> np.ndarray | Regridder:
        if places.signature not in self._links:
            link: Any = pair_cells(places, self.reference)
            if link is None and not (may_regrid and self._method):
                raise self._differs(places, may_regrid)
            if link is None and self._method:
                link = make_regridder(places, self.reference, self._method)
                self._notes.facts[f"Cells of {places.stored.path}"] = f"regridded to the truth's, {self._method}"
            elif self.reference.is_labelled and not can_compare(places, self.reference):
                note = "paired by position, since they have no coordinates of the truth's kind"
                self._notes.facts[f"Cells of {places.stored.path}"] = note
            self._links[places.signature] = link
        if isinstance(self._links[places.signature], Regridder) and not may_regrid:
            raise self._differs(places, may_regrid)
        return self._links[places.signature]

    def picker(self, places: Places, may_regrid: bool = False, channel_keys: Sequence[str] | None = None) -> Picker:
        """It takes the channels with these keys, or else all."""
        if (key := (places.signature, may_regrid)) not in self._pickers:
            self._pickers[key] = self._cell_picker(places, may_regrid)
        own = places.channel_keys
        if own is None or channel_keys is None or own == channel_keys:
            return self._pickers[key]
        if absent := [label for label in channel_keys if label not in own]:
            raise ValueError(
                f"{places.stored.path} has no channel or level {absent[0]}, only {', '.join(own)}. "
                "Pick those that every file has with --levels."
            )
        index = np.array([own.index(label) for label in channel_keys])
        kept = None if (np.diff(index) == 1).all() else (index - index.min()).tolist()
        return replace(self._pickers[key], channel_window=slice(index.min(), index.max() + 1), channels=kept)

    def _cell_picker(self, places: Places, may_regrid: bool) -> Picker:
        whole = [slice(None)] * len(places.dims)
        if places.signature == self.reference.signature and self.shape == places.shape:
            return Picker(whole)
        link = self._link(places, may_regrid)
        needed = True if self.covered is None else self.covered
        if (needed & ~self.cut(link.covered if isinstance(link, Regridder) else link >= 0)).any():
            raise ValueError(f"{places.stored.path} covers only some of the cells that are scored. Give it them all.")
        if isinstance(link, Regridder):
            return Picker(whole, regridder=link.cropped(self.crop))
        index = self.cut(link)
        along = np.unravel_index(np.where(index < 0, index.max(), index), places.shape)
        window = [slice(int(part.min()), int(part.max()) + 1) for part in along]
        sizes = [cut.stop - cut.start for cut in window]
        within = np.ravel_multi_index([part - cut.start for part, cut in zip(along, window, strict=True)], sizes)
        # Slices copy nothing, so use them for a block that is at most reversed.
        for cells in _flips(len(sizes)) if tuple(sizes) == self.shape else ():
            if np.array_equal(np.arange(within.size).reshape(sizes)[cells], within):
                return Picker(window[: len(whole)], cells)
        return Picker(window[: len(whole)], within)

    def _differs(self, places: Places, may_regrid: bool) -> ValueError:
        pair = (places, self.reference)
        how = "{} against {} cells".format(*(" x ".join(map(str, one.shape)) for one in pair))
        if places.shape == self.reference.shape:
            how = "their latitudes or longitudes are not the same"
            for position, name in enumerate(places.rulers):
                ours, theirs = places.ruler(position, self.reference), self.reference.ruler(position)
                if ours is not None and theirs is not None and not np.allclose(np.sort(ours), np.sort(theirs)):
                    spans = [f"{values.min():g} to {values.max():g}" for values in (ours, theirs)]
                    how = f"{name} runs from {spans[0]} against {spans[1]}"
        fix = "Pass --regrid nearest, linear or conservative." if may_regrid else "Give it the truth's cells."
        if not can_compare(*pair):
            unnamed = not all(one.stored.has_axis_names for one in pair)
            fix = "Check --layout and --truth-layout." if unnamed else "Give both coordinates, to crop or --regrid by."
        return ValueError(f"The grids of {places.stored.path} and {self.reference.stored.path} differ: {how}. {fix}")


def _flips(axes: int) -> Iterable[tuple[slice, ...]]:
    return (tuple(slice(None, None, 1 - 2 * flip) for flip in flips) for flips in np.ndindex((2,) * axes))
