"""A tile's forecast and truth in physical units, with the excluded cells found and emptied."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.cells import Cells
from stfmetrics.engine.setup import Scaling
from stfmetrics.measure.arrays import Constant, numbers_on
from stfmetrics.measure.maps import indicator, product, stored
from stfmetrics.measure.thresholds import cutoff

_EXACT_IN_FLOAT32 = {
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.uint16,
    torch.float16,
    torch.bfloat16,
    torch.float32,
}
_FAR = torch.finfo(torch.float32).max


def working_dtype(scaling: Scaling | None, *dtypes: torch.dtype) -> torch.dtype:
    return torch.float32 if scaling is None and _EXACT_IN_FLOAT32.issuperset(dtypes) else torch.float64


@dataclass(frozen=True)
class Reading:
    """How a kernel reads each of its tiles."""

    cells: Cells
    scaling: Scaling | None
    #: The dtypes in which the operands were given, and the one to work in.
    given: Mapping[str, torch.dtype]
    dtype: torch.dtype
    leads: int
    #: Both fields are known to be finite everywhere.
    finite: bool
    #: The arithmetic is being traced for the compiler.
    fused: bool = False
    #: What depends only on the fixed masks, and so serves every tile.
    kept: dict[Any, Any] = field(default_factory=dict)


class Fields:
    """N single-channel frames. Maps have shape (N, H, W), and each is computed once, on first use."""

    def __init__(self, operands: Mapping[str, Tensor], reading: Reading) -> None:
        self._operands, self._reading = operands, reading
        preds, target = operands["preds"], operands["target"]
        self.count, self.height, self.width = target.shape
        self.member_count = preds.shape[1] if preds.ndim == 4 else 1
        self.device, self.dtype, self.fused = target.device, reading.dtype, reading.fused

    @cached_property
    def preds(self) -> Tensor:
        """The forecast, or the ensemble mean, with 0 on excluded cells."""
        return self.cleaned(self._first_member if self.member_count == 1 else self._first_member + self._mean_offset)

    @cached_property
    def target(self) -> Tensor:
        """The truth, with 0 on excluded cells."""
        return self.cleaned(self.unmasked_target)

    @cached_property
    def error(self) -> Tensor:
        """`preds - target`, with 0 on excluded cells."""
        return self.cleaned(self._unmasked_error)

    def members(self) -> Iterator[Tensor]:
        """Each member of the ensemble in turn, with 0 on excluded cells."""
        return map(self.cleaned, self._unmasked_members())

    @cached_property
    def unmasked_target(self) -> Tensor:
        """The truth with whatever the excluded cells hold, NaN included."""
        return self._physical(self._operands["target"])

    @cached_property
    def scored(self) -> Tensor | None:
        """1 on scored cells and 0 elsewhere, of shape (N, H, W) or (1, H, W). None when every cell is scored."""
        if self._reading.finite:
            return self._allowed
        if self.fused:
            return self._is_scored.to(self.dtype)
        size = self._unmasked_error.abs()
        finite = torch.lt(size, math.inf, out=size)
        return finite if self._allowed is None else finite.mul_(self._allowed)

    @cached_property
    def scored_map(self) -> Tensor:
        """`scored`, with ones in place of None."""
        if self.scored is None:
            return torch.ones(1, self.height, self.width, dtype=self.dtype, device=self.device)
        return self.scored

    @cached_property
    def weights(self) -> Tensor | None:
        """The relative weight of each cell, whether scored or not. None when all are equal."""
        fixed, given = self._reading.cells.weights, self._optional("weight")
        # A weight of 0 excludes its cell, just as a mask does.
        return product(
            None if fixed is None else self.constant(fixed),
            None if given is None else given + indicator(torch.eq, given, 0),
        )

    def event(self, values: Tensor, source: str, threshold: float, inclusive: bool = False) -> Tensor:
        """1 where a cleaned field passes a threshold. `source` is "preds" or "target", whose dtype settles ties."""
        limit = self.limit(source, threshold, inclusive)
        events = indicator(torch.ge if inclusive else torch.gt, values, limit)
        zero_is_no_event = isinstance(limit, float) and (limit > 1e-30 or (limit == 0 and not inclusive))
        return events if zero_is_no_event else self.masked(events)

    def events(self, threshold: float, inclusive: bool = False) -> tuple[Tensor, Tensor]:
        """The forecast's events and the truth's."""
        forecast = self.event(self.preds, "preds", threshold, inclusive)
        return forecast, self.event(self.target, "target", threshold, inclusive)

    def limit(self, source: str, threshold: float, inclusive: bool = False) -> Tensor | float:
        """What to compare a field with, so that a stored value that stands for the threshold is a tie."""
        dtype, scaling = self._reading.given[source], self._reading.scaling
        return self._by_channel([cutoff(threshold, inclusive, dtype, pair) for pair in scaling or [None]])

    def masked(self, values: Tensor) -> Tensor:
        """A finite map with 0 on excluded cells."""
        return values if self.scored is None else values * self.scored

    def sunk(self, values: Tensor, sign: int = 1) -> Tensor:
        """A map that is 0 on excluded cells, with those put below every other value, or with `sign=-1` above."""
        if self.fused and not self._reading.finite:
            return values.where(self._is_scored, -sign * _FAR)
        return values if self.scored is None else values.sub(self._excluded, alpha=sign * _FAR)

    def cleaned(self, values: Tensor) -> Tensor:
        """An input with 0 on excluded cells, whatever they held."""
        if self._reading.finite:
            return self.masked(values)
        # Compiled, `where` is one instruction, and `nan_to_num` is not vectorised.
        if self.fused:
            return values.where(self._is_scored, 0.0)
        return values.nan_to_num(0.0, 0.0, 0.0).mul_(self.scored_map)

    def constant(self, constant: Constant) -> Tensor:
        """An (H, W) setting as a (1, H, W) map."""
        return constant.on(self.device, self.dtype).expand(1, self.height, self.width)

    def field(self, name: str) -> Tensor:
        """One of the statistic's `fields`. It is neither denormalised nor cleaned."""
        return self._operands[name].to(self.dtype).expand(-1, self.height, self.width)

    def _unmasked_members(self) -> Iterator[Tensor]:
        preds = self._operands["preds"]
        return map(self._physical, [preds] if preds.ndim == 3 else preds.unbind(1))

    @cached_property
    def _first_member(self) -> Tensor:
        return next(self._unmasked_members())

    @cached_property
    def _mean_offset(self) -> Tensor:
        """The ensemble mean less the first member. Equal members then give exactly their value, and kelvin is safe."""
        offsets = (member - self._first_member for member in islice(self._unmasked_members(), 1, None))
        return stored(reduce(Tensor.add_, offsets).mul_(1 / self.member_count))

    @cached_property
    def _unmasked_error(self) -> Tensor:
        error = self._first_member - self.unmasked_target
        return error if self.member_count == 1 else error.add_(self._mean_offset)

    @cached_property
    def _allowed(self) -> Tensor | None:
        fixed, weight = self._reading.cells.allowed, self._optional("weight")
        masks = product(None if fixed is None else self.constant(fixed), self._optional("mask"))
        return product(masks, None if weight is None else indicator(torch.gt, weight, 0))

    @cached_property
    def _is_scored(self) -> Tensor:
        # Zero times infinity is NaN, and nothing is less than that.
        return self._unmasked_error.abs() < (math.inf if self._allowed is None else self._allowed * math.inf)

    @cached_property
    def _excluded(self) -> Tensor:
        return 1 - self.scored_map

    def _optional(self, name: str) -> Tensor | None:
        return self.field(name) if name in self._operands else None

    def _physical(self, values: Tensor) -> Tensor:
        values = values if values.dtype == self.dtype else values.to(self.dtype)
        if self._reading.scaling is None:
            return values
        mean, std = (self._by_channel(list(part)) for part in zip(*self._reading.scaling, strict=True))
        return (values * std).add_(mean)

    def _by_channel(self, values: list[float]) -> Tensor | float:
        if len(values) == 1:
            return values[0]
        return numbers_on(tuple(values), self.device)[self._operands["channel"]].view(-1, 1, 1)
