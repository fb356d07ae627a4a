"""Structural similarity."""

import math
from functools import cached_property
from typing import Any

from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import grid_sum
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.measure.windows import extended, on_grid, require_window_fits, smoothed, whole_windows
from stfmetrics.metrics.scale import DataRangeMixin, Pixels, pixel_fields


def _count_or_one(frames: Frames) -> Tensor:
    return grid_sum(frames.scored_map).clamp(min=1)


def _positions(frames: Frames, size: int) -> Tensor:
    whole = whole_windows(frames, size)
    return frames.total_of_windows(frames.scored_map[:, size - 1 :, size - 1 :] if whole is None else whole, size // 2)


class Similarity(Statistic, name="similarity"):
    """The sum of the SSIM map, and the weight of its positions."""

    size: int
    sigma: float | None  # None for a box
    mean_constant: float
    variance_constant: float
    padded: bool
    pixels: Pixels

    @cached_property
    def window(self) -> list[float]:
        offsets = range(-(self.size // 2), self.size // 2 + 1)
        heights = [1.0 if self.sigma is None else math.exp(-0.5 * (offset / self.sigma) ** 2) for offset in offsets]
        # Weights that add up to exactly 1 in float32 leave no false variance in a flat field.
        weights = [round(height / sum(heights) * 2**24) / 2**24 for height in heights]
        weights[self.size // 2] += 1 - sum(weights)
        return weights

    def measure(self, frames: Frames) -> Measured:
        lost = 0 if self.padded else self.size - 1
        quarter = on_grid(self._quarter_of_ssim(frames), frames.height - lost, frames.width - lost, self.size)
        if self.padded:
            return {"similarity": 4 * frames.total(quarter), "positions": frames.cells}
        whole = whole_windows(frames, self.size)
        return {
            "similarity": 4 * frames.total_of_windows(quarter if whole is None else quarter * whole, self.size // 2),
            "positions": frames.of_mask(_positions, self.size),
        }

    def _quarter_of_ssim(self, frames: Frames) -> Tensor:
        preds, target = frames.shared(pixel_fields, self.pixels)
        # With s = p + t and d = p - t, four filtered maps give what the usual five do, and equal fields give exactly 1.
        mean_s, variance_s = self._local_moments(frames, preds + target)
        mean_d, variance_d = self._local_moments(frames, preds - target)
        # In these terms each of SSIM's two factors is 1 - 2 d / (s + d + 2 c).
        square_d = mean_d.mul_(mean_d)
        brightness = square_d.div_(square_d.addcmul(mean_s, mean_s).add_(2 * self.mean_constant))
        structure = variance_d.div_(variance_s.add_(variance_d).add_(2 * self.variance_constant))
        return brightness.sub_(0.5).mul_(structure.sub_(0.5))

    def _local_moments(self, frames: Frames, values: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance in each window, as flat maps."""
        # About the frame's mean, or float32 would lose the variance of data in kelvin.
        offset = (grid_sum(values) / frames.of_mask(_count_or_one)).to(values.dtype)
        margin, zero = self.size // 2 if self.padded else 0, -offset[..., None]
        values = extended(values + zero, 1, margin, margin, zero)
        mean = smoothed(values, self.window, margin, zero)
        variance = smoothed(values * values, self.window, margin, zero * zero).addcmul_(mean, mean, value=-1)
        return mean.add_(offset), variance

    def check(self, shape: Shape) -> None:
        if not self.padded:
            require_window_fits(self.size, shape.height, shape.width, "window_size")

    def passes(self, shape: Shape) -> int:
        return 30 + 10 * self.size

    def maps(self, shape: Shape) -> int:
        return 10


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
        clip: bool = False,
        as_bytes: bool = False,
        **options: Any,
    ) -> None:
        data_range = check.number(data_range, "data_range", above=0)
        pixels = Pixels.parse(rescale, clip, as_bytes)
        size = check.odd(window_size, "window_size", least=3)
        gaussian = check.choice(window, "window", ["gaussian", "uniform"]) == "gaussian"
        # Scaling the constants the other way is the same as scaling the fields or the variances.
        span = data_range / pixels.factor
        correction = size**2 / (size**2 - 1) if check.flag(sample_covariance, "sample_covariance") else 1
        similarity = Similarity(
            size=size,
            sigma=check.number(sigma, "sigma", above=0) if gaussian else None,
            mean_constant=(check.number(k1, "k1", above=0) * span) ** 2,
            variance_constant=(check.number(k2, "k2", above=0) * span) ** 2 / correction,
            padded=check.choice(padding, "padding", ["valid", "zeros"]) == "zeros",
            pixels=pixels,
        )
        super().__init__(similarity, expected_range=pixels.rescale or data_range, **options)

    def score(self, sums: Sums) -> Tensor:
        return sums.similarity / sums.positions
