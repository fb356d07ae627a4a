"""The fixed choice of cells: masks, weights, and regions that cost as much as their area, whatever their number."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor

from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.maps import Selection

# Shorter strips fit a region's outline better, but are slower to add up.
_LEAST_STRIP, _MOST_STRIP = 32, 1024


@dataclass(frozen=True)
class Regions:
    """Region masks. The grid's rows are cut into equal strips, and a piece is one region's part of one strip."""

    names: tuple[str | float, ...]
    masks: Constant
    sizes: Constant = field(repr=False)  # (1, region): the count of cells
    strips: Constant = field(repr=False)  # (piece,)
    owners: Constant = field(repr=False)  # (piece,): the region
    pieces: Constant = field(repr=False)  # (piece, strip length): the region's mask there

    @classmethod
    def of(cls, names: tuple[str | float, ...], regions: Iterable[Tensor]) -> "Regions":
        masks = Constant(torch.stack(list(regions)))
        return cls(names, masks, *_cut_into_pieces(masks))

    def cut(self, values: Tensor, plain: bool) -> Tensor:
        """What (N, H, W) maps hold on each piece's strip: (N, piece, strip length)."""
        length = self.pieces.shape[1]
        if margin := -values.shape[2] % length:
            values = torch.nn.functional.pad(values, (0, margin))
        strips, numbers = values.unflatten(2, (-1, length)), self.strips.on(values.device, torch.int64)
        # Only by row and column does the compiler see that a strip is contiguous. Eagerly that is the slower way.
        if plain:
            return strips[:, numbers // strips.shape[2], numbers % strips.shape[2]]
        return strips.flatten(1, 2).index_select(1, numbers)

    def inside(self, device: torch.device, dtype: torch.dtype, plain: bool) -> Selection:
        """The cells of each strip that lie in its piece."""
        mask = self.pieces.on(device, dtype)
        return Selection(mask > 0 if plain else mask, dtype)

    def by_owner(self, terms: Tensor, how: str = "sum") -> Tensor:
        """Join (N, piece) terms into (N, region) float64."""
        terms = terms.double()
        owners = self.owners.on(terms.device, torch.int64).expand_as(terms)
        zeros = torch.zeros_like(terms[:, :1].expand(-1, len(self.names)))
        return zeros.scatter_add(1, owners, terms) if how == "sum" else zeros.scatter_reduce(1, owners, terms, how)

    def moments(self, inside: Tensor) -> Tensor:
        """From the mass on each piece, its total and its moments along rows and columns: (N, region, 3) float64."""
        length = self.pieces.shape[1]
        strips, in_row = self.strips.on(inside.device, torch.int64), -(-self.masks.shape[2] // length)
        offsets = torch.arange(length, dtype=inside.dtype, device=inside.device) - length // 2
        total, about_middle = inside.sum(-1).double(), (inside * offsets).sum(-1)
        terms = (total, total * (strips // in_row), total * (strips % in_row * length + length // 2) + about_middle)
        return torch.stack([self.by_owner(term) for term in terms], -1)


@lru_cache(maxsize=4)
def _cut_into_pieces(masks: Constant) -> tuple[Constant, ...]:
    count, _, width = masks.shape
    lengths = [length for length in range(_LEAST_STRIP, min(width, _MOST_STRIP)) if width % length == 0]
    # Whole vectors of 16 are quickest.
    length = min(lengths, key=lambda length: length * (2 if length % 16 else 1), default=min(width, _MOST_STRIP))
    cut = torch.nn.functional.pad(masks.values, (0, -width % length)).view(count, -1, length)
    touched = cut.any(-1)
    touched[:, 0] |= ~touched.any(-1)
    # A round number of pieces lets other regions on this grid use the same compiled code.
    missing = -int(touched.sum()) % 2 ** max(int(touched.sum()).bit_length() - 3, 0)
    strips, owners = touched.T.nonzero(as_tuple=True)
    pieces = torch.nn.functional.pad(cut[owners, strips], (0, 0, 0, missing))
    sizes = torch.stack([mask.count_nonzero() for mask in masks.values])[None]
    strips, owners = (torch.nn.functional.pad(numbers, (0, missing)) for numbers in (strips, owners))
    return tuple(map(Constant, (sizes, strips, owners, pieces)))


@dataclass(frozen=True)
class Cells:
    """The part of the choice of cells that is fixed at construction."""

    allowed: Constant | None = None
    weights: Constant | None = None
    regions: Regions | None = None
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(default=(), repr=False, compare=False)

    def check(self, grid: tuple[int, ...]) -> None:
        for name, shape in self.shapes:
            if shape != grid and not (name == "weights" and shape == (grid[0], 1)):
                raise ValueError(
                    f"`{name}` has shape {shape}, but the frames are {grid} (height, width). "
                    "Give it the frames' grid, or correct `layout=`."
                )
