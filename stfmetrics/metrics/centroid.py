"""Centres of mass."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Statistic, Sums

_LEAST_MASS = 1e-8


def centre(moments: Tensor, *fallbacks: Tensor) -> Tensor:
    """The (row, column) of the first of these `Frames.moments` that has mass. NaN if none has."""
    position = moments[..., 1:] / moments[..., :1]
    if not fallbacks:
        return position
    return position.where(moments[..., :1] > 0, centre(*fallbacks))


class CentroidDistance(Statistic, name="centroid_distance"):
    """The distance between the two centres of mass, for each frame whose target has mass."""

    needs_grid = True

    def measure(self, frames: Frames) -> Measured:
        return {
            "preds": frames.moments(frames.preds.relu()),
            "target": frames.moments(frames.target.relu()),
            "scored": frames.cell_moments,
        }

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        counted = sums.target[..., 0] > _LEAST_MASS
        offset = centre(sums.preds, sums.scored) - centre(sums.target)
        return {"distance": torch.hypot(*offset.unbind(-1)).where(counted, 0), "frames": counted.double()}


class CentroidError(BaseDailyMetric):
    """Centroid error: the mean distance between the centres of mass of p and t. From 0 up; 0 is perfect.

    Negative values count as 0, and channels are summed unless `per_channel`. Frames whose target has no mass
    are left out, and an empty forecast takes the centre of the scored cells.
    """

    unit = "pixels"
    perfect = 0.0
    higher_is_better = False

    def __init__(self, **options: Any) -> None:
        super().__init__(CentroidDistance(), **options)

    def score(self, sums: Sums) -> Tensor:
        return sums.distance / sums.frames
