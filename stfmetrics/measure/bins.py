"""Finds each value's bin, exactly and for any edges, some ten times faster than `torch.bucketize` on a CPU."""

from functools import lru_cache

import torch
from torch import Tensor

from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.maps import as_index, indicator

_SLOTS_PER_EDGE = 4


class BinFinder:
    """A table over equal slots gives the first bin that a value can be in, and a short binary search does the rest."""

    def __init__(self, edges: Constant, dtype: torch.dtype) -> None:
        limits = edges.values.to(dtype, copy=True)
        # The top edge belongs to the last bin inside.
        limits[-1] = limits[-1].nextafter(limits.new_tensor(torch.inf))
        self._slots, self._start = _SLOTS_PER_EDGE * len(limits), float(limits[0])
        self._scale = self._slots / (float(limits[-1]) - self._start)
        # A value and an edge find their slots by the same rounding, so only the edges in one slot are in doubt.
        in_slot = torch.bincount(self._slot_of(limits), minlength=self._slots + 1)
        self._steps = [2**power for power in reversed(range(int(in_slot.max()).bit_length()))]
        self._first = Constant(in_slot.cumsum(0) - in_slot)
        self._limits = Constant(torch.cat([limits, limits.new_full((2 * self._steps[0],), torch.inf)]))

    def _slot_of(self, values: Tensor) -> Tensor:
        return as_index((values - self._start).mul_(self._scale).clamp_(0, self._slots))

    def __call__(self, values: Tensor) -> Tensor:
        """How many edges each finite value of an (N, H, W) map has reached."""
        flat, limits = values.flatten(1), self._limits.on(values.device, values.dtype)
        found = _looked_up(self._first.on(values.device, torch.int64), self._slot_of(flat))
        for step in self._steps:
            found.add_(as_index(indicator(torch.ge, flat, _looked_up(limits[step - 1 :], found))), alpha=step)
        return found.view_as(values)


def _looked_up(table: Tensor, index: Tensor) -> Tensor:
    # With a row of the table for each frame, the threads share the work.
    return torch.broadcast_tensors(table, index[:, :1])[0].gather(1, index)


bin_finder = lru_cache(maxsize=64)(BinFinder)
