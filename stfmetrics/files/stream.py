"""Batches of bounded size, read ahead of the scoring."""

import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from stfmetrics.files.field import Field
from stfmetrics.files.plan import ABSENT, Plan

T = TypeVar("T")

#: The size of a batch of all the forecasts. Under 32 MB, the allocator reuses memory and needs no fresh pages.
BATCH_BYTES = 24 * 2**20
#: The most that is kept of frames that a later batch needs again.
KEPT_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Normals:
    """A climatology, and its frames for the plan's valid times and for its starts."""

    field: Field
    at_valid: np.ndarray
    at_start: np.ndarray | None


@dataclass(frozen=True)
class Sources:
    truth: Field
    forecasts: Mapping[str, Field]
    plan: Plan
    baselines: tuple[str, ...] = ()
    normals: Normals | None = None
    #: Subtract the climatology from every field.
    as_anomalies: bool = False
    #: Leave out the cells that any forecast lacks.
    skip_missing: bool = False


@dataclass
class Batch:
    starts: slice
    leads: slice
    #: (start, lead, member, channel, height, width), by model.
    forecasts: dict[str, Tensor]
    #: (start, lead, channel, height, width), as the next two are, which may have axes of length 1.
    target: Tensor
    mask: Tensor | None
    climatology: Tensor | None
    #: How many cells there are in "all", and how many each cause leaves out.
    cells: Counter[str] = field(default_factory=Counter)


class Reader:
    """Reads tables of frames in turn, and each frame once however often they name it."""

    def __init__(self, source: Field, tables: Iterable[np.ndarray]) -> None:
        self._source, self._kept = source, dict[int, np.ndarray]()
        self._uses = np.zeros(source.first_frames[-1], np.int64)
        for table in tables:
            np.add.at(self._uses, table[table != ABSENT], 1)

    def read(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct frames of the next table, and the place of each entry among them."""
        present = table[table != ABSENT]
        np.subtract.at(self._uses, present, 1)
        # An absent frame is masked, so any other will do in its place.
        wanted = np.where(table == ABSENT, present[-1], table)
        frames, places = np.unique(wanted, return_inverse=True)
        if len(frames) == wanted.size:
            frames, places = wanted.ravel(), np.arange(wanted.size).reshape(wanted.shape)
        new = np.array([frame for frame in frames if frame not in self._kept])
        values = self._source.read(new) if len(new) else np.empty(0)
        fresh = dict(zip(new.tolist(), values, strict=True))
        if len(new) < len(frames):
            values = np.stack([fresh[frame] if frame in fresh else self._kept[frame] for frame in frames.tolist()])
        self._kept = {frame: one for frame, one in self._kept.items() if self._uses[frame] > 0}
        for frame, one in fresh.items():
            if self._uses[frame] > 0 and (len(self._kept) + 1) * one.nbytes <= KEPT_BYTES:
                self._kept[frame] = one.copy()
        return values, places


def _arranged(values: np.ndarray, places: np.ndarray) -> Tensor:
    """`values[places]`, as a view where the places advance evenly, as they do for overlapping starts."""
    frames = torch.from_numpy(values).contiguous()
    first = int(places[0, 0])
    down, across = (int(line[1]) - first if len(line) > 1 else 0 for line in (places[:, 0], places[0]))
    rows, columns = np.arange(len(places))[:, None], np.arange(places.shape[1])
    if min(down, across) < 0 or not np.array_equal(places, first + down * rows + across * columns):
        return torch.from_numpy(values[places])
    size = frames[0].numel()
    strides = (down * size, across * size, *frames.stride()[1:])
    return frames.as_strided((*places.shape, *frames.shape[1:]), strides, frames.storage_offset() + first * size)


def _pieces(items: range, size: int) -> list[slice]:
    return [slice(first, min(first + size, items.stop)) for first in items[::size]]


class Stream:
    """The batches of some of the plan's starts.

    Args:
        allowed: (H, W), the cells that the masks keep. It serves only to count the cells that are left out.
        whole_samples: Never cut a start's leads over several batches.
    """

    def __init__(self, sources: Sources, starts: range, allowed: np.ndarray | None, whole_samples: bool) -> None:
        self._sources, self._allowed, plan = sources, allowed, sources.plan
        leads = len(plan.leads)
        fields = list(sources.forecasts.values()) or [sources.truth]
        frames = max(BATCH_BYTES // sum(one.frame_bytes for one in fields), 1)
        # A few times the usual size is better than leads in pieces, which cannot share the truth between starts.
        lead_step = leads if whole_samples or leads <= 8 * frames else frames
        step = max(frames // leads, 1)
        cuts = itertools.product(_pieces(starts, step), _pieces(range(leads), lead_step))
        self._cuts = [cut for cut in cuts if (plan.truth[cut] != ABSENT).any()]
        self._truth = self._reader(sources.truth, plan.truth, plan.initial)
        if normals := sources.normals:
            self._normals = self._reader(normals.field, normals.at_valid, normals.at_start)

    def _reader(self, source: Field, table: np.ndarray, initial: np.ndarray | None) -> Reader:
        return Reader(source, (self._with_start(table, initial, *cut) for cut in self._cuts))

    @staticmethod
    def _with_start(table: np.ndarray, initial: np.ndarray | None, starts: slice, leads: slice) -> np.ndarray:
        """Part of a table, after a column for the start if persistence needs it."""
        part = table[starts, leads]
        return part if initial is None else np.column_stack([initial[starts], part])

    def __iter__(self) -> Iterator[Batch]:
        return itertools.starmap(self._batch, self._cuts)

    def _batch(self, starts: slice, leads: slice) -> Batch:
        sources, plan = self._sources, self._sources.plan
        present = plan.truth[starts, leads] != ABSENT
        count = present.shape[1]
        observed, places = self._truth.read(self._with_start(plan.truth, plan.initial, starts, leads))
        target = _arranged(observed, places[:, -count:])
        forecasts = {}
        for name, source in sources.forecasts.items():
            table = plan.forecasts[name][starts, leads]
            values = source.read(np.where(table == ABSENT, table.max(), table).ravel())
            forecasts[name] = torch.from_numpy(values).unflatten(0, table.shape)
        if plan.initial is not None:
            forecasts["persistence"] = _arranged(observed, places[:, :1])
        normal = None
        if normals := sources.normals:
            values, spots = self._normals.read(self._with_start(normals.at_valid, normals.at_start, starts, leads))
            normal = _arranged(values, spots[:, -count:])
            if "climatology" in sources.baselines:
                forecasts["climatology"] = normal
            if sources.as_anomalies:
                target = target - normal
                for name, forecast in forecasts.items():
                    forecasts[name] = forecast - (_arranged(values, spots[:, :1]) if name == "persistence" else normal)
        batch = Batch(starts, leads, forecasts, target[:, :, 0], None, None if normal is None else normal[:, :, 0])
        self._choose_cells(batch, present, observed[:, 0], places[:, -count:])
        for name, forecast in forecasts.items():
            forecasts[name] = forecast.expand(*target.shape[:2], -1, *target.shape[3:])
        return batch

    def _choose_cells(self, batch: Batch, present: np.ndarray, frames: np.ndarray, places: np.ndarray) -> None:
        """Mask what any model may not be scored on, and count the cells that are left out."""
        sources = self._sources
        known = ~np.isnan(frames)
        if self._allowed is not None:
            known &= self._allowed
        size = known[0].size
        allowed = size if self._allowed is None else int(self._allowed.sum()) * known.shape[1]
        seen = int(np.array([np.count_nonzero(frame) for frame in known])[places[present]].sum())
        batch.cells["all"] = size * int(present.sum())
        batch.cells["masked"] = (size - allowed) * int(present.sum())
        batch.cells["not observed"] = allowed * int(present.sum()) - seen
        mask = None if present.all() else present[..., None, None, None]
        needed = {f"missing in {name}": batch.forecasts[name] for name in sources.baselines}
        if sources.as_anomalies and batch.climatology is not None:
            needed["missing in climatology"] = batch.climatology[:, :, None]
        if sources.skip_missing:
            needed |= {f"missing in {name}": batch.forecasts[name] for name in sources.forecasts}
        for cause, values in needed.items():
            gaps = np.isnan(values.numpy()).any(2)
            if gaps.any() and (lost := self._count_lost(gaps if mask is None else gaps & mask, known, places)):
                batch.cells[cause] = lost
                mask = ~gaps if mask is None else mask & ~gaps
        batch.mask = None if mask is None else torch.from_numpy(mask)

    @staticmethod
    def _count_lost(gaps: np.ndarray, known: np.ndarray, places: np.ndarray) -> int:
        gaps = np.broadcast_to(gaps, (*places.shape, *known.shape[1:]))
        return sum(int(np.count_nonzero(gaps[entry] & known[place])) for entry, place in np.ndenumerate(places))


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Make the next item in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
