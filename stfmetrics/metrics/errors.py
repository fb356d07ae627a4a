"""Cell-by-cell errors and means."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.statistic import Measured, Statistic, Sums
from stfmetrics.metrics.scale import DataRangeMixin, Pixels, pixel_error


@shared
def _squared_error(frames: Frames, pixels: Pixels) -> Tensor:
    error = pixel_error(frames, pixels)
    return _scaled(frames.total(error * error), pixels.factor**2)


def _scaled(total: Tensor, factor: float) -> Tensor:
    return total if factor == 1 else total * factor


class Errors(Statistic, name="errors"):
    """The sums of the error, its size and its square."""

    pixels: Pixels = Pixels()

    @property
    def degrees(self) -> Mapping[str, int] | None:
        return {"signed": 1, "absolute": 1, "squared": 2} if self.pixels == Pixels() else None

    def measure(self, frames: Frames) -> Measured:
        error, factor = pixel_error(frames, self.pixels), self.pixels.factor
        return {
            "signed": _scaled(frames.total(error), factor),
            "absolute": _scaled(frames.total(error.abs()), factor),
            "squared": _squared_error(frames, self.pixels),
            "cells": frames.cells,
        }


class ScoredFrames(Statistic, name="scored_frames"):
    """How many frames have a scored cell."""

    def measure(self, frames: Frames) -> Measured:
        return {"cells": frames.cells}

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        return {"frames": sums.cells.sign()}


class ErrorMetric(DataRangeMixin):
    """The base of scores on `Errors`: `signed`, `absolute` and `squared` sums over `cells`.

    Args:
        reduction: "mean" over cells, or "frame_sum": the sum over each frame, then the mean over frames.
        rescale: Divide both fields by this range first, and check that the data fits it.
        clip: Then clip the forecast to [0, 1], or with "both" the truth too.
        as_bytes: Then turn both fields into bytes, as floor(255 x) in float32.
        scale: Last, multiply both fields by this, such as 255.
    """

    unit = "{data}"
    perfect = 0.0

    def __init__(
        self,
        *,
        reduction: str = "mean",
        rescale: float | None = None,
        clip: bool | str = False,
        as_bytes: bool = False,
        scale: float = 1.0,
        **options: Any,
    ) -> None:
        pixels = Pixels.parse(rescale, clip, as_bytes, scale)
        self.sums_frames = check.choice(reduction, "reduction", ["mean", "frame_sum"]) == "frame_sum"
        counts = [ScoredFrames()] if self.sums_frames else []
        super().__init__(Errors(pixels), *counts, expected_range=pixels.rescale, **options)
        self.why_no_loss = pixels.why_no_loss
        if pixels.rescale is not None or pixels.scale != 1:
            self.unit = ""

    def mean(self, total: Tensor, errors: Sums) -> Tensor:
        """Divide one of the sums as `reduction` says."""
        return total / (errors.of(ScoredFrames()).frames if self.sums_frames else errors.cells)


class MSE(ErrorMetric):
    """Mean squared error: the mean of (p - t)^2. From 0 up; 0 is perfect."""

    unit = "({data})^2"
    higher_is_better = False

    def score(self, errors: Sums) -> Tensor:
        return self.mean(errors.squared, errors)


class RMSE(ErrorMetric):
    """Root mean squared error: the root of the pooled mean of (p - t)^2. From 0 up; 0 is perfect.

    >>> import torch
    >>> RMSE(layout="BT")(torch.tensor([[3.0, 4.0]]), torch.zeros(1, 2))
    tensor([3., 4.], dtype=torch.float64)
    """

    higher_is_better = False

    def score(self, errors: Sums) -> Tensor:
        return self.mean(errors.squared, errors).sqrt()


class MAE(ErrorMetric):
    """Mean absolute error: the mean of abs(p - t). From 0 up; 0 is perfect."""

    higher_is_better = False

    def score(self, errors: Sums) -> Tensor:
        return self.mean(errors.absolute, errors)


class Bias(ErrorMetric):
    """Bias: the mean of p - t. Any real number; 0 is perfect."""

    def score(self, errors: Sums) -> Tensor:
        return self.mean(errors.signed, errors)


class Totals(Statistic, name="totals"):
    """The sums of the forecast and of the truth."""

    def measure(self, frames: Frames) -> Measured:
        return {
            "preds": frames.total(frames.preds),
            "target": frames.total(frames.target),
            "cells": frames.cells,
        }


class _MeanMetric(BaseDailyMetric):
    unit = "{data}"

    def __init__(self, **options: Any) -> None:
        super().__init__(Totals(), **options)


class MeanPrediction(_MeanMetric):
    """Mean forecast: the mean of p over scored cells. Any real number."""

    def score(self, totals: Sums) -> Tensor:
        return totals.preds / totals.cells


class MeanTarget(_MeanMetric):
    """Mean truth: the mean of t over scored cells. Any real number."""

    def score(self, totals: Sums) -> Tensor:
        return totals.target / totals.cells


class FrameDecibels(Statistic, name="frame_decibels"):
    """Each frame's MSE in decibels. Perfect frames are counted apart, so that the sum stays finite."""

    pixels: Pixels

    def measure(self, frames: Frames) -> Measured:
        return {"squared": _squared_error(frames, self.pixels), "cells": frames.cells}

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        scored, imperfect = sums.cells.sign(), sums.squared != 0
        decibels = (10 * torch.log10(sums.squared / sums.cells)).where(imperfect, 0)
        return {"decibels": decibels, "frames": scored, "perfect_frames": scored * ~imperfect}


class PSNR(DataRangeMixin):
    """Peak signal-to-noise ratio: the mean over frames of 10 log10(R^2 / MSE). Any real number; infinity is perfect.

    Args:
        data_range: R, the span of the values that are compared.
        rescale, clip, as_bytes: As for `MSE`. They apply before `data_range` does.
    """

    why_no_loss = "its perfect value is infinite. Train on `MSE`, which has the same optimum"
    unit = "dB"
    perfect = torch.inf
    higher_is_better = True

    def __init__(
        self,
        *,
        data_range: float | None = None,
        rescale: float | None = None,
        clip: bool | str = False,
        as_bytes: bool = False,
        **options: Any,
    ) -> None:
        self.data_range = check.number(data_range, "data_range", above=0)
        pixels = Pixels.parse(rescale, clip, as_bytes)
        super().__init__(FrameDecibels(pixels), expected_range=pixels.rescale or self.data_range, **options)

    def score(self, sums: Sums) -> Tensor:
        decibels = 20 * math.log10(self.data_range) - sums.decibels / sums.frames
        return decibels.masked_fill(sums.perfect_frames > 0, torch.inf)
