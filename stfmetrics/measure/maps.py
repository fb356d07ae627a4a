"""Operations on (N, H, W) maps that are quick both eagerly and compiled.

Masks are floats that multiply. On a CPU, eager `where` and boolean arithmetic are up to 20 times slower.
"""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

# Float32 adds this many terms to about 1e-7. Longer sums go on in float64.
_RUN_LENGTH = 512


def indicator(compare: Callable[..., Tensor], values: Tensor, other: Tensor | float) -> Tensor:
    """A comparison such as `torch.gt`, as 1.0 and 0.0."""
    return compare(values, other, out=values.new_empty(values.shape))


def stored(values: Tensor) -> Tensor:
    """Make the compiler keep a map in memory, where it would compute it anew for each neighbour that reads it."""
    return values.as_strided(values.shape, values.stride())


def product(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Multiply, with None standing for all ones."""
    return first if second is None else second if first is None else first * second


def as_index(values: Tensor) -> Tensor:
    # By way of int32, which has a vector instruction.
    return values.int().long()


@lru_cache
def largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, max(most, 1) + 1) if number % divisor == 0)


def runs(values: Tensor) -> Tensor:
    """The cells in runs of whole rows. Reductions along the same runs compile into one loop."""
    count, height, width = values.shape
    rows = largest_divisor(height, _RUN_LENGTH // width)
    return values if rows == 1 else values.reshape(count, height // rows, rows * width)


def grid_sum(values: Tensor) -> Tensor:
    """Add maps up to (N, 1) float64, whatever the masks, weights and regions."""
    return runs(values).sum(-1).sum(-1, keepdim=True, dtype=torch.float64)


def grid_moments(mass: Tensor) -> Tensor:
    """The total, and the moments along rows and along columns: (N, 1, 3) float64."""
    by_row, by_column = mass.sum(-1).double(), mass.sum(-2).double()
    rows, columns = (torch.arange(size, dtype=torch.float64, device=mass.device) for size in mass.shape[1:])
    # Each margin over its own total, or their rounding would move a centre far from the origin.
    total, across = by_row.sum(-1), (by_column * columns).sum(-1) / by_column.sum(-1).clamp(min=1e-300)
    return torch.stack([total, (by_row * rows).sum(-1), total * across], -1)[:, None]
