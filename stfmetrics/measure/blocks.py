"""Square blocks of cells, for scores of pooled fields."""

import weakref
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from stfmetrics.measure.maps import FAR, stored
from stfmetrics.measure.statistic import Shape

if TYPE_CHECKING:
    from stfmetrics.measure.frames import Frames

# Papers pool by this and by its multiples.
_SMALL = 4


class Blocks:
    """Blocks of `size` x `size` cells, one every `stride`. Those that the grid cuts short count only if `padded`.

    A block stands for its scored cells, and weighs as they do on average.
    """

    def __init__(self, frames: "Frames", size: int, stride: int, padded: bool) -> None:
        # The frames keep their blocks. A cycle would hold each tile's maps until Python collects it.
        self._frames: Frames = weakref.proxy(frames)
        self._shape = size, stride, padded
        self._joins: dict[tuple[str, str], Tensor] = {}
        self._fields: dict[tuple[str, str], Tensor] = {}

    def pooled(self, values: Tensor, pooling: str, name: str | None = None) -> Tensor:
        """The "max" or the "mean" of a map over each block's scored cells. It is finite where a block has none.

        The map may have further axes before that of the frames. If it has a `name`, larger blocks build on this work.
        """
        if pooling == "max":
            return self._joined(lambda: self._frames.sunk(values), "max", name)
        return self._joined(lambda: self._frames.masked(values), "sum", name) / self._counts.clamp(min=1)

    def field(self, name: str, pooling: str) -> Tensor:
        """The pooled "preds" or "target". The mean of equal values is exactly theirs, so a tie stays one."""
        if (name, pooling) not in self._fields:
            values = getattr(self._frames, name)
            pooled = self.pooled(values if pooling == "max" else values.double(), pooling, name)
            self._fields[name, pooling] = pooled.to(values.dtype)
        return self._fields[name, pooling]

    def total(self, values: Tensor) -> Tensor:
        """The weighted sum of a finite map of blocks: (N, region)."""
        return torch.cat([self._frames.grid_sum(values * in_region) for in_region in self._region_weights], 1)

    @property
    def weight(self) -> Tensor:
        """The `total` of ones."""
        return self._frames._for_each_frame(torch.cat(list(map(self._frames.grid_sum, self._region_weights)), 1))

    @property
    def _region_weights(self) -> list[Tensor]:
        return self._frames.of_masks(("block weights", self._shape), self._weights)

    @property
    def _counts(self) -> Tensor:
        return self._frames.of_masks(("block cells", self._shape), lambda: self._sums(self._frames.scored_map, "cells"))

    def _weights(self) -> list[Tensor]:
        frames, found = self._frames, []
        for scored in frames.scored_by_region():
            counts = self._counts if scored is frames.scored_map else self._sums(scored)
            weighed = counts if frames.weights is None else self._sums(scored * frames.weights)
            found.append(weighed / counts.clamp(min=1))
        return found

    def _sums(self, values: Tensor, name: str | None = None) -> Tensor:
        return self._joined(lambda: values, "sum", name)

    def _joined(self, make: Callable[[], Tensor], how: str, name: str | None) -> Tensor:
        size, stride, padded = self._shape
        if name is None:
            return _over_blocks(make(), how, size, stride, padded)
        if (name, how) not in self._joins:
            is_made_of_small = size % _SMALL == stride % _SMALL == 0
            small = self._frames.blocks(_SMALL, padded=padded)._joins.get((name, how)) if is_made_of_small else None
            values, step = (make(), 1) if small is None else (small, _SMALL)
            self._joins[name, how] = _over_blocks(values, how, size // step, stride // step, padded)
        return self._joins[name, how]


def _over_blocks(values: Tensor, how: str, size: int, stride: int, padded: bool) -> Tensor:
    combine, neutral = (torch.maximum, -FAR) if how == "max" else (torch.add, 0.0)
    if padded:
        down, across = (-(length - size) % stride for length in values.shape[-2:])
        values = torch.nn.functional.pad(values, (0, across, 0, down), value=neutral)
    height, width = (length - size + 1 for length in values.shape[-2:])
    rows = stored(reduce(combine, (values[..., start : start + height : stride, :] for start in range(size))))
    return stored(reduce(combine, (rows[..., start : start + width : stride] for start in range(size))))


def require_blocks_fit(size: int, shape: Shape) -> None:
    if size > min(shape.height, shape.width):
        raise ValueError(f"The frames are {shape.height} x {shape.width}, smaller than `pool={size}`. Lower it.")
