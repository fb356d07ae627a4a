"""Scores of an ensemble's spread and calibration."""

from collections.abc import Iterator, Mapping
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.metric import Axes, BaseDailyMetric
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import as_index, indicator, stored
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums, ratio
from stfmetrics.metrics.errors import Errors


class SeveralMembers(Statistic, name="several_members"):
    """Refuses an ensemble of one."""

    pointwise = True
    uses_members = True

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


@cache
def _exchanges(count: int) -> list[tuple[int, int]]:
    """The pairs whose exchange sorts `count` items: Batcher's merge exchange (Knuth, algorithm 5.2.2 M)."""
    powers = [2**exponent for exponent in reversed(range((count - 1).bit_length()))]
    pairs = []
    for bit in powers:
        for distance, side in [(bit, 0), *((power - bit, bit) for power in powers if power > bit)]:
            pairs += [(low, low + distance) for low in range(count - distance) if low & bit == side]
    return pairs


def _sorted_maps(maps: list[Tensor]) -> list[Tensor]:
    """Sort cell by cell across a list of maps, which it overwrites."""
    cells, on_cpu = maps[0].numel(), maps[0].is_cpu
    # A network of whole-map exchanges is up to six times faster than `sort`, and fuses, but it takes many calls.
    if cells < 2048 or (not on_cpu and len(maps) > 64):
        return list(torch.stack(maps).sort(0).values)
    for low, high in _exchanges(len(maps)):
        maps[low], maps[high] = torch.minimum(maps[low], maps[high]), maps[high].clamp_min_(maps[low])
    return maps


class EnsembleDistances(Statistic, name="ensemble_distances"):
    """The members' mean distance from the truth, and half their mean distance from each other."""

    uses_members = True

    def measure(self, frames: Frames) -> Measured:
        count = frames.member_count
        errors = [member - frames.target for member in frames.members()]
        distance = reduce(Tensor.add_, map(torch.abs, errors))
        errors, pairs = _sorted_maps(errors), torch.zeros_like(distance)
        # In sorted order, each member is the larger one in as many pairs as there are members below it.
        for rank in range(count // 2):
            pairs.add_(errors[-1 - rank] - errors[rank], alpha=count - 1 - 2 * rank)
        pair_total = frames.total(stored(pairs), zeroed=True)
        return {
            "error": frames.total(stored(distance), zeroed=True) / count,
            "spread": pair_total / count**2,
            "fair_spread": pair_total / (count * max(count - 1, 1)),
            "cells": frames.cells,
        }

    def passes(self, shape: Shape) -> int:
        return 5 * shape.members + 2 * len(_exchanges(shape.members))

    def maps(self, shape: Shape) -> int:
        return shape.members * (1 if shape.members <= 64 else 5)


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
        squares = torch.zeros_like(frames.target)
        for member in frames.members():
            # Through the errors, which hold no offset to round away the spread.
            deviation = (member - frames.target).sub_(frames.error)
            squares.addcmul_(deviation, deviation)
        variance = frames.total(squares, zeroed=True) / (frames.member_count - 1)
        return {"variance": variance, "variance_of_mean": variance / frames.member_count}

    def passes(self, shape: Shape) -> int:
        return 2 * shape.members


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
        below, not_above = torch.zeros_like(frames.target), torch.zeros_like(frames.target)
        for member in frames.members():
            below += indicator(torch.lt, member, frames.target)
            not_above += indicator(torch.le, member, frames.target)
        share, bins = (not_above - below).add_(1).double().reciprocal_(), frames.member_count + 1
        if frames.scored is not None:
            share *= frames.scored
        # A share starts to count at its first rank, and stops after its last.
        started, ended = (frames.binned(as_index(rank), bins, share) for rank in (below, not_above))
        return {"ranks": ((started - ended).cumsum(-1) + ended).clamp(min=0)}

    def passes(self, shape: Shape) -> int:
        return 50 + 4 * shape.members

    def maps(self, shape: Shape) -> int:
        return 12

    def width(self, shape: Shape) -> int:
        return shape.members + 1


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


def members_in_event(frames: Frames, threshold: float, inclusive: bool) -> Tensor:
    """How many members have the event at each cell."""
    events: Iterator[Tensor] = (frames.event(member, "preds", threshold, inclusive) for member in frames.members())
    votes = next(events)
    for event in events:
        votes += event
    return votes


class Votes(Statistic, name="votes"):
    """For each threshold and each number of members in the event, the cells that had it and those that did not."""

    thresholds: tuple[float, ...]
    inclusive: bool
    uses_members = True

    def measure(self, frames: Frames) -> Measured:
        choices, tables = frames.member_count + 1, []
        for threshold in self.thresholds:
            observed = frames.event(frames.target, "target", threshold, self.inclusive)
            outcome = members_in_event(frames, threshold, self.inclusive).add_(observed, alpha=choices)
            tables.append(frames.binned(as_index(outcome), 2 * choices))
        without_event, with_event = torch.stack(tables, -2).split(choices, -1)
        return {"without_event": without_event, "with_event": with_event}

    def passes(self, shape: Shape) -> int:
        return len(self.thresholds) * (25 + 2 * shape.members)

    def maps(self, shape: Shape) -> int:
        return 8

    def width(self, shape: Shape) -> int:
        return 2 * len(self.thresholds) * (shape.members + 1)


class _VoteMetric(EnsembleMetric):
    def __init__(self, *checks: Statistic, thresholds: Any = None, inclusive: bool = False, **options: Any) -> None:
        levels, labels = check.one_or_many(thresholds, "thresholds")
        super().__init__(Votes(levels, check.flag(inclusive, "inclusive")), *checks, **options)
        self.axes = {"threshold": labels, **self.axes}


class BrierScore(_VoteMetric):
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
        super().__init__(*([SeveralMembers()] if fair else []), thresholds=thresholds, inclusive=inclusive, **options)

    def score(self, sums: Sums) -> Tensor:
        cells, members = sums.with_event + sums.without_event, sums.with_event.shape[-1] - 1
        chance = torch.arange(members + 1, dtype=cells.dtype, device=cells.device) / members
        errors = sums.without_event * chance**2 + sums.with_event * (1 - chance) ** 2
        if self.fair:
            errors = errors - cells * chance * (1 - chance) / (members - 1)
        return errors.sum(-1) / cells.sum(-1)


class Reliability(_VoteMetric):
    """Reliability: how often the event happened when i of M members forecast it. From 0 to 1; i / M is perfect.

    A result's `details` has the `counts` behind each frequency.

    Args:
        thresholds: An event is a value above the threshold. A list adds an axis.
        inclusive: A value at the threshold is an event too.
    """

    axes = {"probability": ()}

    def own_axes(self, sums: Sums) -> Axes:
        members = sums.with_event.shape[-1] - 1
        return {**self.axes, "probability": tuple(votes / members for votes in range(members + 1))}

    def score(self, sums: Sums) -> Tensor:
        return sums.with_event / (sums.with_event + sums.without_event)

    def details(self, sums: Sums) -> Mapping[str, Tensor]:
        return {"counts": sums.with_event + sums.without_event}
