"""Named sums side by side along one last axis, so that one operation moves them all."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from stfmetrics.measure.cell_order import along_last, summed
from stfmetrics.measure.statistic import Measured, Peak, Statistic, Sums


def pack(sums: Iterable[Tensor], leading: int) -> Tensor:
    """Join sums along one last axis, which takes the place of all their axes after the `leading` ones."""
    parts = list(sums)
    if all(part.ndim == leading for part in parts):
        return along_last(torch.stack, parts, leading - 1).double()
    return joined([part.flatten(leading) if part.ndim > leading else part[..., None] for part in parts]).double()


def over_samples(statistic: Statistic, measured: Measured, period: int) -> Measured:
    """The sums and peaks of the frames that are `period` apart, joined."""
    sums = {name: x.unflatten(0, (-1, period)) for name, x in measured.items() if not isinstance(x, Peak)}
    peaks = {name: x.values.unflatten(0, (-1, period)) for name, x in measured.items() if isinstance(x, Peak)}
    highest = {name: values.amax(0) for name, values in peaks.items()}
    if rebases(statistic):
        shifts = {name: (highest[name].double() - peaks[name]).nan_to_num(0.0, 0.0, 0.0)[..., None] for name in peaks}
        sums |= statistic.rebase(Sums(sums), Sums(shifts)) or {}
    return {name: summed(sums[name], 0, 2) if name in sums else Peak(highest[name]) for name in measured}


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else along_last(torch.cat, parts, parts[0].ndim - 2)


@dataclass(frozen=True)
class Schema:
    """The names of packed sums with their own axes, and the names of the peaks."""

    sums: tuple[tuple[str, tuple[int, ...]], ...] = ()
    peaks: tuple[str, ...] = ()

    @classmethod
    def of(cls, measured: Measured, leading: int, peaks: tuple[str, ...] = ()) -> "Schema":
        sums = tuple((name, tuple(x.shape[leading:])) for name, x in measured.items() if not isinstance(x, Peak))
        return cls(sums, peaks or tuple(name for name, x in measured.items() if isinstance(x, Peak)))

    def with_grid(self, height: int, width: int) -> "Schema":
        """A sum of no size keeps the shape of a map's grid, wherever its state goes."""
        return Schema((*self.sums, ("grid", (height, width, 0))), self.peaks)

    @cached_property
    def grid(self) -> tuple[int, ...] | None:
        """For a state of maps."""
        return next((shape[:2] for name, shape in self.sums if name == "grid" and shape[2:] == (0,)), None)

    @cached_property
    def widths(self) -> list[int]:
        return [math.prod(shape) for _, shape in self.sums]

    def unpack(self, packed: Tensor) -> dict[str, Tensor]:
        if not self.sums:
            return {}
        if all(not shape for _, shape in self.sums):
            return {name: part for (name, _), part in zip(self.sums, packed.unbind(-1), strict=True)}
        parts = zip(self.sums, packed.split_with_sizes(self.widths, -1), strict=True)
        return {name: part.unflatten(-1, shape) if shape else part.squeeze(-1) for (name, shape), part in parts}


def rebases(statistic: Statistic) -> bool:
    return type(statistic).rebase is not Statistic.rebase


def rebased(statistic: Statistic, schema: Schema, sums: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Sums (..., channel, region, K) that were taken about `old` peaks (..., channel, P), about `new` ones."""
    # Maps are too large to go over for nothing, and a CPU can look without waiting.
    if not rebases(statistic) or (schema.grid and sums.is_cpu and (old == new).all()):
        return sums
    # An unset peak is minus infinity, and its sums are 0.
    shifts = (new - old).nan_to_num(0.0, 0.0, 0.0).unsqueeze(-2).unbind(-1)
    fields: Mapping[str, Tensor] = schema.unpack(sums)
    changed = statistic.rebase(Sums(fields), Sums(dict(zip(schema.peaks, shifts, strict=True))))
    return pack({**fields, **(changed or {})}.values(), sums.ndim - 1)
