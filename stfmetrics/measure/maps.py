"""Operations on (N, H, W) maps that are quick both eagerly and compiled.

Nothing in this package may use N itself, since code that is traced on one frame then runs on any number.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from stfmetrics.measure.gradients import linear, without_gradient

# Float32 adds this many terms to about 1e-7. Longer sums go on in float64.
_RUN_LENGTH = 1024
FAR = torch.finfo(torch.float32).max
_SAME_WIDTH = {torch.float32: torch.int32, torch.float64: torch.int64}


is_traced = has_torch_function_unary


def stored(values: Tensor, cheap: bool = False) -> Tensor:
    """A hint to the compiler: keep this map in memory, where it would compute it anew for each reader.

    One that is `cheap` to compute is kept only on a CPU, since an accelerator is sooner short of bandwidth.
    """
    return handle_torch_function(stored, (values,), values, cheap) if is_traced(values) else values


def indicator(compare: Callable[..., Tensor], values: Tensor, other: Tensor | float) -> Tensor:
    """A comparison such as `torch.gt`, as 1.0 and 0.0. On a CPU, booleans are up to 20 times slower."""
    return compare(without_gradient(values), other, out=torch.empty_like(values))


def product(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Multiply, with None standing for all ones."""
    return first if second is None else second if first is None else first * second


def added(maps: Iterable[Tensor]) -> Tensor:
    """The sum of some maps of one shape, of which it holds one at a time."""
    rest = iter(maps)
    first, second = next(rest), next(rest, None)
    if second is None:
        return first
    total = first + second
    for values in rest:
        total += values
    return total


def as_index(values: Tensor) -> Tensor:
    # By way of int32, which has a vector instruction.
    return values.int().long()


class Selection:
    """Some cells of a map. What the others hold leaves no trace, be it NaN or infinite.

    Booleans select with `where`. Floats of 1 and 0 select bit by bit, which eagerly on a CPU is many times faster.
    """

    def __init__(self, chosen: Tensor, dtype: torch.dtype) -> None:
        self.chosen, self._dtype, self._plain = chosen, dtype, chosen.dtype == torch.bool
        self._bits: dict[torch.dtype, Tensor] = {}

    @cached_property
    def ones(self) -> Tensor:
        """1 on the chosen cells, and 0 elsewhere."""
        return self.chosen.to(self._dtype)

    def only(self, values: Tensor) -> Tensor:
        """The map with 0 on the other cells."""
        return values.where(self.chosen, 0.0) if self._plain else linear(self._by_bits, self._by_bits, values)

    def _by_bits(self, values: Tensor) -> Tensor:
        whole = _SAME_WIDTH[values.dtype]
        if whole not in self._bits:
            self._bits[whole] = self.chosen.to(whole).neg_()
        return (values.view(whole) & self._bits[whole]).view(values.dtype)

    def marked(self, values: Tensor) -> Tensor:
        """A map that is 0 on the other cells, with NaN there."""
        return values.where(self.chosen, math.nan) if self._plain else values / self.ones

    def sunk(self, values: Tensor, sign: int) -> Tensor:
        """A map that is 0 on the other cells, with those put below every value, or with `sign=-1` above."""
        return values.where(self.chosen, -sign * FAR) if self._plain else values.add(self._others, alpha=-sign * FAR)

    @cached_property
    def _others(self) -> Tensor:
        return 1 - self.ones


@lru_cache
def largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, max(most, 1) + 1) if number % divisor == 0)


def runs(values: Tensor, by_row: bool, pad: bool = True) -> Tensor:
    """(N, run, rows, W): the cells in runs of whole rows. Reductions along the same runs compile into one loop."""
    height, width = values.shape[-2:]
    if pad and width > 4 * _RUN_LENGTH:
        # A long list of points is cut into equal runs too, which suits a sum alone.
        values = torch.nn.functional.pad(values, (0, -width % _RUN_LENGTH))
        return values.flatten(1).unflatten(1, (-1, 1, _RUN_LENGTH))
    return values.unflatten(1, (-1, 1 if by_row else largest_divisor(height, _RUN_LENGTH // width)))
