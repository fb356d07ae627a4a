"""Scores of an ensemble's spread and calibration."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import Axes, BaseDailyMetric
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.maps import added, as_index, indicator, sorted_maps, stored
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums, ratio, stacked
from stfmetrics.metrics.errors import Errors


class SeveralMembers(Statistic, name="several_members"):
    """Refuses an ensemble of one."""

    uses_members = True
    least_members = 2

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


class EnsembleDistances(Statistic, name="ensemble_distances"):
    """The members' mean distance from the truth, and half their mean distance from each other."""

    uses_members = True
    least_members = 1

    def measure(self, frames: Frames) -> Measured:
        size, count = frames.member_count, frames.present_members
        errors = sorted_maps(member - frames.target for member in frames.members())
        distance = frames.total(stored(added(error.abs() for error in errors)))
        # In sorted order, each member is the larger one in as many pairs as there are members below it.
        gaps = ((errors[-1 - rank] - errors[rank]) * (size - 1 - 2 * rank) for rank in range((size + 1) // 2))
        return {**distance_terms(distance, frames.total(stored(added(gaps))), size, count), "cells": frames.cells}


def distance_terms(distance: Tensor, pairs: Tensor, size: int, count: Tensor | int) -> dict[str, Tensor]:
    """The terms of CRPS, from the summed distances of `size` members from the truth and of their pairs.

    Only `count` of the members are present.
    """
    # An absent member stands at the truth, where its pairs add up to `distance`.
    pairs = pairs - (size - count) * distance
    return {
        "error": distance / count,
        "spread": pairs / count**2,
        "fair_spread": pairs / (count * (count - 1) + (count == 1)),
    }


class CRPS(EnsembleMetric):
    """Continuous ranked probability score: mean abs(x_i - t) - sum abs(x_i - x_j) / (2 M^2). From 0 up; 0 is perfect.

    Args:
        fair: Divide by 2 M (M - 1), so that a small ensemble is not penalised for its size.

    Source: the `scores` package.
    """

    unit = "{data}"
    perfect = 0.0
    higher_is_better = False

    def __init__(self, *, fair: bool = False, **options: Any) -> None:
        self.fair = check.flag(fair, "fair")
        super().__init__(EnsembleDistances(), *([SeveralMembers()] if fair else []), **options)

    def score(self, sums: Sums) -> Tensor:
        return (sums.error - (sums.fair_spread if self.fair else sums.spread)) / sums.cells


class EnsembleVariance(SeveralMembers, name="ensemble_variance"):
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


@shared
def members_in_event(frames: Frames, threshold: float, inclusive: bool) -> Tensor:
    """How many members have the event at each cell."""
    return frames.over_members(frames.event(member, "preds", threshold, inclusive) for member in frames.members())


class ProbabilityErrors(Statistic, name="probability_errors"):
    """For each threshold, the squared error of the event's probability, and the part that is due to few members."""

    thresholds: tuple[float, ...]
    inclusive: bool
    uses_members = True
    least_members = 1

    def measure(self, frames: Frames) -> Measured:
        count, rows = frames.present_members, []
        size = frames.for_each_cell(count)
        for threshold in self.thresholds:
            votes = members_in_event(frames, threshold, self.inclusive)
            miss = votes - size * frames.event(frames.target, "target", threshold, self.inclusive)
            sampling = frames.total(votes * (size - votes)) / (count - 1 + (count == 1))
            rows.append((frames.total(miss * miss) / count**2, sampling / count**2))
        return {**stacked(("squared", "sampling"), rows), "cells": frames.cells}


class Votes(Statistic, name="votes"):
    """For each threshold and each number of members in the event, the cells that had it and those that did not."""

    thresholds: tuple[float, ...]
    inclusive: bool
    uses_members = True

    def measure(self, frames: Frames) -> Measured:
        choices, tables = frames.member_count + 1, []
        for threshold in self.thresholds:
            observed = frames.event(frames.target, "target", threshold, self.inclusive)
            outcome = members_in_event(frames, threshold, self.inclusive) + choices * observed
            tables.append(frames.binned(as_index(outcome), 2 * choices))
        without_event, with_event = torch.stack(tables, -2).split(choices, -1)
        return {"without_event": without_event, "with_event": with_event}


class _EventMetric(EnsembleMetric):
    def __init__(
        self, kind: type[Any], *checks: Statistic, thresholds: Any = None, inclusive: bool = False, **options: Any
    ) -> None:
        levels, labels = check.one_or_many(thresholds, "thresholds")
        super().__init__(kind(levels, check.flag(inclusive, "inclusive")), *checks, **options)
        self.axes = {"threshold": labels, **self.axes}


class BrierScore(_EventMetric):
    """Brier score: the mean of (i / M - o)^2, for i members in the event and outcome o. From 0 to 1; 0 is perfect.

    Args:
        thresholds: An event is a value above the threshold. A list adds an axis.
        inclusive: A value at the threshold is an event too.
        fair: Subtract i (M - i) / (M^2 (M - 1)), so that a small ensemble is not penalised for its size.

    Source: the `scores` package.
    """

    perfect = 0.0
    higher_is_better = False

    def __init__(self, *, thresholds: Any = None, inclusive: bool = False, fair: bool = False, **options: Any) -> None:
        self.fair = check.flag(fair, "fair")
        checks = [SeveralMembers()] if fair else []
        super().__init__(ProbabilityErrors, *checks, thresholds=thresholds, inclusive=inclusive, **options)

    def score(self, sums: Sums) -> Tensor:
        return (sums.squared - sums.sampling if self.fair else sums.squared) / sums.cells[..., None]


class Reliability(_EventMetric):
    """Reliability: how often the event happened when i of M members forecast it. From 0 to 1; i / M is perfect.

    A result's `details` has the `counts` behind each frequency.

    Args:
        thresholds: An event is a value above the threshold. A list adds an axis.
        inclusive: A value at the threshold is an event too.
    """

    axes = {"probability": ()}

    def __init__(self, **options: Any) -> None:
        super().__init__(Votes, **options)

    def own_axes(self, sums: Sums) -> Axes:
        members = sums.with_event.shape[-1] - 1
        return {**self.axes, "probability": tuple(votes / members for votes in range(members + 1))}

    def score(self, sums: Sums) -> Tensor:
        return sums.with_event / (sums.with_event + sums.without_event)

    def details(self, sums: Sums) -> Mapping[str, Tensor]:
        return {"counts": sums.with_event + sums.without_event}
