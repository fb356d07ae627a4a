"""The fixed choice of cells: masks, weights, and regions that cost as much as the area that they cover."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.maps import Selection

# Shorter strips fit a region's outline better, but are slower to add up.
_LEAST_STRIP, _MOST_STRIP, _STRIPS_IN_A_ROW = 32, 1024, 12
_MOST_OVERLAPPING, _MOST_ZONES = 62, 256


@dataclass(frozen=True)
class Regions:
    """Region masks, as (region, H, W). Where all are bands, H or W may be 1."""

    names: tuple[str | float, ...]
    masks: Constant

    @classmethod
    def of(cls, names: tuple[str | float, ...], regions: Iterable[Tensor]) -> "Regions":
        return cls(names, Constant(torch.stack(torch.broadcast_tensors(*regions))))


class Pieces:
    """Regions on a grid, cut up to be summed.

    A zone is the cells that lie in the same regions, so that each cell is read once however regions overlap. Rows are
    cut into equal strips, a piece is one zone's part of one strip, and a bundle is a few pieces of one zone.
    """

    def __init__(self, regions: Regions, height: int, width: int) -> None:
        self.masks, self.count = regions.masks, len(regions.names)
        masks = np.broadcast_to(regions.masks.values.numpy(), (self.count, height, width))
        self.length = _strip_length(width)
        self._in_row = -(-width // self.length)
        self.sizes = _constant([[np.count_nonzero(mask) for mask in masks]])
        zones, members = _zones(masks, self.length)
        self.zone_count = len(zones)
        self._members = None if members is None else tuple(map(_constant, _rounded(np.nonzero(members), len(zones))))
        counts = np.array([len(strips) for strips, _ in zones])
        sizes = (2**power for power in range((_MOST_STRIP // self.length).bit_length()))
        self._bundle = max(size for size in sizes if (-counts % size).sum() <= counts.sum() // 10)
        owners = np.repeat(np.arange(len(zones)), -(-counts // self._bundle))
        strips, inside = (
            np.concatenate([_padded(part, -len(part) % self._bundle) for part in parts]).reshape(len(owners), -1)
            for parts in zip(*zones, strict=True)
        )
        owners, strips, inside = _rounded((owners, strips, inside))
        #: Each bundle's zone.
        self.owners, self._strips = _constant(owners), _constant(strips)
        self._inside = _constant(inside.reshape(len(owners), self._bundle, self.length))

    def cut(self, values: Tensor, plain: bool) -> Tensor:
        """What (N, H, W) maps hold on each piece's strip: (N, bundle, piece, strip length)."""
        if margin := -values.shape[2] % self.length:
            values = torch.nn.functional.pad(values, (0, margin))
        strips, numbers = values.unflatten(2, (-1, self.length)), self._strips.on(values.device, torch.int64)
        # Only by row and column does the compiler see that a strip is contiguous. Eagerly that is the slower way.
        if plain:
            return strips[:, numbers // self._in_row, numbers % self._in_row]
        return strips.flatten(1, 2).index_select(1, numbers.flatten()).unflatten(1, numbers.shape)

    def inside(self, device: torch.device, dtype: torch.dtype, plain: bool) -> Selection:
        """The cells of each strip that lie in its piece."""
        mask = self._inside.on(device, dtype)
        return Selection(mask > 0 if plain else mask, dtype)

    def by_region(self, terms: Tensor, how: str = "sum") -> Tensor:
        """Join (N, bundle) terms into (N, region) float64."""
        return self.of_zones(_joined(terms.double(), self.owners, self.zone_count, how), how)

    def of_zones(self, terms: Tensor, how: str = "sum") -> Tensor:
        """Join (N, zone, ...) terms into (N, region, ...)."""
        if self._members is None:
            return terms
        zones, regions = self._members
        # One more zone, which is empty, stands in the places that make the list's length round.
        terms = torch.cat([terms, torch.zeros_like(terms[:, :1])], 1)
        return _joined(terms.index_select(1, zones.on(terms.device, torch.int64)), regions, self.count, how)

    def moments(self, inside: Tensor) -> Tensor:
        """From the mass on each piece, its total and its moments along rows and columns: (N, region, 3) float64."""
        strips, middle = self._strips.on(inside.device, torch.int64), self.length // 2
        offsets = torch.arange(self.length, dtype=inside.dtype, device=inside.device) - middle
        total, about_middle = inside.sum(-1).double(), (inside * offsets).sum(-1)
        rows, columns = strips // self._in_row, strips % self._in_row * self.length + middle
        terms = (total, total * rows, total * columns + about_middle)
        return torch.stack([self.by_region(term.sum(-1)) for term in terms], -1)


pieces_of = lru_cache(maxsize=8)(Pieces)


def _strip_length(width: int) -> int:
    wanted = min(max(width / _STRIPS_IN_A_ROW, _LEAST_STRIP), _MOST_STRIP / 4)
    lengths = [length for length in range(_LEAST_STRIP, min(width, _MOST_STRIP)) if width % length == 0]

    def misfit(length: int) -> float:
        # Whole vectors of 16 are quickest.
        return max(length / wanted, wanted / length) * (2 if length % 16 else 1)

    return min(lengths, key=misfit, default=min(width, _MOST_STRIP))


def _zones(masks: np.ndarray, length: int) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray | None]:
    """Each zone's strips and its cells in them, and which regions each lies in. None if the zones are the regions."""

    def cut(zones: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for zone in zones:
            strips = np.pad(zone, ((0, 0), (0, -zone.shape[1] % length))).reshape(-1, length)
            touched = np.flatnonzero(strips.any(1)) if zone.any() else np.zeros(1, int)
            yield touched, strips[touched]

    own = list(cut(masks))
    if 1 < len(masks) <= _MOST_OVERLAPPING:
        codes = np.zeros(masks.shape[1:], np.int64)
        for bit, mask in enumerate(masks):
            codes[mask] += 1 << bit
        # A code first appears where a run of cells starts.
        found = np.setdiff1d(codes.ravel()[np.flatnonzero(np.diff(codes.ravel(), prepend=-1))], [0])
        if 0 < len(found) <= _MOST_ZONES:
            shared = list(cut(codes == code for code in found))
            if sum(len(strips) for strips, _ in shared) < 0.8 * sum(len(strips) for strips, _ in own):
                return shared, found[:, None] >> np.arange(len(masks)) & 1
    return own, None


def _rounded(lists: tuple[np.ndarray, ...], filler: int = 0) -> list[np.ndarray]:
    """Lists padded to a round length, which lets other regions on this grid use the same compiled code."""
    missing = -len(lists[0]) % 2 ** max(len(lists[0]).bit_length() - 4, 0)
    return [_padded(values, missing, 0 if position else filler) for position, values in enumerate(lists)]


def _padded(values: np.ndarray, count: int, filler: int = 0) -> np.ndarray:
    return np.concatenate([values, np.full((count, *values.shape[1:]), filler, values.dtype)])


def _constant(values: object) -> Constant:
    return Constant(torch.from_numpy(np.asarray(values)))


def _joined(terms: Tensor, owners: Constant, count: int, how: str) -> Tensor:
    """Join terms along their second axis, each into its owner's place."""
    index = owners.on(terms.device, torch.int64).view(-1, *[1] * (terms.ndim - 2)).expand_as(terms)
    zeros = torch.zeros_like(terms[:, :1].expand(-1, count, *terms.shape[2:]))
    return zeros.scatter_add(1, index, terms) if how == "sum" else zeros.scatter_reduce(1, index, terms, how)


@dataclass(frozen=True)
class Cells:
    """The part of the choice of cells that is fixed at construction."""

    allowed: Constant | None = None
    weights: Constant | None = None
    regions: Regions | None = None
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(default=(), repr=False, compare=False)

    def check(self, grid: tuple[int, ...]) -> None:
        by_row, by_column = (grid[0], 1), (1, grid[1])
        for name, shape in self.shapes:
            bands = {"weights": [by_row], "regions": [by_row, by_column]}.get(name.partition("[")[0], [])
            if shape != grid and shape not in bands:
                raise ValueError(
                    f"`{name}` has shape {shape}, but the frames are {grid} (height, width). "
                    "Give it the frames' grid, or correct `layout=`."
                )
