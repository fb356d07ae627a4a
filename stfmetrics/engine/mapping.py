"""The plan for maps. Their sums are as large as the frames, so each tile's go straight into a block of the state."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from stfmetrics.engine.adding import Ledger
from stfmetrics.engine.batch import Batch
from stfmetrics.engine.builder import Compiled
from stfmetrics.engine.measuring import Rows
from stfmetrics.engine.packing import rebases
from stfmetrics.engine.plan import Addition, Plan, described
from stfmetrics.engine.trace import Trace, record


class MapPlan(Plan):
    """A block is the packed sums (frame, cell, K) of one sample's frames, with each map contiguous."""

    def additions(self, batch: Batch) -> Iterator[Addition]:
        self.compilation.advance(self, batch)
        tile = self.measurer.tile_frames(batch, compiled=self.compilation.function is not None) // self.measurer.unit
        most = tile if self._rebases else batch.shape.samples
        for samples in _alike_samples(batch, most):
            part = batch if samples == slice(0, batch.shape.samples) else batch.part((samples,))
            yield partial(self._add_alike, part, tile)

    @property
    def _rebases(self) -> bool:
        """Sums about different peaks cannot share a block."""
        return any(map(rebases, self.measurer.statistics))

    def _add_alike(self, batch: Batch, most: int, ledger: Ledger) -> None:
        tensors = ledger.of_channels(batch)
        own = self._block_in_state(batch, tensors)
        block = self._new_block(batch) if own is None else own
        targets, samples = self._targets(block), batch.shape.samples
        step = math.ceil(samples / math.ceil(samples / most))
        peaks = [self._add_tile(tile, targets) for tile in self.measurer.tiles(batch, step * self.measurer.unit)]
        highest = [torch.stack(same).amax(0) for same in zip(*peaks, strict=True)]
        if own is None:
            extras = {name: values[:1] for name, values in batch.extras.items()}
            self.adder.add([block, *highest], batch.shape[1:3], extras, tensors)
        elif highest:
            tensors[-1].clamp_min_(highest[0].unflatten(0, batch.shape[1:3]).amax(0))

    def _add_tile(self, tile: list[Tensor], targets: list[Tensor]) -> Rows:
        """Add a tile's sums to the maps of a block, and return any peaks."""
        if function := self.compilation.function:
            try:
                return function([*tile, *self.constants[0], *targets])
            except Exception as error:
                self.compilation.give_up(self, error)
        rows = self.measurer.measure(tile)
        return _add_into(len(rows), *rows, *targets)

    def _block_in_state(self, batch: Batch, tensors: Sequence[Tensor]) -> Tensor | None:
        """The part of the state that these samples add to, if their sums need no weighing and no placing."""
        slots = batch.extras.get("slot")
        if self._rebases or self.adder.has_formulas:
            return None
        if batch.extras.keys() - {"slot"} or (slots is not None and not batch.on_cpu):
            return None
        book, (leads, channels) = tensors[0][0].flatten(0, 1), batch.shape[1:3]
        places = list(range(leads)) if slots is None else slots[0].tolist()
        if places != list(range(places[0], places[0] + leads)) or book.shape[1] != channels:
            return None
        block = book[places[0] : places[0] + leads]
        return block.flatten(0, 1) if block.mT.is_contiguous() else None

    def _new_block(self, batch: Batch) -> Tensor:
        return torch.zeros(self.measurer.unit, *self._example.shape[:0:-1], dtype=torch.float64, device=batch.device).mT

    def _targets(self, block: Tensor) -> list[Tensor]:
        """A view of a block for each sum."""
        parts = block.split_with_sizes([sum(schema.widths) for schema in self.measurer.schemas], -1)
        return [
            x for schema, part in zip(self.measurer.schemas, parts, strict=True) for x in schema.unpack(part).values()
        ]

    @property
    def _example(self) -> Tensor:
        first, width = self.measurer.example_rows[0], sum(sum(schema.widths) for schema in self.measurer.schemas)
        return first.new_zeros((), dtype=torch.float64).expand(*first.shape[:2], width)

    def _adding_stage(self, batch: Batch, rows: Rows, count: int) -> tuple[Trace, list[object]]:
        targets = self._targets(self._new_block(batch))
        return record(partial(_add_into, len(rows)), [*rows, *targets])[0], [described(x) for x in targets]

    def _tried(self, parts: Sequence[Batch], compiled: Compiled) -> Iterator[tuple[Rows, Rows]]:
        ours, right = self._new_block(parts[0]), self._new_block(parts[0])
        for tile in map(self.measurer.tile, parts):
            rows = self.measurer.measure(tile)
            found = compiled([*tile, *self.constants[0], *self._targets(ours)])
            yield [ours, *found], [right, *_add_into(len(rows), *rows, *self._targets(right))]


def _add_into(count: int, *given: Tensor) -> Rows:
    """Add the sums among the first `count` tensors to the others, and return the peaks that follow those sums."""
    rows, targets = given[:count], given[count:]
    for target, sums in zip(targets, rows, strict=False):
        target.add_(sums)
    return rows[len(targets) :]


def _alike_samples(batch: Batch, most: int) -> Iterator[slice]:
    """Runs of at most `most` samples that are weighed and placed alike, and so may be summed before they are added."""
    samples = batch.shape.samples
    varying = [values.reshape(samples, -1) for values in batch.extras.values() if values.stride(0)]
    if not varying:
        starts = [0]
    elif batch.on_cpu:
        differs = torch.cat([values[1:] != values[:-1] for values in varying], 1).any(1)
        starts = [0, *(differs.nonzero().flatten() + 1).tolist()]
    else:
        # To look would be to wait.
        starts = list(range(samples))
    for first, end in itertools.pairwise([*starts, samples]):
        yield from (slice(start, min(start + most, end)) for start in range(first, end, most))
