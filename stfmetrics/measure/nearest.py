"""Exact distances between two sparse sets of cells, at a cost that follows their count and not the grid's size."""

import itertools

import numpy as np
import torch
from torch import Tensor

from stfmetrics.measure.maps import stored

# Cells up to this far away are looked up one by one. Most distances between two edges are that short.
_REACH = 3
_STEPS = sorted(itertools.product(range(-_REACH, _REACH + 1), repeat=2), key=lambda step: step[0] ** 2 + step[1] ** 2)
_RINGS = [
    (square, np.array(list(steps)))
    for square, steps in itertools.groupby(_STEPS, key=lambda step: step[0] ** 2 + step[1] ** 2)
    if square <= _REACH**2
]
_MOST_PAIRS = 2**18


def nearest_distances(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """At each 1 of either (N, H, W) map, the distance to the nearest 1 of the other. It waits for the device."""
    codes = torch.nn.functional.pad(first.add(second, alpha=2), (0, _REACH, _REACH, _REACH)).to(torch.uint8)
    squares = torch.ops.stfmetrics.squared_distances(stored(codes))[..., _REACH:-_REACH, :-_REACH].to(first.dtype)
    distances = squares.sqrt()
    return distances * first, distances * second


def _squared_distances(codes: Tensor) -> Tensor:
    """Bits 1 and 2 of each byte mark the two sets. A margin parts the rows and the frames."""
    cells, (_, height, width) = codes.cpu().contiguous().numpy().ravel(), codes.shape
    marked = np.flatnonzero(cells != 0)
    kinds, squares = cells[marked], np.zeros(len(cells), np.int32)
    # A cell in both sets is at distance 0.
    places = marked[kinds != 3]
    wanted = 3 - cells[places]
    for square, steps in _RINGS[1:]:
        around = cells.take((steps @ (width, 1))[:, None] + places, mode="clip")
        found = (np.bitwise_or.reduce(around) & wanted) > 0
        squares[places[found]] = square
        places, wanted = places[~found], wanted[~found]
    for bit in (1, 2):
        far = places[wanted == bit]
        squares[far] = _search_rows(far, marked[(kinds & bit) > 0], height, width)
    return torch.from_numpy(squares).view(codes.shape).to(codes.device)


def _search_rows(places: np.ndarray, others: np.ndarray, height: int, width: int) -> np.ndarray:
    """The squared distances to the nearest of `others`, by ever wider bands of rows. Both hold rising flat indices."""
    row, column = np.divmod(places, width)
    top = row - row % height
    bounds = np.searchsorted(others, [top * width, (top + height) * width])
    never = height**2 + width**2
    best, others = np.where(bounds[0] < bounds[1], never, 0), np.concatenate([[-never], others, [2**62]])
    near = 0
    while near < height and len(left := np.flatnonzero(best > near**2)):
        far = min(max(2 * near, 8), near + max(_MOST_PAIRS // len(left), 1))
        steps = np.concatenate([np.arange(near, far), -np.arange(max(near, 1), far)])[:, None]
        # A row beyond the frame stands for the frame's last, from which it is farther.
        starts = np.clip(row[left] + steps, top[left], top[left] + height - 1) * width
        here = starts + column[left]
        after = np.searchsorted(others, here)
        before, after = others[after - 1], others[after]
        across = np.minimum(
            np.where(before >= starts, here - before, never), np.where(after < starts + width, after - here, never)
        )
        best[left] = np.minimum(best[left], (across * across + steps * steps).min(0))
        near = far
    return best


# As an operator it is one step of a trace, and the compiler takes care of the steps around it.
torch.library.define("stfmetrics::squared_distances", "(Tensor codes) -> Tensor")
torch.library.impl("stfmetrics::squared_distances", "CompositeExplicitAutograd", _squared_distances)
torch.library.register_fake("stfmetrics::squared_distances", lambda codes: torch.empty_like(codes, dtype=torch.int32))
