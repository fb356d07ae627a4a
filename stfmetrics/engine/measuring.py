"""Runs statistics over a batch in tiles: pieces that fit the processor's cache, or an accelerator's share of memory."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from stfmetrics.engine.batch import Batch, has_values
from stfmetrics.engine.packing import Schema, over_samples, pack
from stfmetrics.engine.setup import Setup
from stfmetrics.engine.trace import Trace, record
from stfmetrics.measure.arrays import numbers_on
from stfmetrics.measure.fields import FrameFormat
from stfmetrics.measure.frames import Frames, History
from stfmetrics.measure.gradients import guarded
from stfmetrics.measure.statistic import Measured, Peak, Statistic

Rows = Sequence[Tensor]
"""For N frames, the packed sums (N, region, K) of all the statistics and, if there are any, their peaks (N, P).

The sums of maps come one by one, and are summed over the samples.
"""

# An update may use this much memory beyond its inputs or, on an accelerator, as much as they take.
_CPU_MEMORY, _ACCELERATOR_MEMORY = 64 * 10**6, 10**9
# For each thread: the size of one map in eager code, and of all the maps in eager and in compiled code.
_MAP_BYTES, _EAGER_BYTES, _COMPILED_BYTES = 1_600_000, 12_000_000, 2_000_000
_LONG_ROW = 256
# Compiled code may count a tile's values in 32 bits.
_MOST_VALUES = 2**30
# A map adds up this many samples in the dtype of the data. A CPU reads only a few large ones well side by side.
_MOST_MAP_SAMPLES, _MOST_LARGE_MAP_SAMPLES, _LARGE_MAP_BYTES = 64, 6, 100_000
# The eager seconds that an operation takes: to start, and for each byte.
_CPU_COST, _ACCELERATOR_COST = (2.5e-6, 1.5e-11), (8e-6, 1e-12)


class Measurer:
    """The one function from frames to sums, and the size of its tiles, which follows from one trace."""

    def __init__(self, setup: Setup, statistics: Sequence[Statistic], batch: Batch, period: int) -> None:
        self.statistics, self.on_cpu = statistics, batch.on_cpu
        self.schemas: list[Schema] = []
        self._names, self._common = list(batch.inputs), batch.common
        self._ordered = any(statistic.reads_history for statistic in statistics)
        self._threads = torch.get_num_threads() if self.on_cpu else 1
        self._share = 1.0
        _keep_freed_memory()
        given = {name: values.dtype for name, values in batch.inputs.items()}
        exact = all(given[name].itemsize < 4 or given[name] == torch.float32 for name in ("preds", "target"))
        scales_sums = setup.partners is None and all(statistic.degrees is not None for statistic in statistics)
        scaling = None if scales_sums else setup.denormalize
        self._stds = tuple(std for _, std in setup.denormalize or ()) if scales_sums else ()
        dtype = torch.float32 if exact and scaling is None else torch.float64
        self._whole_images = any(statistic.reads_channels for statistic in statistics)
        channels = batch.shape.channels if self._whole_images and not setup.per_channel else 1
        self.form = FrameFormat(
            setup.cells,
            scaling,
            given,
            dtype,
            not self.on_cpu,
            period=period,
            per_cell=setup.per_cell,
            channels=channels,
        )
        self._finite_form = replace(self.form, finite=True)
        # Compiled CPU code reads 8-bit and 16-bit numbers several times slower than `Tensor.to` converts them.
        self._dtypes = [torch.float32 if self.on_cpu and own.itemsize < 4 else own for own in given.values()]
        #: For each input, how far apart a tile's frames lie, or 0 if a tile is a copy.
        self.spacings = [
            batch.spacing(name) if given[name] == own else 0 for name, own in zip(given, self._dtypes, strict=True)
        ]
        #: The fewest frames in a tile.
        self.unit = period or channels
        self._map_bytes = self.unit * batch.shape.height * batch.shape.width * dtype.itemsize
        self._copied_bytes = self.unit * sum(
            math.prod(x.shape[3:]) * dtype.itemsize
            for (name, x), dtype, spacing in zip(batch.inputs.items(), self._dtypes, self.spacings, strict=True)
            if name not in self._common and not spacing
        )
        self.costs, self.example_rows = self.trace(batch, all(statistic.compilable for statistic in statistics))

    def trace(self, batch: Batch, plain: bool = True) -> tuple[Trace, Rows]:
        """The code for the first frame. Only a second trace is free of the making of constants."""
        first = (slice(1),) if self.form.period else (slice(1), slice(1), slice(self.unit))
        by_row = any(statistic.needs_grid for statistic in self.statistics) and batch.shape.width >= _LONG_ROW
        form = replace(self.form, plain=plain or self.form.plain, by_row=by_row)
        return record(lambda *tile: self._measure(tile, form, History()), self.tile(batch, first))

    def memory(self, batch: Batch | None = None) -> int:
        """The bytes that an update may use: any update, or that of this batch."""
        inputs = batch.inputs["preds"].nbytes + batch.inputs["target"].nbytes if batch else 0
        return int(self._share * (_CPU_MEMORY if self.on_cpu else max(_ACCELERATOR_MEMORY, inputs)))

    def use_less_memory(self, batch: Batch) -> bool:
        """Halve the tiles, unless they are as small as can be."""
        self._share /= 2
        return 2 * self.memory(batch) > self._map_bytes

    def seconds(self, batch: Batch) -> float:
        """About how long a batch takes eagerly. It is counted, so that it is the same in every run."""
        (start, byte), frames = _CPU_COST if self.on_cpu else _ACCELERATOR_COST, math.prod(batch.shape[:3])
        tiles = math.ceil(frames / self.tile_frames(batch, compiled=False))
        return start * self.costs.calls * tiles + byte * self.costs.written_bytes * frames / self.unit

    def tile_frames(self, batch: Batch, *, compiled: bool) -> int:
        """The most frames in a tile. For compiled code it is the same for every batch."""
        held = self._copied_bytes + (self.costs.stored_bytes if compiled else self.costs.peak_bytes)
        # The rest is for the sums, and for what the trace cannot see.
        most = 0.7 * self.memory(None if compiled else batch) // (held + self._map_bytes)
        most = min(most, _MOST_VALUES // (self.unit * max(math.prod(batch.shape[3:]), *self.spacings)))
        if self.form.per_cell:
            is_large = self.on_cpu and self._map_bytes > _LARGE_MAP_BYTES
            return self.unit * int(max(min(most, _MOST_LARGE_MAP_SAMPLES if is_large else _MOST_MAP_SAMPLES), 1))
        # What reads whole images, such as a network, is quickest on many at once.
        if self.on_cpu and held and not self._whole_images:
            maps = self._map_bytes * min(batch.shape.members, 2)
            each = _COMPILED_BYTES // held if compiled else min(_MAP_BYTES / maps, _EAGER_BYTES / held)
            one_each = compiled or held <= 2 * _EAGER_BYTES
            most = min(most, max(each, one_each) * self._threads)
        # Threads share a tile by frames, so each gets as many as the others.
        return self.unit * int(most // self._threads * self._threads or most // 1 or 1)

    def tile(self, batch: Batch, index: tuple[slice, ...] = ()) -> list[Tensor]:
        """Some frames' inputs, evenly spaced. All but those that the frames have in common have every leading axis."""
        frames, tile = batch.shape[:3], []
        for (name, x), dtype, spacing in zip(batch.inputs.items(), self._dtypes, self.spacings, strict=True):
            if name not in self._common:
                x = x if x.shape[:3] == frames else x.expand(*frames, *x.shape[3:])
                x = x[index] if index else x
            if not spacing:
                x = x.contiguous() if x.dtype == dtype else x.to(dtype, memory_format=torch.contiguous_format)
            tile.append(x)
        return tile

    def rows(self, batch: Batch, history: History, compiled: Callable[[list[Tensor]], Rows] | None = None) -> Rows:
        """Measure every frame, in (sample, lead, channel) order."""
        frames, most = math.prod(batch.shape[:3]), self.tile_frames(batch, compiled=compiled is not None)
        if (compiled or frames > most) and not self._ordered and self.unit == 1:
            batch = batch.as_single_frames()
        if batch.shape[1:3] == (1, 1) and frames > most >= self._threads:
            most = math.ceil(frames / math.ceil(frames / most) / self._threads) * self._threads
        parts = []
        if compiled:
            as_given = self.form.period or batch.shape[1:3] == (1, 1)
            for tile in self.tiles(batch, most):
                parts.append(compiled(tile if as_given else [x.flatten(0, 2)[:, None, None] for x in tile]))
        else:
            for tile in self.tiles(batch, most):
                history.advance(tile[1].shape[1])
                parts.append(self.measure(tile, history))
        return parts[0] if len(parts) == 1 else [torch.cat(same) for same in zip(*parts, strict=True)]

    def measure(self, tile: Sequence[Tensor], history: History | None = None) -> Rows:
        """One tile, eagerly."""
        return self._measure(tile, self._finite_form if self._is_finite(tile) else self.form, history or History())

    def tiles(self, batch: Batch, most: int) -> Iterator[list[Tensor]]:
        # The gradient of each slice would be as large as the batch, and that of a split is not.
        is_split = batch.keeps_graph and self.unit == 1 and not self._ordered
        if not is_split and (self._copied_bytes or batch.shape[1:3] != (1, 1) or batch.shape.samples <= most):
            return (self.tile(batch, index) for index in slabs(batch.shape[:3], most))
        # One call cuts them all.
        cut = (
            itertools.repeat(x) if name in self._common else x.flatten(0, 2)[:, None, None].split(most)
            for name, x in zip(self._names, self.tile(batch), strict=True)
        )
        return map(list, zip(*cut, strict=False))

    def _measure(self, tile: Sequence[Tensor], form: FrameFormat, history: History) -> Rows:
        inputs = {name: x.flatten(0, 2) for name, x in zip(self._names, tile, strict=True)}
        frames = Frames(inputs, form, history)
        measured = [statistic.measure(frames) for statistic in self.statistics]
        if self._stds:
            stds = numbers_on(self._stds, frames.device)
            stds = stds[inputs["channel"]] if "channel" in inputs else stds
            measured = [_scaled(named, one, stds) for one, named in zip(self.statistics, measured, strict=True)]
        if form.per_cell:
            measured = [over_samples(one, x, form.period) for one, x in zip(self.statistics, measured, strict=True)]
        self.schemas = self.schemas or list(map(partial(Schema.of, leading=2), measured))
        everything = [values for named in measured for values in named.values()]
        parts = guarded([values for values in everything if not isinstance(values, Peak)])
        sums = parts if form.per_cell else [pack(parts, 2)]
        peaks = [peak.values for peak in everything if isinstance(peak, Peak)]
        return (*sums, torch.stack(peaks, -1).double()) if peaks else sums

    def _is_finite(self, tile: Sequence[Tensor]) -> bool:
        """Whether the handling of gaps can be skipped. Only a CPU can look without waiting."""
        # A moderate sum shows that differences are finite too.
        fields = (x for name, x in zip(self._names, tile, strict=True) if has_values(name))
        return self.on_cpu and "member_mask" not in self._names and all(abs(x.sum().item()) < 1e30 for x in fields)


def _scaled(measured: Measured, statistic: Statistic, stds: Tensor) -> Measured:
    """Sums of fields that were not denormalised, as if they had been."""
    degrees = statistic.degrees or {}
    return {
        name: x * (stds ** degrees[name]).to(x.dtype).view(-1, *[1] * (x.ndim - 1))
        if name in degrees and not isinstance(x, Peak)
        else x
        for name, x in measured.items()
    }


@cache
def _keep_freed_memory() -> None:
    """Until it has once freed a block this large, glibc hands each tile's maps back, and takes fresh pages anew."""
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def slabs(frames: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Consecutive blocks of at most `most` frames."""
    if math.prod(frames) <= most:
        yield ()
        return
    axis = next(axis for axis in range(len(frames)) if math.prod(frames[axis + 1 :]) <= most)
    step = most // math.prod(frames[axis + 1 :])
    for outer in itertools.product(*map(range, frames[:axis])):
        for start in range(0, frames[axis], step):
            yield (*(slice(index, index + 1) for index in outer), slice(start, start + step))
