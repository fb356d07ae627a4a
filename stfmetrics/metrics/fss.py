"""The fractions skill score."""

from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.measure.windows import event_counts, require_window_fits, stored_window_maps, whole_windows, window_maps


def _zero_after(squares: list[list[Tensor]]) -> Tensor:
    """A zero that compiled code must wait for, so that it frees one threshold's maps before it makes the next's."""
    # `cumsum` is not fused on a CPU, and maps are freed only between fused parts.
    running = torch.cat([total for pair in squares for total in pair], 1).cumsum(1)
    return running[:, -1:, None].clamp(max=0)


class Fractions(Statistic, name="fractions"):
    """For each threshold and window, the sums of (f - o)^2 and of (f + o)^2, for event counts f and o in the window."""

    thresholds: tuple[float, ...]
    windows: tuple[int, ...]
    inclusive: bool
    padded: bool

    def measure(self, frames: Frames) -> Measured:
        squares: list[list[Tensor]] = []
        for threshold in self.thresholds:
            forecast, observed = frames.events(threshold, self.inclusive)
            if frames.fused and squares:
                forecast = forecast + _zero_after(squares[-len(self.windows) :]).to(forecast.dtype)
            windows = event_counts(forecast, observed, self.windows, zeros=self.padded)
            del forecast, observed
            for size, pair in zip(self.windows, windows, strict=True):
                squares.append([self._total_square(frames, counts, size) for counts in pair])
        shape = (len(self.thresholds), len(self.windows))
        difference, total = (torch.stack(column, -1).unflatten(-1, shape) for column in zip(*squares, strict=True))
        return {"difference": difference, "sum": total}

    def _total_square(self, frames: Frames, counts: Tensor, size: int) -> Tensor:
        if self.padded:
            return frames.total(counts.mul_(counts))
        whole = whole_windows(frames, size)
        return frames.total_of_windows(counts.mul_(counts if whole is None else counts * whole), size // 2)

    def check(self, shape: Shape) -> None:
        if not self.padded:
            require_window_fits(max(self.windows), shape.height, shape.width, "windows")

    def passes(self, shape: Shape) -> int:
        return len(self.thresholds) * (8 + sum(8 + 2 * size.bit_length() for size in self.windows))

    def maps(self, shape: Shape) -> int:
        return window_maps(shape, self.windows) + (0 if self.padded else len(self.windows))

    def compiled_maps(self, shape: Shape) -> int:
        # The maps with margins are all made at the start.
        return stored_window_maps(shape, self.windows) + (len(self.thresholds) - 1) * (1 + len(self.windows))

    def width(self, shape: Shape) -> int:
        return 2 * len(self.thresholds) * len(self.windows)


class FSS(BaseDailyMetric):
    """Fractions skill score: 1 - sum (Fp - Ft)^2 / (sum Fp^2 + sum Ft^2), pooled. From 0 to 1; 1 is perfect.

    F is the share of events in the window around a cell. It is NaN with no event.

    Args:
        thresholds: An event is a value above the threshold. A list adds an axis.
        windows: The window's size in cells. A list adds an axis.
        inclusive: A value at the threshold is an event too, as in pysteps' FSS.
        padding: "zeros", as in pysteps, has a window at each scored cell, with no events on excluded cells or
            beyond the grid. "valid", as in scores, keeps the windows that lie wholly on scored cells.

    Source: Roberts and Lean 2008.
    """

    perfect = 1.0
    higher_is_better = True

    def __init__(
        self,
        *,
        thresholds: Any = None,
        windows: Any = None,
        inclusive: bool = False,
        padding: str = "zeros",
        **options: Any,
    ) -> None:
        levels, level_labels = check.one_or_many(thresholds, "thresholds")
        sizes, size_labels = check.one_or_many(windows, "windows", check.count)
        padded = check.choice(padding, "padding", ["zeros", "valid"]) == "zeros"
        super().__init__(Fractions(levels, sizes, check.flag(inclusive, "inclusive"), padded), **options)
        self.axes = {"threshold": level_labels, "window": size_labels}

    def score(self, sums: Sums) -> Tensor:
        # (f + o)^2 + (f - o)^2 is twice f^2 + o^2.
        return (sums.sum - sums.difference) / (sums.sum + sums.difference)
