"""Sliding windows as sums of shifted slices, which fuse when compiled and escape TF32 and autocast.

Sums down the columns are of flat frames, where a step down is a shift by W. Each loop is then one long run of
whole vectors.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import Selection, added, indicator, stored
from stfmetrics.measure.statistic import Shape

# Beyond this size, two counts of a window no longer fit in one int32.
_MOST_NARROW = 181
# Up to this size, adding neighbours along a row beats a prefix sum.
_MOST_DIRECT = 7
_LEAST_REFUSED = 256


def _extended(values: Tensor, axis: int, before: int, after: int, fill: Tensor | None = None) -> Tensor:
    """A map in memory, with margins along one axis: of zeros, or of an (N, 1, 1) `fill`."""
    if before or after:
        fill = torch.zeros_like(values[:, :1, :1]) if fill is None else fill
        _, height, width = values.shape
        sides = [fill.expand((-1, size, width) if axis == 1 else (-1, height, size)) for size in (before, after)]
        # Compiled, `cat` writes each part straight into place, where `pad` tests every cell's position.
        values = torch.cat([sides[0], values, sides[1]], axis)
    return stored(values)


def _filtered(values: Tensor, weights: Sequence[float], step: int) -> Tensor:
    """Filter along the last axis, on which neighbours are `step` apart."""
    middle = len(weights) // 2
    shifted = [values.narrow(2, shift * step, values.shape[2] - 2 * middle * step) for shift in range(len(weights))]
    result = shifted[middle] * weights[middle]
    for shift in range(middle):
        result.add_(shifted[shift] + shifted[-1 - shift], alpha=weights[shift])
    return result


class Smoothing:
    """A square window with symmetric weights that add up to 1 along each axis.

    With `padded` there is one at each scored cell, and excluded cells and those beyond the grid are 0. Without,
    there are only those that lie wholly on scored cells.
    """

    def __init__(self, frames: Frames, weights: Sequence[float], padded: bool) -> None:
        self._frames, self._weights, self._margin = frames, weights, len(weights) // 2 if padded else 0
        self._whole: Selection | None = None

    def moments(self, values: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of a masked map in each window.

        They are taken about a `typical` (N, 1, 1) value, or float32 would lose the variance of data in kelvin.
        """
        frames, margin = self._frames, self._margin
        # NaN spreads to just the windows that touch an excluded cell.
        finds_gaps = not margin and frames.scored is not None and self._whole is None
        if finds_gaps and frames.scored is not None:
            values = frames.scored.marked(values)
        values = _extended(values - typical, 1, margin, margin, -typical).flatten(1)[:, None]
        mean, square = self._smoothed(values, -typical), self._smoothed(values * values, typical * typical)
        if finds_gaps:
            self._whole = frames.select(indicator(torch.eq, mean, mean))
        return mean + typical, square.addcmul_(mean, mean, value=-1)

    def total(self, values: Tensor | None) -> Tensor:
        """The sum over the windows of a map that was made from `moments`, or of ones."""
        frames, size = self._frames, len(self._weights)
        if self._margin:
            return frames.cells if values is None else frames.total(self._on_grid(values))
        if self._whole is not None:
            values = self._whole.ones if values is None else self._whole.only(values)
        if values is None:
            return frames.total_everywhere(frames.scored_map[:, size - 1 :, size - 1 :], size // 2)
        return frames.total_everywhere(self._on_grid(values), size // 2)

    def _smoothed(self, flat: Tensor, fill: Tensor) -> Tensor:
        width = self._frames.width
        down = _filtered(flat, self._weights, width)[:, 0].unflatten(1, (-1, width))
        down = _extended(down, 2, self._margin, self._margin, fill)
        # Eager code is quickest on one long row, where the windows that wrap around are dropped in the end.
        return _filtered(down if self._frames.plain else down.flatten(1)[:, None], self._weights, 1)

    def _on_grid(self, values: Tensor) -> Tensor:
        width = self._frames.width + 2 * self._margin
        return values if self._frames.plain else values[:, 0].unfold(1, width - len(self._weights) + 1, width)


def side_neighbours(values: Tensor) -> Tensor:
    """The sum over each cell's four side neighbours inside the grid."""
    _, height, width = values.shape
    flat, column = _extended(values, 1, 1, 1).flatten(1), torch.arange(width, dtype=values.dtype, device=values.device)
    above, left, right, below = (
        flat.narrow(1, start, height * width).unflatten(1, (height, width))
        for start in (0, width - 1, width + 1, 2 * width)
    )
    return (above + below).addcmul_(left, column.sign()).addcmul_(right, (width - 1 - column).sign())


def _run_sums(known: dict[int, Tensor], length: int, step: int) -> Tensor:
    """The sums of `length` neighbours, from the sums of 1, 4, 16 and so on, which `known` keeps for all lengths."""
    if length in known:
        return known[length]
    base, size = 4 ** (((length - 1).bit_length() - 1) // 2), known[1].shape[1] - (length - 1) * step
    runs = [(start, min(base, length - start)) for start in range(0, length, base)]
    sums = added(_run_sums(known, count, step).narrow(1, start * step, size) for start, count in runs)
    if length == 4 * base:
        sums = known[length] = stored(sums)
    return sums


def _box_sums(values: Tensor, sizes: Sequence[int], padded: bool) -> Iterator[Tensor]:
    """For each size, the sums of whole numbers over square windows.

    With `padded` there is a window at each cell, which reaches `size // 2` cells before it into zeros beyond the grid.
    """
    height, width = values.shape[-2:]
    # A window that reaches across the whole grid from every cell gains nothing by growing.
    sizes = [min(size, 2 * max(height, width)) for size in sizes]
    before, after = (max(sizes) // 2, (max(sizes) - 1) // 2) if padded else (0, 0)
    by_prefix = max(sizes) > _MOST_DIRECT
    # Rows of whole vectors.
    wide = -(-(before + by_prefix + width + after) // 16) * 16
    values = torch.nn.functional.pad(values, (before + by_prefix, wide - before - by_prefix - width, before, after))
    # A prefix sum along the rows comes first, so that all the windows share the sums down the columns too.
    known = {1: (values.cumsum(2, dtype=values.dtype) if by_prefix else stored(values)).flatten(1)}
    for size in sizes:
        start, lost = (before - size // 2, 0) if padded else (0, size - 1)
        down = _run_sums(known, size, wide).unflatten(1, (-1, wide)).narrow(1, start, height - lost)
        if by_prefix:
            yield down.narrow(2, start + size, width - lost) - down.narrow(2, start, width - lost)
        else:
            down = stored(down)
            yield added(down.narrow(2, start + shift, width - lost) for shift in range(size))


def window_counts(
    forecast: Tensor, observed: Tensor, sizes: Sequence[int], *, padded: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each size, how many of the ones of two maps lie in each window."""
    # One map holds both counts, as the high and low halves of its bits.
    whole, bits = (torch.int32, 16) if max(sizes) <= _MOST_NARROW else (torch.int64, 32)
    exact = forecast if bits == 16 else forecast.double()
    for both in _box_sums(exact.add(observed, alpha=2**bits).to(whole), sizes, padded):
        yield (both & 2**bits - 1).to(forecast.dtype), (both >> bits).to(forecast.dtype)


def window_total(frames: Frames, values: Tensor, size: int, padded: bool) -> Tensor:
    """The sum of a map of windows: over those centred on scored cells or, unless `padded`, wholly on them."""
    if padded:
        return frames.total(values)
    if frames.scored is not None:
        values = frames.of_masks(("whole windows", size), lambda: _whole_windows(frames, size)).only(values)
    return frames.total_everywhere(values, size // 2)


def _whole_windows(frames: Frames, size: int) -> Selection:
    counts = next(_box_sums(frames.scored_map.int(), [size], padded=False))
    return frames.select(stored(indicator(torch.eq, counts, size * size).to(frames.dtype)))


def require_window_fits(size: int, shape: Shape, option: str, padded: bool) -> None:
    grid = f"The frames are {shape.height} x {shape.width}"
    if not padded and size > min(shape.height, shape.width):
        raise ValueError(
            f"{grid}, smaller than the {size} x {size} window. "
            f"Lower `{option}`, use `padding='zeros'`, or correct `layout=`."
        )
    if size >= max(4 * shape.height, 4 * shape.width, _LEAST_REFUSED):
        raise ValueError(f"{grid}, far smaller than the {size} x {size} window. `{option}` counts cells: lower it.")
