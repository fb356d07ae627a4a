"""The energy score: CRPS for whole frames."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.members import squared_distances
from stfmetrics.measure.statistic import Measured, Statistic, Sums
from stfmetrics.metrics.crps import distance_terms
from stfmetrics.metrics.ensemble import EnsembleMetric, SeveralMembers


class FrameDistances(Statistic, name="frame_distances"):
    """The terms of `EnsembleDistances`, where a distance is the root mean square over a frame."""

    uses_members = True
    least_members = 1

    @property
    def degrees(self) -> Mapping[str, int]:
        return {"squares": 2}

    def measure(self, frames: Frames) -> Measured:
        squares = squared_distances(frames)
        return {"squares": squares, "cells": frames.cells, "member_cells": frames.cells * frames.present_members}

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor]:
        size, scored = sums.squares.shape[-2], sums.cells > 0
        cells, is_apart = sums.cells.where(scored, 1), sums.squares != 0
        # The root has no finite gradient at 0.
        distances = (sums.squares.where(is_apart, 1) / cells[..., None, None]).sqrt().where(is_apart, 0).sum(-2)
        # Halfway round a ring of even size, each pair is met from both sides.
        pairs = distances[..., 1:].sum(-1) - (0 if size % 2 else distances[..., -1] / 2)
        count = (sums.member_cells / cells).round().clamp(min=1)
        return {**distance_terms(distances[..., 0], pairs, size, count), "frames": sums.cells.sign()}


class EnergyScore(EnsembleMetric):
    """Energy score: the mean over frames of mean d(x_i, t) - sum d(x_i, x_j) / (2 M^2). From 0 up; 0 is perfect.

    d is the root mean square difference over a frame, so unlike CRPS it sees whether each member's pattern is right.

    Args:
        fair: Divide by 2 M (M - 1), so that a small ensemble is not penalised for its size.

    Source: scoringrules, divided by the root of the cell count.
    """

    why_no_loss = None
    unit = "{data}"
    perfect = 0.0
    higher_is_better = False

    def __init__(self, *, fair: bool = False, **options: Any) -> None:
        self.fair = check.flag(fair, "fair")
        super().__init__(FrameDistances(), *([SeveralMembers()] if fair else []), **options)

    def score(self, sums: Sums) -> Tensor:
        return (sums.error - (sums.fair_spread if self.fair else sums.spread)) / sums.frames
