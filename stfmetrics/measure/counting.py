"""Histograms of cells, which compiled code counts four bins at a time."""

import torch
from torch import Tensor

from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import as_index, largest_divisor, stored

# An int32 holds four counts of a byte each, and a vector holds 16 such numbers. Each counts a run of cells.
_BYTES, _LANES, _LEAST_DEPTH, _MOST_DEPTH = 4, 16, 32, 127
_MOST_BINS = 256


def cells_by_bin(frames: Frames, choice: Tensor, bins: int) -> Tensor:
    """`Frames.binned` of ones, for a map of whole numbers that are held as floats."""
    whole_grid = frames._regions is None and not frames.per_cell and not frames._form.period
    cells = frames.height * frames.width
    is_large = cells >= _LEAST_DEPTH * _LANES
    if not (frames.plain and frames.weights is None and whole_grid and is_large and bins <= _MOST_BINS):
        return frames.binned(as_index(choice), bins)
    # Excluded cells, and those that fill the last run, are in bin -1.
    index = (choice if frames.scored is None else choice.where(frames.scored.chosen, -1)).int().flatten(1)
    depth = largest_divisor(cells // _LANES, _MOST_DEPTH)
    if cells % _LANES or depth < _LEAST_DEPTH:
        depth = _MOST_DEPTH
        index = torch.cat([index, torch.full_like(index[:, :1], -1).expand(-1, -cells % (depth * _LANES))], 1)
    # An ensemble's index is kept, or the members would be read a second time.
    index = (stored(index, cheap=True) if frames.member_count > 1 else index).unflatten(1, (-1, depth, _LANES))
    word, one = index >> 2, torch.ones_like(index) << ((index & 3) << 3)
    words = [one.where(word == number, 0).sum(2, dtype=torch.int32).flatten(1) for number in range(-(-bins // _BYTES))]
    counts = (words[number // _BYTES] >> 8 * (number % _BYTES) & 255 for number in range(bins))
    return torch.stack([values.sum(1, dtype=torch.int32) for values in counts], -1)[:, None].double()
