"""Any outside score of whole frames, by lead."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.arrays import as_tensor, send
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Statistic, Sums
from stfmetrics.metrics.network import Network
from stfmetrics.metrics.scale import DataRangeMixin

FrameFunction = Callable[[Tensor, Tensor], Any]


class FrameValues(Statistic, name="frame_values"):
    """A function's value for each frame that is observed, and which of those have gaps."""

    function: FrameFunction
    fill: float | None = None
    needs_grid = True
    reads_channels = True

    def measure(self, frames: Frames) -> Measured:
        values = as_tensor(self.function(*(self._images(frames, x) for x in (frames.preds, frames.target))), "function")
        observed = (frames.cells + frames.count_of(frames.broken)).view(-1, frames.channels).sum(1)
        if values.shape != observed.shape:
            raise ValueError(
                f"For N frames the function must return shape (N,), one score for each. For {len(observed)} it "
                f"returned {tuple(values.shape)}. Reduce over the other axes, as in `.mean((1, 2, 3))`, and do not "
                "`squeeze()`."
            )
        counted = observed > 0
        sums = {
            "value": send(values, frames.device, torch.float64).where(counted, 0),
            "frames": counted,
            "with_gaps": counted & (observed < frames.channels * frames.height * frames.width),
        }
        # Each of a frame's channels has a share in it.
        shares = {name: (terms.double() / frames.channels)[:, None] for name, terms in sums.items()}
        return {name: terms.expand(-1, frames.channels).reshape(-1, 1) for name, terms in shares.items()}

    def _images(self, frames: Frames, values: Tensor) -> Tensor:
        """A copy, which the function may write to."""
        values = values + self.fill * (1 - frames.scored_map) if self.fill else values
        dtype = torch.float64 if frames.given_dtype == torch.float64 else torch.float32
        return values.to(dtype, copy=True).unflatten(0, (-1, frames.channels))


class FrameScore(DataRangeMixin):
    """Any score of frames: the mean over frames of function(p, t). As for the function.

    Args:
        function: It maps (N, C, H, W) forecasts and truths to (N,) scores, for any N, and gets no gradient. They are
            float32 unless given as float64, and C is 1 with `per_channel`. A module is copied, and the copy runs in
            eval mode and float32 on the inputs' device.
        fill: What both fields hold where the target is NaN. By default such a gap makes its lead NaN, since the
            function cannot leave a cell out. A frame that is wholly NaN is left out either way.
        higher_is_better, perfect, unit: What results, tables and plots say of the score.
    """

    why_no_loss = "it runs its function with no gradient. Call that function or network yourself"
    refuses = dict.fromkeys(["land_mask", "mask", "weights", "regions"], "its function sees whole frames")

    def __init__(
        self,
        function: FrameFunction,
        *,
        fill: float | None = None,
        higher_is_better: bool | None = None,
        perfect: float | None = None,
        unit: str = "",
        **options: Any,
    ) -> None:
        if not callable(function):
            raise ValueError(f"`function` must map (preds, target) to a score for each frame, and is {function!r}.")
        self.fill = None if fill is None else check.number(fill, "fill")
        super().__init__(self.statistic_for(function), **options)
        self.unit = str(unit)
        self.perfect = perfect if perfect is None or perfect == math.inf else check.number(perfect, "perfect")
        # torchmetrics takes it for a constant of the class.
        direction = None if higher_is_better is None else check.flag(higher_is_better, "higher_is_better")
        vars(self)["higher_is_better"] = direction

    def statistic_for(self, function: Any) -> FrameValues:
        return FrameValues(Network(function) if isinstance(function, torch.nn.Module) else function, self.fill)

    def score(self, sums: Sums) -> Tensor:
        mean = sums.value / sums.frames
        return mean.masked_fill(sums.with_gaps > 0, math.nan) if self.fill is None else mean

    def review(self, sums: Sums) -> Iterator[str]:
        yield from super().review(sums)
        if self.fill is None and sums.with_gaps.any():
            yield (
                f"{type(self).__name__} cannot leave cells out, and some targets had NaN, so the scores of their "
                "leads are NaN. Pass `fill=0`, or another value, to put it in both fields there."
            )
