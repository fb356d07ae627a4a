"""Sliding windows as sums of shifted slices, which fuse when compiled and escape TF32 and autocast.

The slices are of flat frames, (N, H * W), where a step down is a shift by W. Each loop is then one long run of
whole vectors. The windows that wrap around a row's end are computed too, and `on_grid` drops them.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import indicator, stored
from stfmetrics.measure.statistic import Shape

# From this size on, two counts of a window no longer fit in one float32.
_LEAST_WIDE = 2**6


def extended(values: Tensor, axis: int, before: int, after: int, fill: Tensor | None = None) -> Tensor:
    """A map in memory, with margins along one axis: of zeros, or of an (N, 1, 1) `fill`."""
    if before or after:
        fill = values.new_zeros(()) if fill is None else fill
        sides = [fill.expand(*values.shape[:axis], size, *values.shape[axis + 1 :]) for size in (before, after)]
        # Compiled, `cat` writes each part straight into place, where `pad` tests every cell's position.
        values = torch.cat([sides[0], values, sides[1]], axis)
    return stored(values)


def on_grid(flat: Tensor, height: int, width: int, size: int) -> Tensor:
    """The newly made flat map of windows of this size, as (N, height, width)."""
    return flat.as_strided((len(flat), height, width), (flat.stride(0), width + size - 1, 1))


def _filtered(values: Tensor, weights: Sequence[float], step: int) -> Tensor:
    flat, middle = values.flatten(1), len(weights) // 2
    shifted = [flat.narrow(1, shift * step, flat.shape[1] - 2 * middle * step) for shift in range(len(weights))]
    result = shifted[middle] * weights[middle]
    for shift in range(middle):
        result.add_(shifted[shift] + shifted[-1 - shift], alpha=weights[shift])
    return result


def smoothed(values: Tensor, weights: Sequence[float], margin: int, fill: Tensor) -> Tensor:
    """Filter along both axes with symmetric weights that add up to 1. The result is flat.

    A `margin` of `fill` must be there already above and below the frames. It is added here to their sides.
    """
    count, _, width = values.shape
    down = _filtered(values, weights, width).view(count, -1, width)
    return _filtered(extended(down, 2, margin, margin, fill), weights, 1)


def side_neighbours(values: Tensor) -> Tensor:
    """The sum over each cell's four side neighbours inside the grid."""
    _, height, width = values.shape
    flat, column = extended(values, 1, 1, 1).flatten(1), torch.arange(width, dtype=values.dtype, device=values.device)
    above, left, right, below = (
        flat.narrow(1, start, height * width).view(values.shape) for start in (0, width - 1, width + 1, 2 * width)
    )
    return (above + below).addcmul_(left, column.sign()).addcmul_(right, (width - 1 - column).sign())


def _run_sums(runs: dict[int, Tensor], length: int, step: int) -> Tensor:
    """The sums of `length` neighbours, by doubling. `runs` holds those known so far, starting with length 1."""
    if length not in runs:
        half = length // 2
        halves, size = _run_sums(runs, half, step), runs[1].shape[1] - (length - 1) * step
        # Compiled, every second doubling goes to memory, and the others are folded into their readers.
        halves = stored(halves) if half.bit_length() % 2 else halves
        runs[length] = halves.narrow(1, 0, size) + halves.narrow(1, half * step, size)
        if length % 2:
            runs[length] += runs[1].narrow(1, (length - 1) * step, size)
    return runs[length]


def _box_sums(values: Tensor, sizes: Sequence[int], *, zeros: bool) -> Iterator[Tensor]:
    """For each size, the sums over square windows. They are exact for maps of small whole numbers.

    With `zeros` there is a window at each cell, which reaches `size // 2` cells before it into zeros beyond the grid.
    Without, only whole windows are kept.
    """
    height, width = values.shape[-2:]
    if zeros:
        # A window that reaches across the whole grid from every cell gains nothing by growing.
        sizes = [min(size, 2 * max(height, width)) for size in sizes]
    above, below = (max(sizes) // 2, (max(sizes) - 1) // 2) if zeros else (0, 0)
    columns = {1: extended(values, 1, above, below).flatten(1)}
    for size in sizes:
        before, after = (size // 2, (size - 1) // 2) if zeros else (0, 0)
        lost = size - 1 - before - after
        down = _run_sums(columns, size, width).view(len(values), -1, width).narrow(1, above - before, height - lost)
        # Larger windows reuse only the powers of two, so memory does not grow with the number of sizes.
        columns = {length: sums for length, sums in columns.items() if length.bit_count() == 1}
        if size > 1:
            across = _run_sums({1: extended(down, 2, before, after).flatten(1)}, size, 1)
            down = on_grid(across, height - lost, width - lost, size)
        yield down


def event_counts(
    forecast: Tensor, observed: Tensor, sizes: Sequence[int], *, zeros: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each size, f - o and f + o, where f and o count the events of two maps in each window."""
    # One map holds both counts, as the high and low halves of its digits.
    dtype, base = (forecast.dtype, 2**12) if max(sizes) < _LEAST_WIDE else (torch.float64, 2**26)
    counts = _box_sums(forecast.to(dtype).add(observed, alpha=base), sizes, zeros=zeros)
    return (_difference_and_sum(both, base) for both in counts)


def _difference_and_sum(both: Tensor, base: int) -> tuple[Tensor, Tensor]:
    high = (both * (1 / base)).floor_()
    return both.sub(high, alpha=base + 1), high.mul_(1 - base).add_(both)


def _map_size(shape: Shape, sizes: Sequence[int]) -> float:
    """The size of a map of `event_counts`, with its margin and its dtype, in frames."""
    largest = min(max(sizes), 2 * max(shape.height, shape.width))
    return (1 + largest / min(shape.height, shape.width)) * (1 if max(sizes) < _LEAST_WIDE else 2)


def window_maps(shape: Shape, sizes: Sequence[int]) -> int:
    """About how many frame-sized arrays `event_counts` holds at once."""
    return round((4 + 1.5 * max(sizes).bit_length()) * _map_size(shape, sizes))


def stored_window_maps(shape: Shape, sizes: Sequence[int]) -> int:
    """About how many it makes in all when compiled."""
    return round((1 + sum(size.bit_length() - 1 for size in sizes)) * _map_size(shape, sizes))


def whole_windows(frames: Frames, size: int) -> Tensor | None:
    """1 at each whole window that lies entirely on scored cells. None if all do."""
    return None if frames.scored is None else frames.of_mask(_whole_windows, size)


def _whole_windows(frames: Frames, size: int) -> Tensor:
    return indicator(torch.eq, next(_box_sums(frames.scored_map, [size], zeros=False)), size * size)


def require_window_fits(size: int, height: int, width: int, option: str) -> None:
    if size > min(height, width):
        raise ValueError(
            f"The frames are {height} x {width}, smaller than the {size} x {size} window. "
            f"Lower `{option}`, use `padding='zeros'`, or correct `layout=`."
        )
