"""Structural similarity."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.measure.windows import Smoothing, require_window_fits
from stfmetrics.metrics.scale import DataRangeMixin, Pixels, extremes, pixel_fields, to_pixels


class Similarity(Statistic, name="similarity"):
    """The sum of the SSIM map, and the weight of its positions."""

    size: int
    sigma: float | None  # None for a box
    mean_constant: float
    variance_constant: float
    padded: bool
    pixels: Pixels
    needs_grid = True
    by_cell = True

    @classmethod
    def of(cls, span: float, window_size: Any, sigma: float | None, k1: Any, k2: Any) -> Self:
        """The textbook form for data of this span, from a score's options."""
        size = check.odd(window_size, "window_size", least=3)
        constants = [(check.number(k, name, above=0) * span) ** 2 for name, k in (("k1", k1), ("k2", k2))]
        return cls(size, sigma, constants[0], constants[1], padded=False, pixels=Pixels())

    @cached_property
    def window(self) -> list[float]:
        offsets = range(-(self.size // 2), self.size // 2 + 1)
        heights = [1.0 if self.sigma is None else math.exp(-0.5 * (offset / self.sigma) ** 2) for offset in offsets]
        # Weights that add up to exactly 1 in float32 leave no false variance in a flat field.
        weights = [round(height / sum(heights) * 2**24) / 2**24 for height in heights]
        weights[self.size // 2] += 1 - sum(weights)
        return weights

    def measure(self, frames: Frames) -> Measured:
        window = Smoothing(frames, self.window, self.padded)
        quarter = torch.mul(*self.half_factors(window, *pixel_fields(frames, self.pixels), self.typical(frames)))
        return {"similarity": 4 * window.total(quarter), "positions": window.total(None)}

    def half_factors(
        self, window: Smoothing, preds: Tensor, target: Tensor, typical: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Half of each of SSIM's factors in each window: that of the means, and that of the variances."""
        p, t = typical
        # With s = p + t and d = p - t, four filtered maps give what the usual five do, and equal fields give exactly 1.
        mean_s, variance_s = window.moments(preds + target, p + t)
        mean_d, variance_d = window.moments(preds - target, p - t)
        # In these terms each of SSIM's two factors is 1 - 2 d / (s + d + 2 c).
        square_d = mean_d * mean_d
        brightness = 0.5 - square_d / (square_d.addcmul(mean_s, mean_s) + 2 * self.mean_constant)
        structure = 0.5 - variance_d / (variance_s + variance_d + 2 * self.variance_constant)
        return brightness, structure

    def typical(self, frames: Frames) -> tuple[Tensor, Tensor]:
        return self._middle(frames, "preds"), self._middle(frames, "target")

    def _middle(self, frames: Frames, field: str) -> Tensor:
        """The middle of each frame's values, of which a wild one far from 0 takes no part."""
        high, minus_low = (peak.values for peak in extremes(frames, field))
        high, low = (to_pixels(x, field, self.pixels) for x in (high, -minus_low))
        nearest, reach = high.clamp(max=0) + low.clamp(min=0), 100 * math.sqrt(self.mean_constant)
        middle = (high.minimum(nearest + reach) + low.maximum(nearest - reach)) / 2
        return middle.where(high >= low, 0)[:, None, None]

    def check(self, shape: Shape) -> None:
        require_window_fits(self.size, shape, "window_size", self.padded)


class SSIM(DataRangeMixin):
    """Structural similarity: the mean of (2 mp mt + c1)(2 c + c2) / ((mp^2 + mt^2 + c1)(vp + vt + c2)).
    From -1 to 1; 1 is perfect.

    m, v and c are the means, variances and covariance in a sliding window, c1 = (k1 R)^2 and c2 = (k2 R)^2.
    The defaults match scikit-image's Gaussian form.

    Args:
        data_range: R, the span of the values that are compared.
        window: "gaussian", or "uniform" for a box.
        window_size: An odd number of cells.
        sigma: The Gaussian's standard deviation, in cells.
        padding: "valid" keeps the windows that lie wholly on scored cells. "zeros" has a window at each
            scored cell, and counts excluded cells and those beyond the grid as 0.
        sample_covariance: Multiply v and c by n / (n - 1), for n cells in the window.
        rescale, clip, as_bytes: As for `MSE`. They apply before `data_range` does.

    Source: scikit-image.
    """

    perfect = 1.0
    higher_is_better = True

    def __init__(
        self,
        *,
        data_range: float | None = None,
        window: str = "gaussian",
        window_size: int = 11,
        sigma: float = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        padding: str = "valid",
        sample_covariance: bool = False,
        rescale: float | None = None,
        clip: bool | str = False,
        as_bytes: bool = False,
        **options: Any,
    ) -> None:
        data_range = check.number(data_range, "data_range", above=0)
        pixels = Pixels.parse(rescale, clip, as_bytes)
        gaussian = check.choice(window, "window", ["gaussian", "uniform"]) == "gaussian"
        deviation = check.number(sigma, "sigma", above=0) if gaussian else None
        # Scaling the constants the other way is the same as scaling the fields or the variances.
        textbook = Similarity.of(data_range / pixels.factor, window_size, deviation, k1, k2)
        cells = textbook.size**2
        correction = cells / (cells - 1) if check.flag(sample_covariance, "sample_covariance") else 1
        similarity = replace(
            textbook,
            variance_constant=textbook.variance_constant / correction,
            padded=check.choice(padding, "padding", ["valid", "zeros"]) == "zeros",
            pixels=pixels,
        )
        super().__init__(similarity, expected_range=pixels.rescale or data_range, **options)
        self.why_no_loss = pixels.why_no_loss

    def score(self, sums: Sums) -> Tensor:
        return sums.similarity / sums.positions
