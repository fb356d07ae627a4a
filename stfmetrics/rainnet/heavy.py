"""RainNet's scores of heavy rain: its area, where its centre lies, and how that centre moves."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.metrics.centroid import centre
from stfmetrics.rainnet.rain import RainMetric, RainStatistic

# A centre that moves less than this many cells in a step has moved only by rounding.
_STANDSTILL = 1e-4


@shared
def _heavy(frames: Frames, threshold: float) -> tuple[Tensor, Tensor]:
    return frames.events(threshold, inclusive=True)


@shared
def _heavy_cells(frames: Frames, threshold: float) -> list[Tensor]:
    return [frames.total(heavy) for heavy in _heavy(frames, threshold)]


def _largest_region(heavy: Tensor) -> Tensor:
    """The largest 8-connected region of each frame. Of equal ones, the first from the top."""
    from kornia.contrib import connected_components_union_find

    regions = []
    for frame in heavy:
        labels = connected_components_union_find(frame[None])
        sizes = torch.bincount(labels.flatten())
        sizes[:1] = 0
        regions.append(frame * (labels[0] == sizes.argmax()))
    return torch.stack(regions)


@shared
def _centre_moments(frames: Frames, threshold: float, largest: bool) -> Mapping[str, Tensor]:
    forecast, observed = (_largest_region(heavy) if largest else heavy for heavy in _heavy(frames, threshold))
    return {
        "forecast": frames.moments(forecast * frames.preds),
        "forecast_rain": frames.moments(frames.preds.relu()),
        "scored": frames.cell_moments,
        "observed": frames.moments(observed * frames.target),
        "observed_cells": _heavy_cells(frames, threshold)[1],
    }


class HeavyArea(RainStatistic, name="heavy_area"):
    threshold: float

    def measure(self, frames: Frames) -> Measured:
        forecast, observed = _heavy_cells(frames, self.threshold)
        gap = forecast - observed
        return {"squared": gap * gap, "absolute": gap.abs(), "observed": observed, "frames": frames.cells.sign()}


class CentreDistance(RainStatistic, name="centre_distance"):
    """The distance between the centres of heavy rain, in frames where some was observed."""

    threshold: float
    largest: bool
    needs_grid = True

    @property
    def compilable(self) -> bool:
        return not self.largest

    def measure(self, frames: Frames) -> Measured:
        return _centre_moments(frames, self.threshold, self.largest)

    def centres(self, sums: Sums) -> tuple[Tensor, Tensor]:
        """The forecast centre and the observed one, which is NaN with no heavy rain."""
        # The fallbacks keep a model from gaining by forecasting no heavy rain.
        return centre(sums.forecast, sums.forecast_rain, sums.scored), centre(sums.observed)

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        forecast, observed = self.centres(sums)
        counted = sums.observed[..., 0] > 0
        return {
            "distance": torch.hypot(*(forecast - observed).unbind(-1)).where(counted, 0),
            "radius": (sums.observed_cells / math.pi).sqrt() * counted,
            "count": counted.double(),
        }


class CentreMotion(CentreDistance, name="centre_motion"):
    """How the centres move from one lead to the next, where heavy rain was observed at both."""

    span = 2

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        forecast, observed = (position.diff(dim=1) for position in self.centres(sums))
        counted = observed[..., 0].isfinite()
        speed = observed.square().sum(-1)
        moves = speed > _STANDSTILL**2
        cross = forecast[..., 0] * observed[..., 1] - forecast[..., 1] * observed[..., 0]
        angle = torch.atan2(cross.abs(), (forecast * observed).sum(-1))
        return {
            "squared_error": (forecast - observed).square().sum(-1).where(counted, 0),
            "squared_speed": speed.where(counted, 0),
            "count": counted.double(),
            "angle": angle.where(forecast.square().sum(-1) > _STANDSTILL**2, math.pi / 2).where(moves, 0),
            "moves": moves.double(),
        }

    def check(self, shape: Shape) -> None:
        super().check(shape)
        if shape.leads < 2:
            raise ValueError(
                "A score of motion (HRTS, AMMD, PEM, PDEM) needs at least 2 leads, and the data has 1. "
                "Pass consecutive frames along T, or leave these scores out with `only=`."
            )


def _no_heavy_rain(threshold: float) -> str:
    return (
        f"The targets have no heavy rain (at least {threshold:.3g} mm/h), or none in consecutive frames, so the "
        "scores that need it are NaN, or count only false alarms. Check that the rates are in mm/h."
    )


class HRRE(RainMetric):
    """Heavy rain region error: the root mean square over frames of the error in heavy area. From 0 up; 0 is perfect.

    Args:
        reduction: "rms", or "mean" for the mean absolute error that WassDiff reports.

    Source: after Chen et al. 2020.
    """

    unit = "km2"

    def __init__(self, *, reduction: str = "rms", **options: Any) -> None:
        self.squares = check.choice(reduction, "reduction", ["rms", "mean"]) == "rms"
        super().__init__(**options)

    def statistics(self) -> list[Statistic]:
        return [HeavyArea(self.heavy_threshold)]

    def score(self, sums: Sums) -> Tensor:
        return self.pixel_size**2 * (
            (sums.squared / sums.frames).sqrt() if self.squares else sums.absolute / sums.frames
        )

    def amo(self, sums: Sums) -> Tensor:
        return self.pixel_size**2 * sums.observed / sums.frames

    def review(self, sums: Sums) -> Iterator[str]:
        if sums.frames.any() and not sums.observed.any():
            yield _no_heavy_rain(self.heavy_threshold)


class _CentreMetric(RainMetric):
    def review(self, sums: Sums) -> Iterator[str]:
        if not sums.count.any():
            yield _no_heavy_rain(self.heavy_threshold)


class CMD(_CentreMetric):
    """Cluster mean distance: the mean distance between the two centres of heavy rain. From 0 up; 0 is perfect.

    A centre is the rain-weighted mean position of the heavy cells. Frames with none observed are left out.
    A forecast with none takes the centre of all its rain, or else of the scored cells.

    Source: after Chen et al. 2020.
    """

    unit = "km"

    def statistics(self) -> list[Statistic]:
        return [CentreDistance(self.heavy_threshold, self.largest)]

    def score(self, sums: Sums) -> Tensor:
        return self.pixel_size * sums.distance / sums.count

    def amo(self, sums: Sums) -> Tensor:
        return self.pixel_size * sums.radius / sums.count


class _MotionMetric(_CentreMetric):
    skipped_labels = 1

    def statistics(self) -> list[Statistic]:
        return [CentreMotion(self.heavy_threshold, self.largest)]


class HRTS(_MotionMetric):
    """Heavy rain transition speed: the root mean square error of the centre's velocity. From 0 up; 0 is perfect.

    It has T - 1 steps, labelled by the lead that each ends on.

    Source: after Chen et al. 2020.
    """

    unit = "km/h"

    def score(self, sums: Sums) -> Tensor:
        return self.pixel_size / self.step_hours * (sums.squared_error / sums.count).sqrt()

    def amo(self, sums: Sums) -> Tensor:
        return self.pixel_size / self.step_hours * (sums.squared_speed / sums.count).sqrt().where(sums.moves > 0, 0)


class AMMD(_MotionMetric):
    """Average miss moving degree: the mean angle between the two centres' velocities. From 0 to pi; 0 is perfect.

    It has T - 1 steps, and counts those where the observed centre moves. A forecast that stands still scores pi / 2.

    Source: after Chen et al. 2020.
    """

    unit = "rad"

    def score(self, sums: Sums) -> Tensor:
        return sums.angle / sums.moves

    def amo(self, sums: Sums) -> Tensor:
        return torch.full_like(sums.angle, math.pi / 2)
