"""Batches of bounded size, read ahead of the scoring. Each frame is read once, and sent to the device once."""

import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from stfmetrics.files.schedule import ABSENT, Schedule
from stfmetrics.files.stack import Stack

T = TypeVar("T")

#: The size of a batch of all the forecasts. Under 32 MB, the allocator reuses memory and needs no fresh pages.
BATCH_BYTES = 24 * 2**20
#: The most that is kept of frames that a later batch needs again.
KEPT_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Normals:
    """A climatology, and its frames for the schedule's valid times and for its starts."""

    source: Stack
    at_valid: np.ndarray
    at_start: np.ndarray | None


@dataclass(frozen=True)
class Aligned:
    """Everything that is read in a run, on the same cells and in the same units."""

    truth: Stack
    forecasts: Mapping[str, Stack]
    schedule: Schedule
    baselines: tuple[str, ...] = ()
    normals: Normals | None = None
    #: Subtract the climatology from every field.
    as_anomalies: bool = False
    #: Leave out the cells that any forecast lacks.
    skip_missing: bool = False


@dataclass
class Portion:
    """Some starts and leads of every model, on the device."""

    starts: slice
    leads: slice
    #: (start, lead, member, channel, *cells), by model.
    forecasts: dict[str, Tensor]
    #: (start, lead, channel, *cells), as the next two are, which may have axes of length 1.
    target: Tensor
    mask: Tensor | None = None
    climatology: Tensor | None = None
    #: (start, member), True for the members that exist, for each model that lacks some.
    members: dict[str, np.ndarray] = field(default_factory=dict)
    #: How many cells there are in "all", and how many each cause leaves out.
    cells: Counter[str] = field(default_factory=Counter)


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """A copy from pinned memory does not wait for the GPU, and torch holds that memory until the copy is done."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _stacked(frames: Sequence[Tensor]) -> Tensor:
    """A copy by NumPy on the CPU, where torch would start a second team of threads that fights the scoring's."""
    return (
        torch.from_numpy(np.stack([one.numpy() for one in frames])) if frames[0].is_cpu else torch.stack(list(frames))
    )


@dataclass(frozen=True)
class _Table:
    """Distinct frames, and the place among them of each start's own frame, if any, and then of each lead's."""

    values: Tensor
    #: True on missing cells, on the host and without the member axis.
    gaps: np.ndarray
    places: np.ndarray

    def arranged(self, columns: slice) -> Tensor:
        """`values[places]`, as a view where the places advance evenly, as they do for overlapping starts."""
        places, frames = self.places[:, columns], self.values.contiguous()
        first = int(places[0, 0])
        down, across = (int(line[1]) - first if len(line) > 1 else 0 for line in (places[:, 0], places[0]))
        rows, leads = np.arange(len(places))[:, None], np.arange(places.shape[1])
        if min(down, across) < 0 or not np.array_equal(places, first + down * rows + across * leads):
            return _stacked([frames[place] for place in places.ravel().tolist()]).unflatten(0, places.shape)
        size = frames[0].numel()
        strides = (down * size, across * size, *frames.stride()[1:])
        return frames.as_strided((*places.shape, *frames.shape[1:]), strides, frames.storage_offset() + first * size)


class _Shelf:
    """Reads tables of frames in turn, and keeps each frame on the device until its last use."""

    def __init__(self, source: Stack, tables: Iterable[np.ndarray], device: torch.device) -> None:
        self._source, self._device = source, device
        self._kept: dict[int, tuple[Tensor, np.ndarray]] = {}
        self._uses = np.zeros(len(source.parts), np.int64)
        for table in tables:
            np.add.at(self._uses, table[table != ABSENT], 1)

    def read(self, table: np.ndarray) -> _Table:
        np.subtract.at(self._uses, table[table != ABSENT], 1)
        wanted = _filled(table)
        frames, places = np.unique(wanted, return_inverse=True)
        if len(frames) == wanted.size:
            frames, places = wanted.ravel(), np.arange(wanted.size).reshape(wanted.shape)
        held = dict(self._kept)
        self._kept = {frame: one for frame, one in held.items() if self._uses[frame] > 0}
        if len(new := frames[~np.isin(frames, list(held))]):
            read = self._source.read(new)
            values, gaps = to_device(read, self._device), np.isnan(read[:, 0])
            room = KEPT_BYTES // read[0].nbytes - len(self._kept)
            for place in np.flatnonzero(self._uses[new] > 0)[: max(room, 0)]:
                self._kept[int(new[place])] = _stacked([values[place]])[0], gaps[place].copy()
            if len(new) == len(frames):
                return _Table(values, gaps, places)
            held |= zip(new.tolist(), zip(values, gaps, strict=True), strict=True)
        parts, holes = zip(*(held[frame] for frame in frames.tolist()), strict=True)
        return _Table(_stacked(parts), np.stack(holes), places)


def _filled(table: np.ndarray) -> np.ndarray:
    """An absent frame is masked, so another of its start will do in its place."""
    return np.where(table == ABSENT, table.max(1, keepdims=True), table)


def _pieces(items: range, size: int) -> list[slice]:
    return [slice(first, min(first + size, items.stop)) for first in items[::size]]


class Stream:
    """The portions of some of the schedule's starts.

    Args:
        allowed: The cells that the masks keep. It serves only to count the cells that are left out.
        whole_samples: Never cut a start's leads over several portions.
    """

    def __init__(
        self,
        aligned: Aligned,
        starts: range,
        device: torch.device,
        allowed: np.ndarray | None = None,
        whole_samples: bool = False,
    ) -> None:
        self._aligned, self._device, self._allowed, schedule = aligned, device, allowed, aligned.schedule
        leads = len(schedule.leads)
        sources = list(aligned.forecasts.values()) or [aligned.truth]
        frame_bytes = sum(one.frame_bytes for one in sources)
        frames = max(BATCH_BYTES // frame_bytes, 1)
        # A few times the usual size is better than leads in pieces, which cannot share the truth between starts.
        lead_step = leads if whole_samples or leads * frame_bytes <= 8 * BATCH_BYTES else frames
        cuts = itertools.product(_pieces(starts, max(frames // leads, 1)), _pieces(range(leads), lead_step))
        self.cuts = [cut for cut in cuts if (schedule.truth[cut] != ABSENT).any()]
        self._lacks_everywhere = lru_cache(maxsize=len(sources))(self._members_lacking)
        tables = (_with_start(schedule.truth, schedule.initial, *cut) for cut in self.cuts)
        self._truth = _Shelf(aligned.truth, tables, device)
        if normals := aligned.normals:
            tables = (_with_start(normals.at_valid, normals.at_start, *cut) for cut in self.cuts)
            self._normals = _Shelf(normals.source, tables, device)

    def __iter__(self) -> Iterator[Portion]:
        return itertools.starmap(self._portion, self.cuts)

    def _portion(self, starts: slice, leads: slice) -> Portion:
        aligned, schedule = self._aligned, self._aligned.schedule
        present = schedule.truth[starts, leads] != ABSENT
        ahead, at_start = slice(-present.shape[1], None), slice(1)
        observed = self._truth.read(_with_start(schedule.truth, schedule.initial, starts, leads))
        target = observed.arranged(ahead)
        portion = Portion(starts, leads, {}, target)
        forecasts, gaps, gaps_of_models = portion.forecasts, dict[str, np.ndarray](), dict[str, np.ndarray]()
        for name, source in aligned.forecasts.items():
            table = _filled(schedule.forecasts[name][starts, leads])
            values = source.read(table.ravel())
            values = values.reshape(*table.shape, *values.shape[1:])
            exists = self._existing_members(name, values, starts)
            if not exists.all():
                portion.members[name] = exists
            if aligned.skip_missing:
                gaps_of_models[name] = np.isnan(values).any(2, where=_expanded(exists[:, None], values.ndim))
            forecasts[name] = to_device(values, self._device)
        if schedule.initial is not None:
            forecasts["persistence"] = observed.arranged(at_start)
            gaps["persistence"] = observed.gaps[observed.places[:, at_start]]
        if normals := aligned.normals:
            usual = self._normals.read(_with_start(normals.at_valid, normals.at_start, starts, leads))
            normal = usual.arranged(ahead)
            portion.climatology = normal[:, :, 0]
            if usual.gaps.any() and (aligned.as_anomalies or "climatology" in aligned.baselines):
                gaps["climatology"] = usual.gaps[usual.places[:, ahead]]
                if normals.at_start is not None:
                    gaps["persistence"] |= usual.gaps[usual.places[:, at_start]]
            if "climatology" in aligned.baselines:
                forecasts["climatology"] = normal
            if aligned.as_anomalies:
                target = target - normal
                for name, forecast in forecasts.items():
                    forecasts[name] = forecast - (usual.arranged(at_start) if name == "persistence" else normal)
        portion.target = target[:, :, 0]
        for name, forecast in forecasts.items():
            forecasts[name] = forecast.expand(*target.shape[:2], -1, *target.shape[3:])
        self._choose_cells(portion, present, observed.gaps, observed.places[:, ahead], gaps | gaps_of_models)
        return portion

    def _existing_members(self, name: str, values: np.ndarray, starts: slice) -> np.ndarray:
        """A member that is missing at every lead of a start is absent. If all are, the forecast is broken."""
        lacking = np.zeros((len(values), values.shape[2]), bool)
        if values.shape[2] > 1:
            for start, member in np.argwhere(np.isnan(values[:, 0]).reshape(*lacking.shape, -1).all(-1)):
                lacking[start, member] = np.isnan(values[start, :, member]).all()
            if lacking.any() and values.shape[1] < len(self._aligned.schedule.leads):
                lacking &= self._lacks_everywhere(name, starts.start)
        return ~lacking | lacking.all(1, keepdims=True)

    def _members_lacking(self, name: str, start: int) -> np.ndarray:
        source, frames = self._aligned.forecasts[name], self._aligned.schedule.forecasts[name][start]
        each = (np.isnan(source.read(frame[None])).reshape(source.members, -1) for frame in frames[frames != ABSENT])
        return np.all([gaps.all(1) for gaps in each], axis=0)

    def _choose_cells(
        self, portion: Portion, present: np.ndarray, unseen: np.ndarray, places: np.ndarray, gaps: dict[str, np.ndarray]
    ) -> None:
        """Mask what any model may not be scored on, and count the cells that are left out."""
        known = ~unseen if self._allowed is None else ~unseen & self._allowed
        size, frames = known[0].size, int(present.sum())
        allowed = size if self._allowed is None else int(self._allowed.sum()) * known.shape[1]
        seen = int(np.array([np.count_nonzero(frame) for frame in known])[places[present]].sum())
        portion.cells.update({"all": size * frames, "masked": (size - allowed) * frames})
        portion.cells["not observed"] = allowed * frames - seen
        mask = None if present.all() else _expanded(present, known.ndim + 1)
        for name, holes in gaps.items():
            if holes.any():
                losses = np.broadcast_to(holes if mask is None else holes & mask, (*places.shape, *known.shape[1:]))
                lost = sum(
                    int(np.count_nonzero(losses[entry] & known[place])) for entry, place in np.ndenumerate(places)
                )
                if lost:
                    portion.cells[f"missing in {name}"] = lost
                    mask = ~holes if mask is None else mask & ~holes
        portion.mask = None if mask is None else to_device(mask, self._device)


def _expanded(values: np.ndarray, axes: int) -> np.ndarray:
    return values.reshape(values.shape + (1,) * (axes - values.ndim))


def _with_start(table: np.ndarray, initial: np.ndarray | None, starts: slice, leads: slice) -> np.ndarray:
    """Part of a table, after a column for the start if persistence needs it."""
    part = table[starts, leads]
    return part if initial is None else np.column_stack([initial[starts], part])


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Make the next item in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
