"""Runs statistics over frames in tiles: eagerly at first, and compiled once the work seen shows that it pays."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from stfmetrics.core.cells import Cells
from stfmetrics.core.state import Schema, pack
from stfmetrics.engine.compiler import compile_mode, compiled
from stfmetrics.engine.setup import Scaling
from stfmetrics.measure.fields import Reading, working_dtype
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Peak, Shape, Statistic

Operands = Mapping[str, Tensor]
Forms = tuple[tuple[str, torch.dtype, tuple[int, ...]], ...]
"""The name, dtype and shape of each operand."""
Measurements = tuple[Tensor, ...]
"""The packed sums (N, region, K) of all the statistics and, if there are any, their peaks (N, P)."""

# The eager seconds that one operation takes: to start, and for each cell. They are fixed, and never timed,
# so that a run compiles at the same update every time.
_CPU_COST = (2.5e-6, 6e-11)
_ACCELERATOR_COST = (8e-6, 4e-12)
# Between what compiling takes with a warm cache and with a cold one.
_WORK_BEFORE_COMPILING = 10.0
_COMPILED_CALL_COST = 6e-5
_MOST_COMPILATIONS = 16
# A longer function takes minutes to compile.
_MOST_PASSES = 2000
# The size of one map that suits a core's share of the cache.
_BYTES_PER_THREAD = 1_600_000
# With more than this in use, the allocator gives memory back after each tile, and takes fresh pages for the next.
_EAGER_BYTES_PER_THREAD = 20_000_000

#: How often each set of statistics was compiled in this process.
compilations: Counter[tuple[Statistic, ...]] = Counter()


@dataclass(frozen=True)
class Task:
    """All that fixes a kernel's code, apart from the number of frames."""

    statistics: tuple[Statistic, ...]
    cells: Cells
    scaling: Scaling | None
    shape: Shape  # of one sample, or of one frame unless the statistics need whole samples
    device: torch.device
    operands: Forms
    common: frozenset[str]  # the operands that are the same for every frame


class Kernel:
    """The one function from frames to sums, with its compiled forms. Metrics with the same task share it."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.schemas: list[Schema] = []
        statistics, shape, cells = task.statistics, task.shape, task.cells
        self._on_cpu = task.device.type == "cpu"
        given = {name: dtype for name, dtype, _ in task.operands}
        # Compiled CPU code reads 8-bit and 16-bit numbers several times slower than `Tensor.float` converts them.
        self._narrow = {name for name, dtype in given.items() if self._on_cpu and dtype.itemsize < 4}
        self._pointwise = all(statistic.pointwise for statistic in statistics) and cells.regions is None
        self._passes = sum(statistic.passes(shape) for statistic in statistics) + 2 * shape.members
        traceable = task.device.type != "meta" and all(statistic.compilable for statistic in statistics)
        self._compilable = traceable and self._passes <= _MOST_PASSES
        pieces = 2 * cells.regions.maps if cells.regions else 0
        widened = len(self._narrow) + (shape.members - 1 if "preds" in self._narrow else 0)
        # Eagerly, the cleaned fields and the masks are in memory too.
        held = 6 + 2 * len(task.operands[2:]) + (1 if cells.weights else 0)
        self._eager_maps = held + pieces + max(statistic.maps(shape) for statistic in statistics)
        # Compiled, the other statistics mostly reuse the maps of the largest.
        *others, largest = sorted(statistic.compiled_maps(shape) for statistic in statistics)
        self._fused_maps = widened + pieces + (1 if self._pointwise else 3 + largest + math.ceil(sum(others) / 3))
        dtype = working_dtype(task.scaling, given["preds"], given["target"])
        self._map_bytes = shape.height * shape.width * dtype.itemsize
        # Both by whether the fields are finite.
        self._readings = [Reading(cells, task.scaling, given, dtype, shape.leads, finite) for finite in (False, True)]
        self._compiled: list[dict[int, Callable[..., Measurements]]] = [{}, {}]
        self._work = 0.0

    def __call__(self, operands: Operands, memory: int) -> Measurements:
        """Measure N frames, using about `memory` bytes at most."""
        count = operands["target"].shape[0]
        mode = compile_mode()
        if mode != "0" and self._compilable and (measured := self._run_compiled(operands, memory, mode == "1")):
            return measured
        size = self._tile_size(count, memory, fused=False)
        start_cost, cell_cost = _CPU_COST if self._on_cpu else _ACCELERATOR_COST
        cells = count * self.task.shape.height * self.task.shape.width
        self._work += self._passes * (start_cost * math.ceil(count / size) + cell_cost * cells)
        tiles = (self._cut(operands, start, size) for start in range(0, count, size)) if size < count else [operands]
        return join([self._measure(tile, self._readings[self._is_finite(tile)]) for tile in tiles])

    def _measure(self, operands: Operands, reading: Reading) -> Measurements:
        frames = Frames(operands, reading)
        measured = [statistic.measure(frames) for statistic in self.task.statistics]
        self.schemas = self.schemas or [_schema(named) for named in measured]
        everything = [values for named in measured for values in named.values()]
        sums = pack([values for values in everything if not isinstance(values, Peak)], 2)
        peaks = [peak.values for peak in everything if isinstance(peak, Peak)]
        return (sums, torch.stack(peaks, -1).double()) if peaks else (sums,)

    def _is_finite(self, operands: Operands) -> bool:
        """Whether the handling of gaps can be skipped. Only a CPU can look without waiting."""
        floats = [values for values in (operands["preds"], operands["target"]) if values.is_floating_point()]
        return not floats or (self._on_cpu and all(map(_is_moderate, floats)))

    def _tile_size(self, count: int, memory: int, fused: bool) -> int:
        shape = self.task.shape
        frame_bytes = self._map_bytes * (self._fused_maps if fused else self._eager_maps)
        most, threads = memory // frame_bytes, 1
        if self._on_cpu and not (fused and self._fused_maps == 1):
            threads = torch.get_num_threads()
            most = min(most, _BYTES_PER_THREAD * threads // (self._map_bytes * min(shape.members, 2)))
            most = most if fused else min(most, _EAGER_BYTES_PER_THREAD * threads // frame_bytes)
        # Threads share a tile by frames, so each gets as many as the others.
        unit = threads if most >= threads and shape.leads == 1 else 1
        units, most = count // shape.leads, max(most // unit * unit, 1)
        return min(math.ceil(units / math.ceil(units / most) / unit) * unit, units) * shape.leads

    def _cut(self, operands: Operands, start: int, size: int) -> Operands:
        return {name: x if name in self.task.common else x[start : start + size] for name, x in operands.items()}

    def _inputs(self, tile: Operands) -> list[Tensor]:
        return [values.float() if name in self._narrow else values for name, values in tile.items()]

    def _run_compiled(self, operands: Operands, memory: int, at_once: bool) -> Measurements | None:
        earned = self._work >= _WORK_BEFORE_COMPILING
        if not (at_once or earned or any(self._compiled)):
            return None
        if self._fused_maps > max(memory // self._map_bytes, self._eager_maps):
            return None
        # Looking for gaps costs a pointwise kernel more than handling them, and a kernel that handles them serves all.
        finite = not self._pointwise and not self._compiled[False] and self._is_finite(operands)
        by_size, count = self._compiled[finite], operands["target"].shape[0]
        best = self._tile_size(count, memory, fused=True)
        size = max((size for size in by_size if size <= count), default=0)
        if 2 * size < best and (earned or (at_once and not by_size)):
            self._work = 0.0
            if function := self._compile(self._cut(operands, 0, best), finite):
                by_size[best], size = function, best
        if not size:
            return None
        self._work += _COMPILED_CALL_COST * (count // size - 1) if 2 * size < best else 0.0
        parts = []
        for start in range(0, count, size):
            # The last tile steps back to keep the compiled shape, and its repeated frames are dropped.
            repeated = max(start + size - count, 0)
            tile = operands if size == count else self._cut(operands, start - repeated, size)
            measured = by_size[size](*self._inputs(tile))
            parts.append(tuple(part[repeated:] for part in measured) if repeated else measured)
        return join(parts)

    def _compile(self, tile: Operands, finite: bool) -> Callable[..., Measurements] | None:
        statistics, names, reading = self.task.statistics, list(tile), replace(self._readings[finite], fused=True)
        if compilations[statistics] >= _MOST_COMPILATIONS:
            return None

        def measure(*operands: Tensor) -> Measurements:
            return self._measure(dict(zip(names, operands, strict=True)), reading)

        function = compiled(measure, self._inputs(tile), ", ".join(type(one).__name__ for one in statistics[1:]))
        compilations[statistics] += function is not None
        self._compilable = function is not None
        return function


kernel_for = lru_cache(maxsize=128)(Kernel)


def _schema(measured: Mapping[str, Tensor | Peak]) -> Schema:
    sums = {name: values for name, values in measured.items() if not isinstance(values, Peak)}
    return Schema.of(sums, 2, tuple(name for name in measured if name not in sums))


def _is_moderate(values: Tensor) -> bool:
    """True only if all values are finite, and their differences too."""
    # A sum of float16 would overflow.
    extremes = torch.aminmax(values) if values.dtype == torch.float16 else [values.sum()]
    return all(abs(extreme.item()) < 1e30 for extreme in extremes)


def join(parts: list[Measurements]) -> Measurements:
    return parts[0] if len(parts) == 1 else tuple(torch.cat(same) for same in zip(*parts, strict=True))
