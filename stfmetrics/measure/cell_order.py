"""Joins and adds sums that have an axis of regions. In a map each cell is a region, and that axis is very long.

It then goes innermost in memory, wherever it stands in the shape, since to interleave maps is many times slower.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

_LEAST_MAP = 256


def along_last(join: Callable[..., Tensor], parts: Sequence[Tensor], regions: int) -> Tensor:
    """`torch.stack` or `torch.cat` along the last axis. `regions` is the position of the axis of regions."""
    if parts[0].shape[regions] < _LEAST_MAP:
        return join(parts, -1)
    return join([part.movedim(regions, -1) for part in parts], -2).movedim(-1, regions)


def summed(values: Tensor, axis: int, regions: int, **options: Any) -> Tensor:
    """The sum over an axis that comes before the axis of regions."""
    regions -= values.ndim
    if values.shape[regions] < _LEAST_MAP or regions == -1:
        return values.sum(axis, **options)
    return values.movedim(regions, -1).sum(axis, **options).movedim(-1, regions)
