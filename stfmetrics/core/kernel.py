"""Runs statistics over frames in tiles: eagerly at first, and compiled once the work seen shows that it pays."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from stfmetrics.core.cells import Cells
from stfmetrics.core.frames import Frames
from stfmetrics.core.setup import Scaling
from stfmetrics.core.statistic import Peak, Shape, Statistic
from stfmetrics.core.tally import Schema, pack

logger = logging.getLogger("stfmetrics")

Operands = Mapping[str, Tensor]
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
# The cells of one map that suit a core's cache.
_CELLS_PER_THREAD = 160_000

#: How often each set of statistics was compiled in this process.
compilations: Counter[tuple[Statistic, ...]] = Counter()
_devices_without_compiler: set[str] = set()


def compile_mode() -> str:
    mode = os.environ.get("STFMETRICS_COMPILE", "")
    if mode not in ("", "0", "1"):
        raise ValueError(f"STFMETRICS_COMPILE is {mode!r}. Set it to 1 (at once) or 0 (never), or leave it unset.")
    return mode


@dataclass(frozen=True)
class Task:
    """All that fixes a kernel's code, apart from the number of frames."""

    statistics: tuple[Statistic, ...]
    cells: Cells
    scaling: Scaling | None
    shape: Shape  # of one sample, or of one frame unless the statistics need whole samples
    device: torch.device
    operands: tuple[tuple[str, torch.dtype, tuple[int, ...]], ...]
    common: frozenset[str]  # the operands that are the same for every frame


class Kernel:
    """The one function from frames to sums, with its compiled forms. Metrics with the same task share it."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.schemas: list[Schema] = []
        statistics, shape = task.statistics, task.shape
        self._on_cpu = task.device.type == "cpu"
        self._pointwise = all(statistic.pointwise for statistic in statistics)
        self._passes = sum(statistic.passes(shape) for statistic in statistics) + 2 * shape.members
        traceable = task.device.type != "meta" and all(statistic.compilable for statistic in statistics)
        self._compilable = traceable and self._passes <= _MOST_PASSES
        # Beside its own maps, a statistic finds the cleaned fields and masks in memory.
        self._maps = 8 + max(statistic.maps(shape) for statistic in statistics)
        self._maps += 2 * len(task.cells.regions.rows.values) // shape.height if task.cells.regions else 0
        wide = task.scaling is not None or any(
            dtype.itemsize > 4 or dtype == torch.int32 for _, dtype, _ in task.operands[:2]
        )
        self._map_bytes = shape.height * shape.width * (8 if wide else 4)
        self._compiled: dict[bool, dict[int, Callable[..., Measurements]]] = {True: {}, False: {}}
        self._work = 0.0

    def __call__(self, operands: Operands, memory: int) -> Measurements:
        """Measure N frames, using about `memory` bytes at most."""
        count = len(operands["target"])
        mode = compile_mode()
        if mode != "0" and self._compilable and (measured := self._run_compiled(operands, memory, mode == "1")):
            return measured
        size = self._tile_size(count, memory, compiled=False)
        start_cost, cell_cost = _CPU_COST if self._on_cpu else _ACCELERATOR_COST
        cells = count * self.task.shape.height * self.task.shape.width
        self._work += self._passes * (start_cost * math.ceil(count / size) + cell_cost * cells)
        tiles = (self._cut(operands, start, size) for start in range(0, count, size)) if size < count else [operands]
        return join([self._measure(tile, self._is_finite(tile)) for tile in tiles])

    def _measure(self, operands: Operands, finite: bool) -> Measurements:
        task = self.task
        frames = Frames(operands, task.cells, task.scaling, finite, task.shape.leads)
        sums: list[Tensor] = []
        peaks: list[Tensor] = []
        schemas = []
        for statistic in task.statistics:
            measured = statistic.measure(frames)
            own_sums = {name: values for name, values in measured.items() if isinstance(values, Tensor)}
            own_peaks = {name: peak.values for name, peak in measured.items() if isinstance(peak, Peak)}
            sums += own_sums.values()
            peaks += own_peaks.values()
            if not self.schemas:
                schemas.append(Schema.of(own_sums, 2, tuple(own_peaks)))
        self.schemas = self.schemas or schemas
        return (pack(sums, 2), torch.stack(peaks, -1).double()) if peaks else (pack(sums, 2),)

    def _is_finite(self, operands: Operands) -> bool:
        """Whether the handling of gaps can be skipped. Only a CPU can look without waiting."""
        floats = [operands[name] for name in ("preds", "target") if operands[name].is_floating_point()]
        return not floats or (self._on_cpu and sum(abs(values.sum().item()) for values in floats) < 1e30)

    def _tile_size(self, count: int, memory: int, compiled: bool) -> int:
        shape = self.task.shape
        streams = compiled and self._pointwise
        most = memory // (self._map_bytes * (1 if streams else self._maps))
        if self._on_cpu and not streams:
            most = min(
                most, _CELLS_PER_THREAD * torch.get_num_threads() * 4 // (self._map_bytes * min(shape.members, 2))
            )
        units = count // shape.leads
        return math.ceil(units / math.ceil(units / max(most, 1))) * shape.leads

    def _cut(self, operands: Operands, start: int, size: int) -> Operands:
        return {name: x if name in self.task.common else x[start : start + size] for name, x in operands.items()}

    def _run_compiled(self, operands: Operands, memory: int, at_once: bool) -> Measurements | None:
        earned = self._work >= _WORK_BEFORE_COMPILING
        if not (at_once or earned or self._compiled[True] or self._compiled[False]):
            return None
        # Looking for gaps costs a pointwise kernel more than handling them, and a kernel that handles them serves all.
        finite = not self._pointwise and not self._compiled[False] and self._is_finite(operands)
        by_size, count = self._compiled[finite], len(operands["target"])
        best = self._tile_size(count, memory, compiled=True)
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
            measured = by_size[size](*tile.values())
            parts.append(tuple(part[repeated:] for part in measured) if repeated else measured)
        return join(parts)

    def _compile(self, tile: Operands, finite: bool) -> Callable[..., Measurements] | None:
        from torch._dynamo.exc import BackendCompilerFailed
        from torch.fx.experimental.proxy_tensor import make_fx

        statistics, device = self.task.statistics, self.task.device.type
        if device in _devices_without_compiler or compilations[statistics] >= _MOST_COMPILATIONS:
            return None
        names = list(tile)

        def measure(*operands: Tensor) -> Measurements:
            return self._measure(dict(zip(names, operands, strict=True)), finite)

        # Distinct tensors, since a trace would take `update(x, x)` for a function of one input.
        examples = [values.view_as(values) for values in tile.values()]
        # An eager run fills the caches of constants, so that the trace holds only the arithmetic.
        measure(*examples)
        try:
            # Tracing first gives each kernel a function of its own, with no Python in it. Dynamo then has no
            # graph to break, few guards to check, and no limit on recompiling to reach.
            graph = make_fx(measure)(*examples)
        except RuntimeError as error:
            logger.warning("stfmetrics stays eager for %s, which cannot be traced: %s", statistics, _gist(error))
            self._compilable = False
            return None
        function = torch.compile(graph.forward, dynamic=False)
        try:
            function(*examples)
        except BackendCompilerFailed as error:
            logger.warning("stfmetrics stays eager on %s, because torch.compile failed: %s", device, _gist(error))
            _devices_without_compiler.add(device)
            return None
        compilations[statistics] += 1
        return function


kernel_for = lru_cache(maxsize=512)(Kernel)


def _gist(error: Exception) -> str:
    return " ".join(str(error).strip().splitlines()[:2])


def join(parts: list[Measurements]) -> Measurements:
    return parts[0] if len(parts) == 1 else tuple(torch.cat(same) for same in zip(*parts, strict=True))
