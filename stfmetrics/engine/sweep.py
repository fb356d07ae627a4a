"""One pass over a batch: measure each frame, weigh it, and add it to the tallies."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.bootstrap import replicate_weights
from stfmetrics.core.state import Schema, Tallies, Tally, pack, rebased
from stfmetrics.engine.batch import KEYWORDS, Batch, read_batch
from stfmetrics.engine.kernel import Forms, Kernel, Task, kernel_for
from stfmetrics.engine.setup import Setup
from stfmetrics.engine.tiling import measure_batch
from stfmetrics.measure.statistic import COVERAGE, Shape, Statistic, Sums

# An update may use this much memory beyond its inputs, or as much as they take.
_LEAST_MEMORY = 64 * 10**6


@dataclass
class _Rows:
    """One statistic's terms for some samples, ready to be added."""

    tally: Tally
    schema: Schema
    sums: Tensor  # (batch, step, channel, region, K)
    peaks: Tensor | None  # (channel, peak)
    shape: tuple[int, ...]  # of the tally
    members: int


class Sweep:
    """The statistics that have one setup, and so read a batch together."""

    def __init__(self, setup: Setup, keys: Mapping[Statistic, str]) -> None:
        self.setup = setup
        self.keys = keys
        fields = [name for statistic in self.keys for name, fixed in statistic.fields.items() if fixed is None]
        self.keywords = dict.fromkeys([*KEYWORDS, *fields, *(name for one in self.keys for name in one.series)])
        together = tuple(s for s in self.keys if s.compilable)
        self.runs = [together, *((statistic,) for statistic in self.keys if statistic not in together)]

    def measure(self, batch: Batch, tallies: Tallies) -> Iterator[tuple[slice, list[_Rows]]]:
        """The terms of a few samples at a time."""
        step, memory = _portion(self, batch.shape, batch.operands["preds"].nbytes + batch.operands["target"].nbytes)
        for start in range(0, batch.shape.samples, step):
            samples = slice(start, start + step) if step < batch.shape.samples else slice(None)
            yield samples, [rows for run in self.runs for rows in self._rows(run, batch, samples, tallies, memory)]

    def _rows(
        self, run: tuple[Statistic, ...], batch: Batch, samples: slice, tallies: Tallies, memory: int
    ) -> Iterator[_Rows]:
        shape = batch.shape
        operands = {name: _some(values, samples) for name, values in batch.operands.items()}
        weight = None if batch.weight is None else _some(batch.weight, samples)
        whole_samples = run[0].whole_samples
        if whole_samples and weight is not None:
            # A dropped frame must not reach the later leads of its sample.
            kept = (weight > 0)[..., None, None].to(torch.uint8)
            operands["mask"] = kept * operands["mask"] if "mask" in operands else kept
        forms = tuple((name, values.dtype, values.shape) for name, values in operands.items())
        kernel = _kernel(self, self.runs.index(run), shape, batch.device, forms)
        sums, *found_peaks = measure_batch(kernel, operands, memory)
        frames = (len(operands["target"]), -1, shape.channels)
        sums = sums.view(*frames, *sums.shape[1:])
        peaks = found_peaks[0].view(*frames, found_peaks[0].shape[-1]) if found_peaks else None
        if weight is not None:
            # Selecting, where multiplying would let a dropped frame's NaN through.
            kept = (weight[:, : sums.shape[1]] > 0)[..., None]
            sums = sums if whole_samples else sums.where(kept[..., None], 0)
            peaks = None if peaks is None else peaks.where(kept, -math.inf)
        first_peak = 0
        parts = sums.split_with_sizes([sum(schema.widths) for schema in kernel.schemas], -1)
        for statistic, schema, part in zip(run, kernel.schemas, parts, strict=True):
            own_peaks = None
            if schema.peaks:
                assert peaks is not None
                own_peaks = peaks.narrow(-1, first_peak, len(schema.peaks))
                first_peak += len(schema.peaks)
            yield self._finish(tallies[self.keys[statistic]], schema, part, own_peaks, batch, samples)

    def _finish(
        self, tally: Tally, schema: Schema, sums: Tensor, peaks: Tensor | None, batch: Batch, samples: slice
    ) -> _Rows:
        """Pool the channels, and form the terms of each frame."""
        setup, statistic = self.setup, tally.statistic
        pooled = not setup.per_channel and batch.shape.channels > 1
        if peaks is not None:
            highest = peaks.amax((0, 1, 2))[None] if pooled else peaks.amax((0, 1))
            sums, peaks = rebased(statistic, schema, sums, peaks, highest), highest
        if pooled:
            sums = sums.sum(2, keepdim=True)
        if type(statistic).per_frame is not Statistic.per_frame:
            series = {name: _some(values, samples)[..., None, None] for name, values in batch.series.items()}
            if terms := statistic.per_frame(Sums(schema.unpack(sums) | series)):
                schema, sums = Schema.of(terms, 4, schema.peaks), pack(terms.values(), 4)
        steps = sums.shape[1] if batch.lead is None or setup.leads is None else len(setup.leads)
        shape = (1 + setup.bootstrap, steps, len(setup.groups) if setup.groups else 1, *sums.shape[2:])
        members = batch.shape.members if statistic.uses_members else 0
        tally.admit(shape, members)
        return _Rows(tally, schema, sums, peaks, shape, members)

    def add(self, batch: Batch, samples: slice, all_rows: list[_Rows]) -> None:
        draws = None
        if batch.sample_id is not None:
            draws = replicate_weights(batch.sample_id[samples], self.setup.bootstrap, self.setup.seed)
        for rows in all_rows:
            tally, sums = rows.tally, rows.sums
            state = tally.open(rows.schema, rows.shape, rows.members, batch.device)
            if rows.peaks is not None:
                sums = rebased(tally.statistic, rows.schema, sums, rows.peaks, tally.raise_peaks(rows.peaks))
            steps = sums.shape[1]
            # A step that spans leads takes the weight and the group of its middle lead.
            middle = slice(tally.statistic.span // 2, tally.statistic.span // 2 + steps)
            if batch.weight is not None and tally.statistic.weighted:
                sums = sums * batch.weight[samples, middle, :, None, None]
            if batch.lead is not None:
                state = state.narrow(1, batch.lead, steps)
            _accumulate(state, sums, draws, None if batch.group is None else batch.group[samples, middle])


@lru_cache(maxsize=128)
def _portion(sweep: Sweep, shape: Shape, input_bytes: int) -> tuple[int, int]:
    """How many samples to take at once, so that wide sums and many replicates fit, and the bytes left for maps."""
    setup, memory = sweep.setup, max(_LEAST_MEMORY, input_bytes)
    regions = len(setup.cells.regions.names) if setup.cells.regions else 1
    sums = shape.leads * shape.channels * regions * sum(statistic.width(shape) for statistic in sweep.keys)
    sample_bytes = 8 * (sums * (4 + (setup.bootstrap if setup.groups else 0)) + 4 * setup.bootstrap)
    step = math.ceil(shape.samples / math.ceil(shape.samples / max(memory // 4 // sample_bytes, 1)))
    return step, memory - min(step * sample_bytes, memory // 4)


@lru_cache(maxsize=128)
def _kernel(sweep: Sweep, run: int, shape: Shape, device: torch.device, operands: Forms) -> Kernel:
    statistics = sweep.runs[run]
    task = Task(
        statistics,
        sweep.setup.cells,
        sweep.setup.denormalize,
        Shape(1, shape.leads if statistics[0].whole_samples else 1, 1, *shape[3:]),
        device,
        tuple((name, dtype, sizes[3:]) for name, dtype, sizes in operands),
        frozenset(name for name, _, sizes in operands[2:] if sizes[:3] == (1, 1, 1)),
    )
    return kernel_for(task)


def _some(values: Tensor, samples: slice) -> Tensor:
    return values if samples.stop is None or len(values) == 1 else values[samples]


def _accumulate(state: Tensor, sums: Tensor, draws: Tensor | None, group: Tensor | None) -> None:
    """Add (batch, step, ...) sums into a (replicate, step, group, ...) state."""
    replicates, steps, groups = state.shape[:3]
    if group is not None:
        places = (torch.arange(steps, device=state.device) * groups + group).flatten()
        terms = sums.flatten(2)[None] if draws is None else draws[..., None, None] * sums.flatten(2)
        state.view(replicates, steps * groups, -1).index_add_(1, places, terms.flatten(1, 2))
    elif draws is not None:
        state.view(replicates, -1).addmm_(draws, sums.flatten(1))
    else:
        state.add_(sums.sum(0).unsqueeze(1))


def _without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def add_batch(
    sweeps: list[Sweep], tallies: Tallies, preds: Any, target: Any, keywords: Mapping[str, Any]
) -> torch.device | None:
    """Add one batch to the tallies, and return its device, or None if it was empty."""
    if torch.compiler.is_compiling():
        # The user compiled the step that calls `update`. The kernels compile themselves.
        return torch.compiler.disable(add_batch)(sweeps, tallies, preds, target, keywords)
    if not sweeps[0].keywords.keys() >= keywords.keys():
        known = dict.fromkeys(name for sweep in sweeps for name in sweep.keywords)
        if unknown := sorted(set(keywords) - set(known)):
            raise ValueError(f"`update` got the unknown keyword `{unknown[0]}`. It takes: {', '.join(known)}.")
    batches = [read_batch(sweep.setup, sweep.keys, preds, target, keywords) for sweep in sweeps]
    if math.prod(batches[0].shape) == 0:
        return None
    with _without_autocast(batches[0].device):
        streams = [sweep.measure(batch, tallies) for sweep, batch in zip(sweeps, batches, strict=True)]
        # Whatever can refuse the batch has done so by its first samples, before any tally changes.
        firsts = [next(stream) for stream in streams]
        for sweep, batch, first, rest in zip(sweeps, batches, firsts, streams, strict=True):
            for samples, rows in itertools.chain([first], rest):
                sweep.add(batch, samples, rows)
            tallies[sweep.keys[COVERAGE]].count_faults(batch.faults)
    return batches[0].device
