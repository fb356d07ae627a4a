"""A tile of frames as a statistic sees it: its fields, and sums over the cells that count."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from stfmetrics.measure.fields import Fields, Reading
from stfmetrics.measure.maps import grid_moments, grid_sum, indicator, largest_divisor, product, runs, stored
from stfmetrics.measure.statistic import Peak

T = TypeVar("T")

_MOST_PARTS = 64


class Frames(Fields):
    """What `Statistic.measure` gets. Its sums honour the masks, the weights and the regions."""

    def __init__(self, operands: Mapping[str, Tensor], reading: Reading) -> None:
        super().__init__(operands, reading)
        self._regions = reading.cells.regions
        self._shared: dict[Hashable, Any] = {}

    @cached_property
    def cells(self) -> Tensor:
        """The summed weight of the scored cells, shape (N, region)."""
        return self.of_mask(_cells)

    @property
    def region_masks(self) -> Tensor | None:
        """Shape (region, H, W), for sums that `total` cannot take."""
        return self._regions.masks.on(self.device, self.dtype) if self._regions else None

    def total(self, values: Tensor, *, zeroed: bool = False) -> Tensor:
        """The weighted sum of a finite map over scored cells: (N, region), float64.

        `zeroed=True` promises that the map is already 0 on excluded cells, which saves a pass.
        """
        weights = self.weights if zeroed else self._scored_weights
        return self._sum_by_region(values if weights is None else values * weights)

    def total_of_windows(self, values: Tensor, before: int) -> Tensor:
        """`total` for a map that starts `before` cells into the grid, stops short of its end, and is already zeroed."""
        height, width = values.shape[-2:]
        if self._regions is not None:
            margins = (before, self.width - width - before, before, self.height - height - before)
            return self.total(stored(torch.nn.functional.pad(stored(values), margins)), zeroed=True)
        if self.weights is not None:
            values = values * self.weights[:, before : before + height, before : before + width]
        return self._for_each_frame(grid_sum(values))

    def moments(self, mass: Tensor) -> Tensor:
        """The total of a map that is 0 on excluded cells, and its moments along rows and columns: (N, region, 3)."""
        mass = mass if self.weights is None else mass * self.weights
        return self._for_each_frame(
            grid_moments(mass) if self._regions is None else self._regions.moments(mass, self.fused)
        )

    def binned(self, index: Tensor, bins: int, values: Tensor | None = None) -> Tensor:
        """The `total` in each bin that the int64 map `index` names: (N, region, bins).

        It is of ones, or of `values`, which must be 0 on excluded cells.
        """
        weights = self._scored_weights if values is None else product(values, self.weights)
        weights = torch.ones((), dtype=torch.float64, device=self.device) if weights is None else weights.double()
        # Parts of a frame are counted apart, so that threads share the work and seldom meet in one bin.
        parts = largest_divisor(self.height, min(self.height * self.width // (8 * bins), _MOST_PARTS))
        counts = []
        for region in [None] if self.region_masks is None else self.region_masks:
            inside = (
                (weights if region is None else weights * region).expand(index.shape).reshape(self.count, parts, -1)
            )
            by_part = inside.new_zeros(self.count, parts, bins).scatter_add_(2, index.reshape(inside.shape), inside)
            counts.append(by_part if parts == 1 else by_part.sum(1, keepdim=True))
        return counts[0] if len(counts) == 1 else torch.cat(counts, 1)

    def grid_max(self, values: Tensor) -> Tensor:
        """Each frame's maximum, whatever the masks: (N,)."""
        return runs(values).amax(-1).amax(-1) if self.fused else values.amax((-2, -1))

    def grid_min(self, values: Tensor) -> Tensor:
        return runs(values).amin(-1).amin(-1) if self.fused else values.amin((-2, -1))

    def highest(self, values: Tensor) -> Peak:
        """The maximum of a map over scored cells. It must be 0 on the others."""
        return Peak(self.grid_max(self.sunk(values)))

    def lowest(self, values: Tensor) -> Peak:
        """Minus the minimum of a map over scored cells, since a peak is a maximum."""
        return Peak(-self.grid_min(self.sunk(values, sign=-1)))

    def shared(self, function: Callable[..., T], *settings: Hashable) -> T:
        """`function(frames, *settings)`, computed once for all the statistics that ask for it."""
        if (function, settings) not in self._shared:
            self._shared[function, settings] = function(self, *settings)
        return self._shared[function, settings]

    def of_mask(self, function: Callable[..., Tensor], *settings: Hashable) -> Tensor:
        """`shared`, for a function of the masks and weights alone. If they are fixed, it runs once for all tiles."""
        if not self._reading.finite or "mask" in self._operands or "weight" in self._operands:
            return self._for_each_frame(self.shared(function, *settings))
        kept = self._reading.kept
        if (function, settings) not in kept:
            first = Frames({name: values[:1] for name, values in self._operands.items()}, self._reading)
            kept[function, settings] = function(first, *settings)
        return self._for_each_frame(kept[function, settings])

    def by_lead(self) -> Iterator["Frames"]:
        """The frames of each lead in turn, for a statistic that sets `whole_samples`."""
        leads = self._reading.leads
        for lead in range(leads):
            yield Frames(
                {name: x[lead::leads] if len(x) > 1 else x for name, x in self._operands.items()}, self._reading
            )

    def scored_cells(self) -> Tensor:
        """How many cells are scored, whatever their weights: (N, region)."""
        return self.cells if self.weights is None else self._sum_by_region(self.scored_map)

    def broken_cells(self) -> Tensor:
        """How many observed, unmasked cells have a forecast or a truth that is not finite: (N, region)."""
        if self._reading.finite:
            regions = len(self._regions.names) if self._regions else 1
            return torch.zeros(self.count, regions, dtype=torch.float64, device=self.device)
        observed = indicator(torch.eq, self.unmasked_target, self.unmasked_target)
        observed = observed if self._allowed is None else observed.mul_(self._allowed)
        return self._sum_by_region(observed.sub_(self.scored_map))

    @cached_property
    def _scored_weights(self) -> Tensor | None:
        return product(self.scored, self.weights)

    def _sum_by_region(self, values: Tensor) -> Tensor:
        return self._for_each_frame(
            grid_sum(values) if self._regions is None else self._regions.total(values, self.fused)
        )

    def _for_each_frame(self, values: Tensor) -> Tensor:
        return values if values.shape[0] == self.count else values.expand(self.count, *values.shape[1:])


def _cells(frames: Frames) -> Tensor:
    return frames.total(frames.scored_map, zeroed=True)
