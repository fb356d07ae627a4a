"""Sliding windows as sums of shifted slices, which fuse when compiled and escape TF32 and autocast."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from stfmetrics.core.frames import Frames, indicator, stored
from stfmetrics.core.statistic import Shape


def zero_padded(values: Tensor, before: int, after: int) -> Tensor:
    # Padding inside a compiled stencil is several times slower than padding into memory.
    return stored(torch.nn.functional.pad(values, (before, after, before, after))) if before or after else values


def smoothed(values: Tensor, weights: Sequence[float]) -> Tensor:
    """Filter along both grid axes with symmetric weights of odd length. Only whole windows are kept."""
    middle = len(weights) // 2
    for axis in (-2, -1):
        values = stored(values) if axis == -1 else values
        shifted = [values.narrow(axis, shift, values.shape[axis] - 2 * middle) for shift in range(len(weights))]
        values = shifted[middle] * weights[middle]
        for shift in range(middle):
            values.add_(shifted[shift] + shifted[-1 - shift], alpha=weights[shift])
    return values


def _run_sums(runs: dict[int, Tensor], length: int, axis: int) -> Tensor:
    """The sums of `length` neighbours, by doubling. `runs` holds those known so far, starting with length 1."""
    if length not in runs:
        half = length // 2
        halves, size = _run_sums(runs, half, axis), runs[1].shape[axis] - length + 1
        # Compiled, every second doubling goes to memory, and the others are folded into their readers.
        halves = stored(halves) if half.bit_length() % 2 else halves
        runs[length] = halves.narrow(axis, 0, size) + halves.narrow(axis, half, size)
        if length % 2:
            runs[length] += runs[1].narrow(axis, length - 1, size)
    return runs[length]


def box_sums(values: Tensor, sizes: Sequence[int], *, padded: bool) -> Iterator[Tensor]:
    """For each size, the sums over square windows. They are exact for maps of small whole numbers.

    With `padded` there is a window at each cell, which reaches `size // 2` cells before it into zeros beyond the grid.
    Without, only whole windows are kept.
    """
    height, width = values.shape[-2:]
    if padded:
        # A window that reaches across the whole grid from every cell gains nothing by growing.
        sizes = [min(size, 2 * max(height, width)) for size in sizes]
        values = zero_padded(values, max(sizes) // 2, (max(sizes) - 1) // 2)
    columns = {1: values}
    for size in sizes:
        strip = _run_sums(columns, size, -2)
        if padded:
            start = max(sizes) // 2 - size // 2
            strip = strip[..., start : start + height, start : start + width + size - 1]
        # Larger windows reuse only the powers of two, so memory does not grow with the number of sizes.
        columns = {length: sums for length, sums in columns.items() if length.bit_count() == 1}
        yield _run_sums({1: stored(strip)}, size, -1)


def window_maps(shape: Shape, sizes: Sequence[int]) -> int:
    """About how many frame-sized arrays the padded `box_sums` of two fields hold."""
    largest = min(max(sizes), 2 * max(shape.height, shape.width))
    growth = (1 + largest / shape.height) * (1 + largest / shape.width)
    return round(4 + 3 * largest.bit_length() * growth)


def whole_windows(frames: Frames, size: int) -> Tensor | None:
    """1 at each whole window that lies entirely on scored cells. None if all do."""
    if frames.scored is None:
        return None
    return indicator(torch.eq, next(box_sums(frames.scored, [size], padded=False)), size * size)


def require_window_fits(size: int, height: int, width: int, option: str) -> None:
    if size > min(height, width):
        raise ValueError(
            f"The frames are {height} x {width}, smaller than the {size} x {size} window. "
            f"Lower `{option}`, use `padding='zeros'`, or correct `layout=`."
        )
