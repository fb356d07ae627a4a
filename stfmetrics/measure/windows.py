"""Sliding windows as sums of shifted slices, which fuse when compiled and escape TF32 and autocast.

Sums down the columns are of flat frames, where a step down is a shift by W. Each loop is then one long run of
whole vectors.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from stfmetrics.measure.frames import Frames
from stfmetrics.measure.gradients import linear
from stfmetrics.measure.maps import Selection, added, indicator, is_traced, stored
from stfmetrics.measure.statistic import Shape

# Beyond this size, two counts of a window no longer fit in one int32.
_MOST_NARROW = 181
# Up to this size, adding neighbours along a row beats a prefix sum.
_MOST_DIRECT = 7
_LEAST_REFUSED = 256
_SIDES = [(0, 1), (1, 0), (1, 2), (2, 1)]


def _padded(values: Tensor, before: int, after: int, more: int = 0, less: Tensor | None = None) -> Tensor:
    """A map with margins of zeros, `less` an (N, 1, 1) value.

    It has `more` columns on the left, and as many on the right as make rows of whole vectors.
    """
    left, right = more + before, after + -(more + before + values.shape[2] + after) % 16
    if not is_traced(values):
        values = torch.nn.functional.pad(values, (left, right, before, after))
        return values if less is None else values.sub_(less)
    # Compiled, `cat` writes each part straight into place, where `pad` would test every cell's column.
    values = torch.nn.functional.pad(values, (0, 0, before, after))
    zero = torch.zeros_like(values[..., :1])
    parts = zero.expand(-1, -1, left), values, zero.expand(-1, -1, right)
    return torch.cat([part if less is None else part - less for part in parts if part.shape[2]], 2)


def _filtered(values: Tensor, weights: Sequence[float], step: int) -> Tensor:
    """Filter along the last axis, on which neighbours are `step` apart."""
    function, margin = partial(_weighed_neighbours, weights=weights, step=step), (len(weights) - 1) * step
    return linear(function, lambda gradient: function(torch.nn.functional.pad(gradient, (margin, margin))), values)


def _weighed_neighbours(values: Tensor, weights: Sequence[float], step: int) -> Tensor:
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
        frames, margin, typical = self._frames, self._margin, stored(typical)
        # NaN spreads to just the windows that touch an excluded cell.
        scored = frames.scored if not margin and self._whole is None else None
        if scored is not None and values.requires_grad:
            # It would spread to the gradient too, so another map finds those windows.
            self.moments(values.detach(), typical)
            scored = None
        values = values if scored is None else scored.marked(values)
        values = stored(_padded(values, margin, margin, less=typical) if margin else values - typical, cheap=True)
        self._width, values = values.shape[2], values.flatten(1)[:, None]
        mean, values = self._smoothed(values), values * values
        square = self._smoothed(values)
        level = mean + typical
        if scored is not None:
            self._whole = frames.select(indicator(torch.eq, level, level))
        return level, square.addcmul_(mean, mean, value=-1)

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

    def _smoothed(self, flat: Tensor) -> Tensor:
        down = stored(_filtered(flat, self._weights, self._width))
        if self._frames.plain:
            down = down[:, 0].unflatten(1, (-1, self._width))[..., : self._frames.width + 2 * self._margin]
        # Eager code is quickest on one long row, where the windows that wrap around are dropped in the end.
        return _filtered(down, self._weights, 1)

    def _on_grid(self, values: Tensor) -> Tensor:
        columns = self._frames.width + 2 * self._margin - len(self._weights) + 1
        if self._frames.plain:
            return values
        wrapped = self._width - columns

        def adjoint(gradient: Tensor) -> Tensor:
            return torch.nn.functional.pad(gradient, (0, wrapped)).flatten(1)[:, None, : values.shape[2]]

        return linear(lambda flat: flat[:, 0].unfold(1, columns, self._width), adjoint, values)


def side_neighbours(values: Tensor) -> Tensor:
    """The sum over each cell's four side neighbours inside the grid."""
    (_, height, width), around = values.shape, stored(_padded(values, 1, 1), cheap=True)
    return added(around[:, row : row + height, column : column + width] for row, column in _SIDES)


def borders(first: Tensor, second: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """For two maps of 1 and 0, the ones that lie beside a zero of a `scored` cell."""
    # One map holds the counts of both, which are under 8.
    near = side_neighbours((scored - first).add_(scored - second, alpha=8))
    high = (near * 0.125).floor_()
    both = stored(near.sub(high, alpha=8).clamp_max_(first).add_(high.clamp_max(second), alpha=2))
    high = indicator(torch.ge, both, 2)
    return both.sub(high, alpha=2), high


def _run_sums(known: dict[int, Tensor], length: int, step: int, shares: bool = True) -> Tensor:
    """The sums of `length` neighbours, from the sums of 1, 4, 16 and so on, which `known` keeps for all lengths.

    Unless it `shares` those, it adds the neighbours one by one.
    """
    if length in known:
        return known[length]
    base = 1 if not shares else 4 ** (((length - 1).bit_length() - 1) // 2)
    size = known[1].shape[1] - (length - 1) * step
    runs = [(start, min(base, length - start)) for start in range(0, length, base)]
    sums = added(_run_sums(known, count, step).narrow(1, start * step, size) for start, count in runs)
    if shares and length == 4 * base:
        sums = known[length] = stored(sums)
    return sums


def _box_sums(values: Tensor, sizes: Sequence[int], padded: bool) -> Iterator[Tensor]:
    """For each size, the sums over square windows.

    With `padded` there is a window at each cell, which reaches `size // 2` cells before it into zeros beyond the grid.
    """
    height, width = values.shape[-2:]
    # A window that reaches across the whole grid from every cell gains nothing by growing.
    sizes = [min(size, 2 * max(height, width)) for size in sizes]
    before, after = (max(sizes) // 2, (max(sizes) - 1) // 2) if padded else (0, 0)
    by_prefix = max(sizes) > _MOST_DIRECT
    values = _padded(values, before, after, more=by_prefix)
    # A prefix sum along the rows comes first, so that all the windows share the sums down the columns too.
    values = values.cumsum(2, dtype=values.dtype) if by_prefix else stored(values, cheap=True)
    wide, known = values.shape[2], {1: values.flatten(1)}
    for size in sizes:
        start, lost = (before - size // 2, 0) if padded else (0, size - 1)
        down = _run_sums(known, size, wide, by_prefix)
        down = (down if by_prefix else stored(down)).unflatten(1, (-1, wide)).narrow(1, start, height - lost)
        if by_prefix:
            yield down.narrow(2, start + size, width - lost) - down.narrow(2, start, width - lost)
        else:
            yield added(down.narrow(2, start + shift, width - lost) for shift in range(size))


def window_counts(
    forecast: Tensor, observed: Tensor, sizes: Sequence[int], *, padded: bool, soft: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each size, how many of the ones of two maps lie in each window. `soft` maps have fractions too."""
    if soft:
        return zip(_box_sums(forecast, sizes, padded), _box_sums(observed, sizes, padded), strict=True)
    # One map holds both counts, as the high and low halves of its bits.
    whole, bits = (torch.int32, 16) if max(sizes) <= _MOST_NARROW else (torch.int64, 32)
    exact = forecast if bits == 16 else forecast.double()
    sums = _box_sums(exact.add(observed, alpha=2**bits).to(whole), sizes, padded)
    dtype = forecast.dtype
    return (((both & 2**bits - 1).to(dtype), (both >> bits).to(dtype)) for both in sums)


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
