"""Sums over regions, at a cost that follows the regions' area and not their number."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.options import Labels, labels
from stfmetrics.measure.arrays import Constant

# Shorter strips fit a region's outline better, but are slower to add up.
_LEAST_STRIP = 32


@dataclass(frozen=True)
class Regions:
    """Region masks. The grid's rows are cut into equal strips, and a piece is one region's part of one strip."""

    names: Labels
    masks: Constant
    strips: Constant = field(repr=False)  # (piece,)
    owners: Constant = field(repr=False)  # (piece,): the region
    pieces: Constant = field(repr=False)  # (piece, strip length): the region's mask there

    @classmethod
    def of(cls, regions: Mapping[Any, Tensor]) -> "Regions":
        masks = torch.stack(list(regions.values()))
        width = masks.shape[-1]
        lengths = [length for length in range(_LEAST_STRIP, width) if width % length == 0]
        # Whole vectors of 16 are quickest.
        length = min(lengths, key=lambda length: length * (2 if length % 16 else 1), default=width)
        cut = masks.reshape(len(masks), -1, length)
        touched = cut.any(-1)
        touched[:, 0] |= ~touched.any(-1)
        strips, owners = touched.T.nonzero(as_tuple=True)
        names = labels(list(regions), "regions") or ()
        return cls(names, Constant(masks), Constant(strips), Constant(owners), Constant(cut[owners, strips]))

    @property
    def maps(self) -> int:
        """How many frames' worth of cells the pieces hold, rounded up."""
        return -(-self.pieces.values.numel() // self.masks.values[0].numel())

    def total(self, values: Tensor, fused: bool) -> Tensor:
        """Add (N, H, W) maps up to (N, region) float64."""
        return self._by_owner(self._cut(values, fused).sum(-1).double())

    def moments(self, mass: Tensor, fused: bool) -> Tensor:
        """The total, and the moments along rows and along columns: (N, region, 3) float64."""
        length, width = self.pieces.shape[1], self.masks.shape[2]
        middle = self.strips.on(mass.device, torch.int64) * length + length // 2
        offsets = torch.arange(length, dtype=mass.dtype, device=mass.device) - length // 2
        inside = self._cut(mass, fused)
        total, about_middle = inside.sum(-1).double(), (inside * offsets).sum(-1)
        terms = (total, total * (middle // width), total * (middle % width) + about_middle)
        return torch.stack([self._by_owner(term) for term in terms], -1)

    def _cut(self, values: Tensor, fused: bool) -> Tensor:
        strips, numbers = values.unflatten(2, (-1, self.pieces.shape[1])), self.strips.on(values.device, torch.int64)
        # Only by row and column does the compiler see that a strip is contiguous. Eagerly that is the slower way.
        if fused:
            chosen = strips[:, numbers // strips.shape[2], numbers % strips.shape[2]]
        else:
            chosen = strips.flatten(1, 2).index_select(1, numbers)
        return chosen.mul_(self.pieces.on(values.device, values.dtype))

    def _by_owner(self, sums: Tensor) -> Tensor:
        owners = self.owners.on(sums.device, torch.int64).expand_as(sums)
        return sums.new_zeros(len(sums), len(self.names)).scatter_add_(1, owners, sums)
