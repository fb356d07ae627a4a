"""Frames as a statistic sees them. This is the one reducer: only its sums know masks, weights and regions."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce, wraps
from typing import TypeVar

import torch
from torch import Tensor

from stfmetrics.measure.arrays import numbers_on
from stfmetrics.measure.blocks import Blocks
from stfmetrics.measure.events import Event
from stfmetrics.measure.fields import Fields, FrameFormat
from stfmetrics.measure.gradients import without_gradient
from stfmetrics.measure.maps import (
    Selection,
    indicator,
    largest_divisor,
    product,
    runs,
    stored,
)
from stfmetrics.measure.regions import pieces_of
from stfmetrics.measure.size import check_size
from stfmetrics.measure.statistic import Field, Peak

T = TypeVar("T")

_MOST_PARTS, _FEW_BINS = 64, 36


def shared(function: Callable[..., T]) -> Callable[..., T]:
    """Compute a function of (frames, *settings) once for all the statistics that call it."""

    @wraps(function)
    def once(frames: "Frames", *settings: Hashable) -> T:
        if (function, settings) not in frames._shared:
            frames._shared[function, settings] = function(frames, *settings)
        return frames._shared[function, settings]

    return once


@dataclass
class History:
    """For `running_total`: where in their samples the frames lie, and the totals before and after them."""

    all_leads: int = 1
    leads: int = 1
    seen: int = 0
    before: list[Tensor] = field(default_factory=list)
    after: list[Tensor] = field(default_factory=list)

    def advance(self, leads: int) -> None:
        """Go on to frames that are whole samples, or the next leads of one."""
        self.before, self.after = self.after if self.seen % self.all_leads else [], []
        self.leads, self.seen = leads, self.seen + leads


class Frames(Fields):
    """What `Statistic.measure` gets. Its sums have shape (N, region, ...), in float64.

    For a map, each cell is a region, and the sums keep the dtype of their one term.
    """

    def __init__(self, inputs: Mapping[str, Tensor], form: FrameFormat, history: History) -> None:
        super().__init__(inputs, form)
        regions = form.cells.regions
        self._regions = None if regions is None else pieces_of(regions, self.height, self.width)
        self._history = history

    def total(self, values: Tensor) -> Tensor:
        """The weighted sum of a map over scored cells."""
        if values.shape[1:] != (self.height, self.width):
            raise ValueError(
                f"`frames.total` takes maps of shape (N, {self.height}, {self.width}), like the frames, and got "
                f"{tuple(values.shape)}. Masks, weights and regions do not fit another grid."
            )
        values = self.masked(values if values.dtype == torch.float64 else values.to(self.dtype))
        return self.total_everywhere(values)

    def total_everywhere(self, values: Tensor, margin: int = 0) -> Tensor:
        """The weighted sum of a map over all cells, scored or not. It may start `margin` cells into the grid."""
        height, width = values.shape[1:]
        if self.weights is not None:
            values = values * self.weights[:, margin : margin + height, margin : margin + width]
        if (self._regions or self.per_cell) and (height, width) != (self.height, self.width):
            margins = (margin, self.width - width - margin, margin, self.height - height - margin)
            values = stored(torch.nn.functional.pad(values, margins))
        return self.count_of(values)

    def count_of(self, values: Tensor | None) -> Tensor:
        """The sum of a map over all cells, whatever their masks and weights. None stands for zeros."""
        if values is None:
            return torch.zeros_like(self.grid_cells).expand(self.count, -1)
        if self._regions is None:
            return self._for_each_frame(values.flatten(1) if self.per_cell else self.grid_sum(values))
        return self._for_each_frame(self._regions.by_region(self._pieces(values).sum((-2, -1))))

    @cached_property
    def cells(self) -> Tensor:
        """The summed weight of the scored cells."""
        return self._for_each_frame(self.of_masks("cells", lambda: self.total(self.scored_map)[: self._distinct]))

    @cached_property
    def cell_moments(self) -> Tensor:
        """The `moments` of the scored cells."""
        return self._for_each_frame(self.of_masks("moments", lambda: self.moments(self.scored_map)[: self._distinct]))

    @property
    def grid_cells(self) -> Tensor:
        """How many cells there are, scored or not: (1, region)."""
        if self._regions is not None:
            return self._regions.sizes.on(self.device, torch.float64)
        if self.per_cell:
            return torch.ones(1, self.height * self.width, dtype=self.dtype, device=self.device)
        return torch.full((1, 1), self.height * self.width, dtype=torch.float64, device=self.device)

    @property
    def weight_everywhere(self) -> Tensor:
        """The summed weight of all cells, scored or not."""
        return self.grid_cells if self.weights is None else self.count_of(self.weights)

    def table(self, event: Event, blocks: Blocks | None = None, pooling: str = "max") -> tuple[Tensor, ...]:
        """The totals of the cells or blocks with an event in both fields, the truth, the forecast, and neither."""
        total = self.total_everywhere if blocks is None else blocks.total
        if blocks is None:
            forecast, observed = self.events(event)
        else:
            forecast, observed = (self._block_event(name, event, blocks, pooling) for name in ("preds", "target"))
        both = forecast * observed
        if self.weights is None:
            hits = total(both)
            misses, false_alarms = total(observed) - hits, total(forecast) - hits
            cells = self.cells if blocks is None else total(torch.ones_like(both))
            return hits, misses, false_alarms, cells - hits - misses - false_alarms
        # A difference of weighted sums would leave rounding where there must be an exact 0.
        missed = observed - both
        neither = (self.scored_map if blocks is None else 1) - forecast - missed
        return total(both), total(missed), total(forecast - both), total(neither)

    def _block_event(self, name: str, event: Event, blocks: Blocks, pooling: str) -> Tensor:
        limit = self.limit(name, event.threshold, event.ties_are_above)
        if isinstance(event.threshold, Field):
            return self.passes(event, blocks.pooled(getattr(self, name) - limit, pooling), 0.0)
        return self.passes(event, blocks.field(name, pooling), limit)

    def blocks(self, size: int, stride: int | None = None, padded: bool = False) -> Blocks:
        """Blocks of this side, for pooling. By default they do not overlap, and a remainder is dropped."""
        return _blocks(self, size, stride or size, padded)

    def where_known(self, *fields: Field | float) -> "Frames":
        """These frames, less the cells where one of some further fields is not finite."""
        maps = [one for one in fields if isinstance(one, Field)]
        return self if self._form.finite or not maps else _known_part(self, *maps)

    def within(self, chosen: Tensor) -> "Frames":
        """These frames, less the cells where an (N, H, W) or (1, H, W) map is 0 and not 1."""
        mask = self._optional("mask")
        return Frames({**self._inputs, "mask": chosen if mask is None else chosen * mask}, self._form, self._history)

    def scored_by_region(self) -> Iterator[Tensor]:
        """The `scored_map` of each region."""
        if self._regions is None:
            return iter([self.scored_map])
        return (self.scored_map * mask for mask in self._regions.masks.on(self.device, torch.uint8))

    def moments(self, mass: Tensor) -> Tensor:
        """The `total` of a map, and its moments along rows and along columns: (N, region, 3)."""
        mass = self.masked(mass) if self.weights is None else self.masked(mass) * self.weights
        if self._regions is not None:
            return self._for_each_frame(self._regions.moments(self._pieces(mass)))
        rows, columns = (torch.arange(size, dtype=torch.float64, device=self.device) for size in mass.shape[1:])
        by_row = self._joinable(mass.sum(-1)).double()
        total, middle = by_row.sum(-1), self.width // 2
        if self.plain:
            # Along rows too, so that one loop makes both.
            offsets = torch.arange(-middle, self.width - middle, dtype=self.dtype, device=self.device)
            across = total * middle + self._joinable((mass * offsets).sum(-1)).sum(-1, dtype=torch.float64)
        else:
            # Each margin over its own total, or their rounding would move a centre far from the origin.
            by_column = mass.sum(-2).double()
            across = total * (by_column * columns).sum(-1) / by_column.sum(-1).clamp(min=1e-300)
        return self._for_each_frame(torch.stack([total, (by_row * rows).sum(-1), across], -1)[:, None])

    def binned(self, index: Tensor, bins: int, values: Tensor | None = None) -> Tensor:
        """The `total` of `values`, or of ones, in each bin that the int64 map `index` names: (N, region, bins)."""
        if self.plain and bins <= _FEW_BINS and not self._form.period:
            # Compiled, a sum for each bin beats adding cell by cell.
            index, terms = stored(index.to(self.dtype)), self.scored_map if values is None else stored(values)
            return torch.stack([self.total(terms.where(index == number, 0.0)) for number in range(bins)], -1)
        ones = None if self.scored is None else self.scored.ones
        weights = product(ones if values is None else self.masked(values), self.weights)
        weights = torch.ones((), dtype=torch.float64, device=self.device) if weights is None else weights
        weights, regions = weights.double().expand_as(index), 1
        if self._regions is not None:
            owners, regions = self._regions.owners.on(self.device, torch.int64), self._regions.zone_count
            index = self._regions.cut(index, self.plain).flatten(2) + bins * owners[:, None]
            weights = self._pieces(weights).flatten(2)
        elif self.per_cell:
            regions = self.height * self.width
            check_size((1, 1, 1, 1, regions, bins), per_cell=True)
            index = index + bins * torch.arange(regions, device=self.device).view(self.height, self.width)
        if period := self._form.period:
            index, weights = (
                x.unflatten(0, (-1, period)).transpose(0, 1).flatten(1)[:, None] for x in (index, weights)
            )
        # Parts of a frame are counted apart, so that threads share the work and seldom meet in one bin.
        rows = index.shape[1]
        parts = 1 if period else largest_divisor(rows, min(rows * index.shape[2] // (8 * bins * regions), _MOST_PARTS))
        index, weights = (x.unflatten(1, (parts, -1)).flatten(2) for x in (index, weights))
        counts = torch.zeros_like(weights[..., :1].expand(-1, -1, regions * bins)).scatter_add_(2, index, weights)
        counts = (counts[:, 0] if parts == 1 else counts.sum(1)).unflatten(1, (regions, bins))
        return counts if self._regions is None else self._regions.of_zones(counts)

    def by_cell(self, values: Tensor) -> Tensor:
        """A finite map's scored cells in each region, with no sum and no weights: (N, region, H, W)."""
        values = self.masked(values)[:, None]
        return values if self._regions is None else values * self._regions.masks.on(self.device, torch.uint8)

    def largest(self, values: Tensor) -> Tensor:
        """The maximum over scored cells of a map that is not negative."""
        values = self.masked(values)
        if self._regions is None:
            return values.flatten(1) if self.per_cell else self.grid_max(values).double()[:, None]
        return self._regions.by_region(self._pieces(values).amax((-2, -1)), "amax")

    def grid_max(self, values: Tensor) -> Tensor:
        """Each frame's maximum, whatever the masks and regions: (N,)."""
        return self._extreme(values, torch.amax)

    def highest(self, values: Tensor) -> Peak:
        """The maximum of a map over scored cells."""
        return Peak(self._extreme(self.sunk(values), torch.amax))

    def lowest(self, values: Tensor) -> Peak:
        """Minus the minimum of a map over scored cells, since a peak is a maximum."""
        return Peak(-self._extreme(self.sunk(values, sign=-1), torch.amin))

    def running_total(self, values: Tensor) -> Tensor:
        """The sum of a map over each frame's lead and the earlier ones, for a statistic that sets `reads_history`."""
        history = self._history
        totals = values.unflatten(0, (-1, history.leads)).clone()
        previous = history.before[len(history.after)] if history.before else 0.0
        # `cumsum` along an outer axis is many times slower.
        for at_lead in totals.unbind(1):
            previous = at_lead.add_(previous)
        history.after.append(totals[:, -1])
        return totals.flatten(0, 1)

    def of_masks(self, name: Hashable, compute: Callable[[], T]) -> T:
        """Something that follows from the masks and weights alone. If they are fixed, it is computed only once."""
        known = self._form.kept if self._distinct else self._shared
        if name not in known:
            known[name] = compute()
        return known[name]

    @property
    def _distinct(self) -> int | None:
        """1 if all frames have the same scored cells and weights."""
        return 1 if self._form.finite and "mask" not in self._inputs and "weight" not in self._inputs else None

    def grid_sum(self, values: Tensor) -> Tensor:
        """Each frame's sum of a map of any size, whatever the masks and regions: (N, 1)."""
        partials = self._joinable(runs(values, self._form.by_row).sum((-2, -1)))
        return partials.sum(-1, keepdim=True, dtype=torch.float64)

    def _extreme(self, values: Tensor, pick: Callable[..., Tensor]) -> Tensor:
        values = without_gradient(values)
        if not self.plain:
            return pick(values, (-2, -1))
        return pick(self._joinable(pick(runs(values, self._form.by_row, pad=False), (-2, -1))), -1)

    def _joinable(self, partials: Tensor) -> Tensor:
        """The compiler joins reductions only if they read something in common, so all get the same ones to read."""
        return partials * numbers_on((1.0,) * partials.shape[1], self.device, self.dtype) if self.plain else partials

    def _pieces(self, values: Tensor) -> Tensor:
        assert self._regions is not None
        return self._inside.only(self._regions.cut(values, self.plain))

    @cached_property
    def _inside(self) -> Selection:
        assert self._regions is not None
        inside = self._regions.inside(self.device, self.dtype, self.plain)
        return inside if self.plain else self._form.kept.setdefault("inside", inside)

    def _for_each_frame(self, values: Tensor) -> Tensor:
        return values if values.shape[0] == self.count else values.expand(self.count, *values.shape[1:])


_blocks = shared(Blocks)


@shared
def _known_part(frames: Frames, *fields: Field) -> Frames:
    return frames.within(indicator(torch.lt, reduce(torch.add, (frames.field(one).abs() for one in fields)), torch.inf))
