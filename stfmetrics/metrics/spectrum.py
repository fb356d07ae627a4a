"""Radially averaged power spectra, which show how sharp a forecast is at each scale."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.formula import Axes
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.arrays import Constant
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums, ratio


@lru_cache(maxsize=8)
def _rings(height: int, width: int) -> tuple[Constant, Constant]:
    """The ring of each coefficient of a real FFT, and its weight in that ring's mean."""
    length = max(height, width)
    down = torch.fft.fftfreq(height, dtype=torch.float64, device="cpu")[:, None]
    across = torch.fft.rfftfreq(width, dtype=torch.float64, device="cpu")
    ring = (length * torch.hypot(down, across)).round().long().flatten()
    # Each coefficient stands also for its mirror image, except in the columns that are their own.
    copies = torch.where((across == 0) | (across == 0.5), 1.0, 2.0).double().expand(height, -1).flatten()
    return Constant(ring), Constant(copies / (torch.bincount(ring, copies)[ring] * height * width))


class RingPower(Statistic, name="ring_power"):
    """The mean power in each ring. There are as many as the grid is long, so that grids that differ never mix."""

    compilable = False
    needs_grid = True

    def measure(self, frames: Frames) -> Measured:
        cells = frames.count_of(frames.scored_map)
        return {
            "preds": self._spectrum(frames, frames.preds, cells),
            "target": self._spectrum(frames, frames.target, cells),
            "frames": cells.sign(),
        }

    def _spectrum(self, frames: Frames, values: Tensor, cells: Tensor) -> Tensor:
        mean = frames.count_of(values) / cells.clamp(min=1)
        # Float64, because a smooth field's power falls by more orders of magnitude than float32 holds.
        squares = torch.view_as_real(torch.fft.rfft2(frames.masked(values - mean[..., None]))).square()
        ring, weights = _rings(frames.height, frames.width)
        power = (squares[..., 0] + squares[..., 1]).flatten(1) * weights.on(frames.device, torch.float64)
        rings = power.new_zeros(frames.count, max(frames.height, frames.width))
        rings = rings.scatter_add(1, ring.on(frames.device, torch.int64).expand_as(power), power)
        return torch.cat([mean * mean * (frames.height * frames.width), rings[:, 1:]], 1)[:, None]

    def check(self, shape: Shape) -> None:
        if max(shape.height, shape.width) < 3:
            raise ValueError("A spectrum needs a grid at least 3 cells long. Check `layout=`.")


def _resolved(power: Tensor) -> Tensor:
    """The rings that lie whole below the highest frequency."""
    return power[..., : (power.shape[-1] + 1) // 2]


class _SpectrumMetric(BaseDailyMetric):
    refuses: ClassVar[Mapping[str, str]] = {
        "regions": "a spectrum belongs to the whole grid, so crop the fields instead",
        "weights": "a spectrum weighs every cell alike",
    }
    default_members = "each"

    def __init__(self, **options: Any) -> None:
        super().__init__(RingPower(), **options)


class PowerSpectrum(_SpectrumMetric):
    """Power spectrum: the mean of abs(FFT)^2 / (H W) in rings of equal wavelength, for p and for t. From 0 up.

    Its axes are `field` and `wavelength`, which starts at infinity. Rings are in physical frequency, so they
    stay round on a grid that is not square. Excluded cells take the mean of their frame.

    Args:
        pixel_size: The side of a cell, in the unit wanted for the wavelengths.

    Source: pysteps.
    """

    unit = "({data})^2"
    axes = {"field": ("preds", "target"), "wavelength": ()}

    def __init__(self, *, pixel_size: float = 1.0, **options: Any) -> None:
        self.pixel_size = check.number(pixel_size, "pixel_size", above=0)
        super().__init__(**options)

    def own_axes(self, sums: Sums) -> Axes:
        length, rings = sums.preds.shape[-1] * self.pixel_size, _resolved(sums.preds).shape[-1]
        return {**self.axes, "wavelength": (math.inf, *(length / ring for ring in range(1, rings)))}

    def score(self, sums: Sums) -> Tensor:
        return _resolved(torch.stack([sums.preds, sums.target], -2)) / sums.frames[..., None, None]


class LogSpectralDistance(_SpectrumMetric):
    """Log-spectral distance: the root mean square of 10 log10(Pp / Pt) over rings 1 and up. From 0 up; 0 is perfect.

    Pp and Pt are the averaged spectra of `PowerSpectrum`.
    """

    why_no_loss = None
    unit = "dB"
    perfect = 0.0
    higher_is_better = False

    def score(self, sums: Sums) -> Tensor:
        decibels = 10 * _resolved(ratio(sums.preds, sums.target))[..., 1:].log10()
        return decibels.square().mean(-1).sqrt()
