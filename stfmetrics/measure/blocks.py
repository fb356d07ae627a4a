"""Square blocks of cells, for scores of pooled fields."""

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from stfmetrics.measure.maps import FAR, stored
from stfmetrics.measure.statistic import Shape

if TYPE_CHECKING:
    from stfmetrics.measure.frames import Frames


class Blocks:
    """Blocks of `size` x `size` cells, one every `stride`. Those that the grid cuts short count only if `padded`.

    A block stands for its scored cells, and weighs as they do on average.
    """

    def __init__(self, frames: "Frames", size: int, stride: int, padded: bool) -> None:
        self._frames, self._shape = frames, (size, stride, padded)
        self._pooled: dict[tuple[str, str], Tensor] = {}

    def pooled(self, values: Tensor, pooling: str) -> Tensor:
        """The "max" or the "mean" of a map over each block's scored cells. It is finite where a block has none.

        The map may have further axes before that of the frames.
        """
        if pooling == "max":
            return self._joined(self._frames.sunk(values), torch.maximum, -FAR)
        counts = self._frames.of_masks(("block cells", self._shape), lambda: self._sums(self._frames.scored_map))
        return self._sums(self._frames.masked(values)) / counts.clamp(min=1)

    def field(self, name: str, pooling: str) -> Tensor:
        """The pooled "preds" or "target". The mean of equal values is exactly theirs, so a tie stays one."""
        if (name, pooling) not in self._pooled:
            values = getattr(self._frames, name)
            pooled = self.pooled(values if pooling == "max" else values.double(), pooling)
            self._pooled[name, pooling] = pooled.to(values.dtype)
        return self._pooled[name, pooling]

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

    def _weights(self) -> list[Tensor]:
        frames, found = self._frames, []
        for scored in frames.scored_by_region():
            counts = self._sums(scored)
            weighed = counts if frames.weights is None else self._sums(scored * frames.weights)
            found.append(weighed / counts.clamp(min=1))
        return found

    def _sums(self, values: Tensor) -> Tensor:
        return self._joined(values, torch.add, 0.0)

    def _joined(self, values: Tensor, combine: Callable[[Tensor, Tensor], Tensor], neutral: float) -> Tensor:
        size, stride, padded = self._shape
        if padded:
            down, across = (-(length - size) % stride for length in values.shape[-2:])
            values = torch.nn.functional.pad(values, (0, across, 0, down), value=neutral)
        height, width = (length - size + 1 for length in values.shape[-2:])
        rows = stored(reduce(combine, (values[..., start : start + height : stride, :] for start in range(size))))
        return stored(reduce(combine, (rows[..., start : start + width : stride] for start in range(size))))


def require_blocks_fit(size: int, shape: Shape) -> None:
    if size > min(shape.height, shape.width):
        raise ValueError(f"The frames are {shape.height} x {shape.width}, smaller than `pool={size}`. Lower it.")
