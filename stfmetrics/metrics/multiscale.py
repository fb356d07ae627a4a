"""Structural similarity over several scales."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import added
from stfmetrics.measure.pyramid import halved
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.measure.windows import Smoothing
from stfmetrics.metrics.scale import DataRangeMixin
from stfmetrics.metrics.ssim import Similarity


class ScaleSimilarity(Statistic, name="scale_similarity"):
    """Each frame's product over the scales, and whether it has a window at all of them."""

    similarity: Similarity
    exponents: tuple[float, ...]
    needs_grid = True

    def measure(self, frames: Frames) -> Measured:
        totals, positions = (torch.stack(column) for column in zip(*self._by_scale(frames), strict=True))
        # A negative mean counts as 0, where its power has no finite gradient.
        is_zero = totals.amin(0) <= 0
        means = totals.masked_fill(is_zero, 1) / positions.masked_fill(is_zero, 1)
        power = added(exponent * mean.log() for exponent, mean in zip(self.exponents, means, strict=True))
        counted = positions.amin(0).sign()
        return {
            "similarity": power.exp().masked_fill(is_zero, 0),
            "frames": counted,
            "left_out": frames.cells.sign() - counted,
        }

    def _by_scale(self, frames: Frames) -> Iterator[tuple[Tensor, Tensor]]:
        typical = self.similarity.typical(frames)
        for remaining in reversed(range(len(self.exponents))):
            window = Smoothing(frames, self.similarity.window, padded=False)
            brightness, structure = self.similarity.half_factors(window, frames.preds, frames.target, typical)
            yield 2 * window.total(structure if remaining else 2 * brightness * structure), window.total(None)
            frames = halved(frames) if remaining else frames

    def check(self, shape: Shape) -> None:
        scales, size = len(self.exponents), self.similarity.size
        if min(shape.height, shape.width) <= (least := (size - 1) * 2 ** (scales - 1)):
            raise ValueError(
                f"The frames are {shape.height} x {shape.width}, too small for {scales} scales of a {size} x {size} "
                f"window: the shorter side must exceed {least}. Use `SSIM`, or pass fewer `exponents` or a smaller "
                "`window_size`."
            )


class MultiScaleSSIM(DataRangeMixin):
    """Multi-scale SSIM: the mean over frames and channels of the product of m_s^(e_s) over five scales s.
    From 0 to 1; 1 is perfect.

    Each scale is the 2 x 2 mean of the last. m_s is the mean of SSIM's second factor, and at the last scale of
    SSIM itself. A negative one counts as 0. The shorter side must exceed 160.

    Args:
        data_range: R, the span of the values that are compared.
        exponents: e_s, from the finest scale on. Their count sets the number of scales.
        window_size, sigma, k1, k2: As for `SSIM`.

    Source: pytorch-msssim.
    """

    why_no_loss = None
    perfect = 1.0
    higher_is_better = True
    refuses = {"regions": "its coarsest windows reach across most of the grid"}

    def __init__(
        self,
        *,
        data_range: float | None = None,
        exponents: Sequence[float] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
        window_size: int = 11,
        sigma: float = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        **options: Any,
    ) -> None:
        span, powers = check.number(data_range, "data_range", above=0), check.plain(exponents)
        if not isinstance(powers, list) or not powers:
            raise ValueError(f"`exponents` must be a list with a number for each scale, not {exponents!r}.")
        similarity = Similarity.of(span, window_size, check.number(sigma, "sigma", above=0), k1, k2)
        statistic = ScaleSimilarity(similarity, tuple(check.number(power, "exponents", above=0) for power in powers))
        super().__init__(statistic, expected_range=span, **options)

    def score(self, sums: Sums) -> Tensor:
        return sums.similarity / sums.frames

    def review(self, sums: Sums) -> Iterator[str]:
        yield from super().review(sums)
        if sums.left_out.any():
            yield (
                "MultiScaleSSIM left out some frames, since at one of its scales every window touched a masked or "
                "missing area. Pass fewer `exponents` or a smaller `window_size`."
            )
