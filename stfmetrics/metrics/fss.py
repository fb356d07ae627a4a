"""The fractions skill score."""

from typing import Any

from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.events import Event, EventStatistic
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Shape, Sums, stacked
from stfmetrics.measure.windows import require_window_fits, window_counts, window_total
from stfmetrics.metrics.event_options import parse_events

_SUMS = ("difference", "sum")


class Fractions(EventStatistic, name="fractions"):
    """For each threshold and window, the sums of (f - o)^2 and of (f + o)^2, for event counts f and o in the window."""

    windows: tuple[int, ...]
    padded: bool
    needs_grid = True
    by_cell = True

    def measure(self, frames: Frames) -> Measured:
        by_threshold = [self._by_window(frames.where_known(event.threshold), event).values() for event in self.events]
        return {name: sums.mT for name, sums in stacked(_SUMS, by_threshold).items()}

    def _by_window(self, frames: Frames, event: Event) -> dict[str, Tensor]:
        counts = window_counts(
            *frames.events(event), self.windows, padded=self.padded, soft=frames.softness is not None
        )
        rows = [
            [window_total(frames, x * x, size, self.padded) for x in (f - o, f + o)]
            for size, (f, o) in zip(self.windows, counts, strict=True)
        ]
        return stacked(_SUMS, rows)

    def check(self, shape: Shape) -> None:
        require_window_fits(max(self.windows), shape, "windows", self.padded)


class FSS(BaseDailyMetric):
    """Fractions skill score: 1 - sum (Fp - Ft)^2 / (sum Fp^2 + sum Ft^2), pooled. From 0 to 1; 1 is perfect.

    F is the share of events in the window around a cell. It is NaN with no event.

    Args:
        thresholds: An event is a value above the threshold. A list adds an axis. It takes maps as `CSI` does.
        windows: The window's size in cells. A list adds an axis.
        inclusive: A value at the threshold is an event too, as in pysteps' FSS.
        below: An event is a value under the threshold.
        padding: "zeros", as in pysteps, has a window at each scored cell, with no events on excluded cells or
            beyond the grid. "valid", as in scores, keeps the windows that lie wholly on scored cells.

    Source: Roberts and Lean 2008.
    """

    perfect = 1.0
    higher_is_better = True
    why_no_loss, loss_needs_softness = None, True

    def __init__(
        self,
        *,
        thresholds: Any = None,
        windows: Any = None,
        inclusive: bool = False,
        below: bool = False,
        padding: str = "zeros",
        **options: Any,
    ) -> None:
        events, level_labels = parse_events(thresholds, inclusive, below)
        sizes, size_labels = check.one_or_many(windows, "windows", check.count)
        padded = check.choice(padding, "padding", ["zeros", "valid"]) == "zeros"
        super().__init__(Fractions(**events, windows=sizes, padded=padded), **options)
        self.axes = {"threshold": level_labels, "window": size_labels}

    def score(self, sums: Sums) -> Tensor:
        # (f + o)^2 + (f - o)^2 is twice f^2 + o^2.
        return (sums.sum - sums.difference) / (sums.sum + sums.difference)
