"""The base of the ensemble scores, and those of an ensemble's spread."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.formula import Axes
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import added, as_index, indicator
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums, ratio
from stfmetrics.metrics.errors import Errors


class SeveralMembers(Statistic, name="several_members"):
    """Refuses an ensemble of one."""

    uses_members = True
    least_members = 2

    @property
    def degrees(self) -> Mapping[str, int]:
        return {}

    def measure(self, frames: Frames) -> Measured:
        return {"cells": frames.cells}

    def check(self, shape: Shape) -> None:
        if shape.members < 2:
            raise ValueError(
                "A fair score, or a spread, needs at least 2 members, and this ensemble has 1. "
                "Pass more members, or correct `layout=`."
            )


class EnsembleMetric(BaseDailyMetric):
    """The base of scores that read each member."""

    default_layout = "BMTCHW"


class EnsembleVariance(SeveralMembers, name="ensemble_variance"):
    @property
    def degrees(self) -> Mapping[str, int]:
        return {"variance": 2, "variance_of_mean": 2}

    def measure(self, frames: Frames) -> Measured:
        # Through the errors, which hold no offset to round away the spread.
        deviations = (member - frames.target - frames.error for member in frames.members())
        variance = frames.total(frames.over_members(x * x for x in deviations)) / (frames.present_members - 1)
        return {"variance": variance, "variance_of_mean": variance / frames.present_members}


class SpreadSkillRatio(EnsembleMetric):
    """Spread-skill ratio: sqrt(V / (E - V / M)). From 0 up; 1 is perfect.

    V is the mean ensemble variance, with divisor M - 1, and E is the MSE of the ensemble mean.
    It is NaN where E is no more than V / M.
    """

    perfect = 1.0

    def __init__(self, **options: Any) -> None:
        super().__init__(EnsembleVariance(), Errors(), **options)

    def score(self, sums: Sums) -> Tensor:
        return ratio(sums.variance, sums.of(Errors()).squared - sums.variance_of_mean).sqrt()


class Ranks(Statistic, name="ranks"):
    """Where the truth falls among the members. A tie is shared among the ranks that it could take."""

    uses_members = True

    def measure(self, frames: Frames) -> Measured:
        below, not_above = (
            added(indicator(compare, member, frames.target) for member in frames.members())
            for compare in (torch.lt, torch.le)
        )
        share, bins = 1 / (not_above - below + 1), frames.member_count + 1
        # A share starts to count at its first rank, and stops after its last.
        started, ended = (frames.binned(as_index(rank), bins, share) for rank in (below, not_above))
        return {"ranks": ((started - ended).cumsum(-1) + ended).clamp(min=0)}


class RankHistogram(EnsembleMetric):
    """Rank histogram: the share of cells where the truth lies above 0, 1, ..., M members. From 0 to 1; flat is perfect.

    Where K members equal the truth, as on dry cells, its K + 1 possible ranks share the cell equally.

    Source: the `scores` package.
    """

    axes = {"rank": ()}

    def __init__(self, **options: Any) -> None:
        super().__init__(Ranks(), **options)

    def own_axes(self, sums: Sums) -> Axes:
        return {"rank": tuple(range(sums.ranks.shape[-1]))}

    def score(self, sums: Sums) -> Tensor:
        return sums.ranks / sums.ranks.sum(-1, keepdim=True)
