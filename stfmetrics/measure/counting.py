"""Histograms of cells, which compiled code counts four bins at a time."""

import torch
from torch import Tensor

from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import as_index, stored

# An int32 holds four counts of a byte each, which 64 cells cannot overflow. A vector holds 16 such numbers.
_BYTES, _DEPTH, _LANES = 4, 64, 16
_MOST_BINS = 256


def cells_by_bin(frames: Frames, choice: Tensor, bins: int) -> Tensor:
    """`Frames.binned` of ones, for a map of whole numbers that are held as floats."""
    whole_grid = frames._regions is None and not frames.per_cell and not frames._form.period
    is_large = frames.height * frames.width >= _DEPTH * _LANES
    if not (frames.plain and frames.weights is None and whole_grid and is_large and bins <= _MOST_BINS):
        return frames.binned(as_index(choice), bins)
    # Excluded cells, and those that fill the last run, are in bin -1.
    index = (frames.masked(choice + 1) - 1).int().flatten(1)
    if missing := -index.shape[1] % (_DEPTH * _LANES):
        index = torch.cat([index, torch.full_like(index[:, :missing], -1)], 1)
    index = stored(index, cheap=True).unflatten(1, (-1, _DEPTH, _LANES))
    word, one = index >> 2, torch.ones_like(index) << ((index & 3) << 3)
    words = [one.where(word == number, 0).sum(2, dtype=torch.int32).flatten(1) for number in range(-(-bins // _BYTES))]
    counts = (words[number // _BYTES] >> 8 * (number % _BYTES) & 255 for number in range(bins))
    return torch.stack([values.sum(1, dtype=torch.int32) for values in counts], -1)[:, None].double()
