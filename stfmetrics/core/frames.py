"""A tile of frames as a statistic sees it: cleaned fields, events, and sums over the cells that count.

Masks are floats that multiply. On a CPU, eager `where` and boolean arithmetic are up to 20 times slower.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property, lru_cache, reduce
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from stfmetrics.core.arrays import Constant, numbers_on
from stfmetrics.core.cells import Cells
from stfmetrics.core.setup import Scaling
from stfmetrics.core.statistic import Peak
from stfmetrics.core.thresholds import cutoff

T = TypeVar("T")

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


@lru_cache
def _rows_per_run(height: int, width: int) -> int:
    return max(rows for rows in range(1, max(_RUN_LENGTH // width, 1) + 1) if height % rows == 0)


def grid_sum(values: Tensor) -> Tensor:
    """Add (N, H, W) maps up to (N, 1) float64, whatever the masks, weights and regions."""
    count, height, width = values.shape
    rows = _rows_per_run(height, width)
    runs = values if rows == 1 else values.reshape(count, height // rows, rows * width)
    return runs.sum(-1).sum(-1, keepdim=True, dtype=torch.float64)


class Frames:
    """N single-channel frames. Maps have shape (N, H, W), and each is computed once, on first use."""

    def __init__(
        self, operands: Mapping[str, Tensor], cells: Cells, scaling: Scaling | None, finite: bool, leads: int
    ) -> None:
        self._operands, self._cells, self._scaling, self._finite, self._leads = operands, cells, scaling, finite, leads
        self._shared: dict[Hashable, Any] = {}
        preds, target = operands["preds"], operands["target"]
        self.count, self.height, self.width = target.shape
        self.member_count = preds.shape[1] if preds.ndim == 4 else 1
        self.device = target.device
        narrow = scaling is None and preds.dtype in _EXACT_IN_FLOAT32 and target.dtype in _EXACT_IN_FLOAT32
        self.dtype = torch.float32 if narrow else torch.float64

    @cached_property
    def preds(self) -> Tensor:
        """The forecast, or the ensemble mean, with 0 on excluded cells."""
        return self.cleaned(self._unmasked_preds)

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
        if self._finite:
            return self._allowed
        return product(indicator(torch.lt, self._unmasked_error.abs(), math.inf), self._allowed)

    @cached_property
    def scored_map(self) -> Tensor:
        """`scored`, with ones in place of None."""
        if self.scored is None:
            return torch.ones(1, self.height, self.width, dtype=self.dtype, device=self.device)
        return self.scored

    @cached_property
    def cells(self) -> Tensor:
        """The summed weight of the scored cells, shape (N, region)."""
        if self.scored is None and self.weights is None and self._cells.regions is None:
            return self._filled(self.height * self.width)
        return self.total(self.scored_map, zeroed=True)

    @cached_property
    def weights(self) -> Tensor | None:
        """The relative weight of each cell, whether scored or not. None when all are equal."""
        fixed = self.constant(self._cells.weights) if self._cells.weights else None
        given = self._optional("weight")
        # A weight of 0 excludes its cell, just as a mask does.
        return product(fixed, None if given is None else given + indicator(torch.eq, given, 0))

    @property
    def region_masks(self) -> Tensor | None:
        """Shape (region, H, W), for sums that `total` cannot take."""
        return self._cells.regions.masks.on(self.device, self.dtype) if self._cells.regions else None

    def total(self, values: Tensor, *, zeroed: bool = False) -> Tensor:
        """The weighted sum of a finite map over scored cells: (N, region), float64.

        `zeroed=True` promises that the map is already 0 on excluded cells, which saves a pass.
        """
        weights = self.weights if zeroed else self._scored_weights
        return self._sum_by_region(values if weights is None else values * weights)

    def total_of_windows(self, values: Tensor, before: int) -> Tensor:
        """`total` for a map that starts `before` cells into the grid, stops short of its end, and is already zeroed."""
        height, width = values.shape[-2:]
        if self._cells.regions is not None:
            margins = (before, self.width - width - before, before, self.height - height - before)
            return self.total(stored(torch.nn.functional.pad(stored(values), margins)), zeroed=True)
        if self.weights is not None:
            values = values * self.weights[:, before : before + height, before : before + width]
        return grid_sum(values).expand(self.count, -1)

    def moments(self, mass: Tensor) -> Tensor:
        """The total of a map that is 0 on excluded cells, and its moments along rows and columns: (N, region, 3)."""
        rows, columns = (torch.arange(size, dtype=torch.float64, device=self.device) for size in mass.shape[1:])
        mass = mass if self.weights is None else mass * self.weights
        by_row, by_column = self._margins(mass)
        # Each margin over its own total, or their rounding would move a centre far from the origin.
        total = by_row.sum(-1)
        across = (by_column * columns).sum(-1) / by_column.sum(-1).clamp(min=1e-300)
        return torch.stack([total, (by_row * rows).sum(-1), total * across], -1).expand(self.count, -1, -1)

    def binned(self, index: Tensor, bins: int, values: Tensor | None = None) -> Tensor:
        """The `total` of `values`, or of ones, in each bin that the int64 map `index` names: (N, region, bins)."""
        weights = product(values, self._scored_weights)
        weights = torch.ones((), dtype=torch.float64, device=self.device) if weights is None else weights.double()
        counts = []
        for region in [None] if self.region_masks is None else self.region_masks:
            inside = (weights if region is None else weights * region).expand(index.shape).flatten(1)
            counts.append(inside.new_zeros(self.count, bins).scatter_add_(1, index.flatten(1), inside))
        return torch.stack(counts, 1)

    def highest(self, values: Tensor) -> Peak:
        """The maximum of a map over scored cells. It must be 0 on the others."""
        return Peak(self.sunk(values).amax((-2, -1)))

    def lowest(self, values: Tensor) -> Peak:
        """Minus the minimum of a map over scored cells, since a peak is a maximum."""
        return Peak(-(values if self.scored is None else values + self._far_if_excluded).amin((-2, -1)))

    def event(self, values: Tensor, source: str, threshold: float, inclusive: bool = False) -> Tensor:
        """1 where a cleaned field passes a threshold. `source` is "preds" or "target", whose dtype settles ties."""
        limit = self.limit(source, threshold, inclusive)
        events = indicator(torch.ge if inclusive else torch.gt, values, limit)
        zero_is_no_event = isinstance(limit, float) and (limit > 1e-30 or (limit == 0 and not inclusive))
        return events if zero_is_no_event else self.masked(events)

    def events(self, threshold: float, inclusive: bool = False) -> tuple[Tensor, Tensor]:
        """The forecast's events and the truth's."""
        return self.event(self.preds, "preds", threshold, inclusive), self.event(
            self.target, "target", threshold, inclusive
        )

    def limit(self, source: str, threshold: float, inclusive: bool = False) -> Tensor | float:
        """What to compare a field with, so that a stored value that stands for the threshold is a tie."""
        dtype = self._operands[source].dtype
        return self._by_channel([cutoff(threshold, inclusive, dtype, pair) for pair in self._scaling or [None]])

    def masked(self, values: Tensor) -> Tensor:
        """A finite map with 0 on excluded cells."""
        return values if self.scored is None else values * self.scored

    def sunk(self, values: Tensor) -> Tensor:
        """A map that is 0 on excluded cells, with those cells put below every other value."""
        return values if self.scored is None else values - self._far_if_excluded

    def cleaned(self, values: Tensor) -> Tensor:
        """An input with 0 on excluded cells, whatever they held."""
        return self.masked(values if self._finite else values.nan_to_num(0.0, 0.0, 0.0))

    def constant(self, constant: Constant) -> Tensor:
        """An (H, W) setting as a (1, H, W) map."""
        return constant.on(self.device, self.dtype).expand(1, self.height, self.width)

    def field(self, name: str) -> Tensor:
        """One of the statistic's `fields`. It is neither denormalised nor cleaned."""
        return self._operands[name].to(self.dtype).expand(-1, self.height, self.width)

    def shared(self, function: Callable[..., T], *settings: Hashable) -> T:
        """`function(frames, *settings)`, computed once for all the statistics that ask for it."""
        if (function, settings) not in self._shared:
            self._shared[function, settings] = function(self, *settings)
        return self._shared[function, settings]

    def by_lead(self) -> Iterator["Frames"]:
        """The frames of each lead in turn, for a statistic that sets `whole_samples`."""
        for lead in range(self._leads):
            operands = {name: x[lead :: self._leads] if len(x) > 1 else x for name, x in self._operands.items()}
            yield Frames(operands, self._cells, self._scaling, self._finite, 1)

    def scored_cells(self) -> Tensor:
        """How many cells are scored, whatever their weights: (N, region)."""
        return self.cells if self.weights is None else self._sum_by_region(self.scored_map)

    def broken_cells(self) -> Tensor:
        """How many observed, unmasked cells have a forecast or a truth that is not finite: (N, region)."""
        if self._finite:
            return self._filled(0)
        observed = indicator(torch.eq, self.unmasked_target, self.unmasked_target)
        return self._sum_by_region((observed if self._allowed is None else observed * self._allowed) - self.scored_map)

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
    def _unmasked_preds(self) -> Tensor:
        return self._first_member if self.member_count == 1 else self._first_member + self._mean_offset

    @cached_property
    def _unmasked_error(self) -> Tensor:
        error = self._first_member - self.unmasked_target
        return error if self.member_count == 1 else error.add_(self._mean_offset)

    @cached_property
    def _allowed(self) -> Tensor | None:
        fixed = self.constant(self._cells.allowed) if self._cells.allowed else None
        weight = self._optional("weight")
        return product(
            product(fixed, self._optional("mask")), None if weight is None else indicator(torch.gt, weight, 0)
        )

    @cached_property
    def _scored_weights(self) -> Tensor | None:
        return product(self.scored, self.weights)

    @cached_property
    def _far_if_excluded(self) -> Tensor:
        return (1 - self.scored_map) * torch.finfo(torch.float32).max

    def _optional(self, name: str) -> Tensor | None:
        return self.field(name) if name in self._operands else None

    def _physical(self, values: Tensor) -> Tensor:
        values = values if values.dtype == self.dtype else values.to(self.dtype)
        if self._scaling is None:
            return values
        mean, std = (self._by_channel(list(part)) for part in zip(*self._scaling, strict=True))
        return values * std + mean

    def _by_channel(self, values: list[float]) -> Tensor | float:
        if len(values) == 1:
            return values[0]
        return numbers_on(tuple(values), self.device)[self._operands["channel"]].view(-1, 1, 1)

    def _filled(self, value: float) -> Tensor:
        regions = len(self._cells.regions.names) if self._cells.regions else 1
        return torch.full((self.count, regions), value, dtype=torch.float64, device=self.device)

    def _margins(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The sums of each row and of each column: (N, region, H) and (N, region, W)."""
        masks = self.region_masks
        inside = values[:, None] if masks is None else values[:, None] * masks
        return inside.sum(-1).double(), inside.sum(-2).double()

    def _sum_by_region(self, values: Tensor) -> Tensor:
        regions = self._cells.regions
        if regions is None:
            sums = grid_sum(values)
        else:
            rows = values.index_select(1, regions.rows.on(self.device, torch.int64))
            bands = (rows * regions.bands.on(self.device, values.dtype)).sum(-1)
            sums = (bands[:, None] * regions.owners.on(self.device, torch.float64)).sum(-1)
        return sums if len(sums) == self.count else sums.expand(self.count, -1)
