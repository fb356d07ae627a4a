"""Scores from how often an event followed each probability: the reliability curve, the ROC area and the value curve."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.formula import Axes
from stfmetrics.measure.arrays import numbers_on
from stfmetrics.measure.counting import cells_by_bin
from stfmetrics.measure.events import EventStatistic
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import as_index
from stfmetrics.measure.statistic import Measured, Statistic, Sums, ratio
from stfmetrics.metrics.probability import ProbabilityMetric, members_in_event, outcomes

# It lifts a value that stands for a bin's lower edge, such as 0.7 in float32, into that bin.
_LIFT = 1 + 2 * torch.finfo(torch.float32).eps
_COST_LOSS = tuple(step / 20 for step in range(1, 20))


def _counts(frames: Frames, choice: Tensor, choices: int, observed: Tensor) -> Tensor:
    return cells_by_bin(frames, choice + choices * observed, 2 * choices)


def _by_outcome(counts: list[Tensor]) -> Measured:
    return dict(zip(("without_event", "with_event"), torch.stack(counts, -2).chunk(2, -1), strict=True))


class Votes(EventStatistic, name="votes"):
    """For each threshold and each number of members in the event, the cells that had it and those that did not."""

    uses_members = True

    def measure(self, frames: Frames) -> Measured:
        choices, events = frames.member_count + 1, outcomes(frames, self)
        return _by_outcome([_counts(known, members_in_event(known, one), choices, seen) for known, one, seen in events])


class StatedBins(EventStatistic, name="stated_bins"):
    """The same counts for each bin of a forecast that is a probability."""

    bins: int

    def measure(self, frames: Frames) -> Measured:
        events = outcomes(frames, self)
        return _by_outcome([_counts(known, self.bin_of(known), self.bins, seen) for known, _, seen in events])

    def bin_of(self, frames: Frames) -> Tensor:
        return (frames.preds * (self.bins * _LIFT)).clamp(0, self.bins - 1).floor()


class BinTotals(StatedBins, name="bin_totals"):
    """The sum of the forecast in each bin."""

    def measure(self, frames: Frames) -> Measured:
        known = frames.where_known(*self.thresholds)
        return {"forecast": known.binned(as_index(self.bin_of(known)), self.bins, known.preds)[..., None, :]}


class CountsMetric(ProbabilityMetric):
    """The base of scores on `with_event` and `without_event`, whose last axis runs over the probabilities."""

    def statistics_for(self, events: Mapping[str, Any], bins: int) -> list[Statistic]:
        return [StatedBins(**events, bins=bins) if self.probabilities else Votes(**events)]


class Reliability(CountsMetric):
    """Reliability: how often the event happened when i of M members forecast it. From 0 to 1; i / M is perfect.

    A result's `details` has the `counts` behind each frequency.

    Args:
        thresholds, inclusive, below: The event, as for `CSI`. A list of thresholds adds an axis.
        probabilities: `preds` is the probability of one event, and the layout has no M. With no threshold, `target`
            must be 1 where the event happened and 0 elsewhere. The labels are the middles of the bins, and `details`
            also has each bin's `mean_probability`.
        bins: With `probabilities`, the number of equal bins. Each holds its lower edge.
    """

    axes = {"probability": ()}

    def statistics_for(self, events: Mapping[str, Any], bins: int) -> list[Statistic]:
        self._totals = BinTotals(**events, bins=bins)
        return [*super().statistics_for(events, bins), *([self._totals] if self.probabilities else [])]

    def own_axes(self, sums: Sums) -> Axes:
        count = sums.with_event.shape[-1]
        labels = ((place + 0.5) / count if self.probabilities else place / (count - 1) for place in range(count))
        return {**self.axes, "probability": tuple(labels)}

    def score(self, sums: Sums) -> Tensor:
        return sums.with_event / (sums.with_event + sums.without_event)

    def details(self, sums: Sums) -> Mapping[str, Tensor]:
        counts = sums.with_event + sums.without_event
        means = {"mean_probability": sums.of(self._totals).forecast / counts} if self.probabilities else {}
        return {"counts": counts, **means}


class ROCArea(CountsMetric):
    """ROC area: the area under POD against POFD, over the rules "act from i members on". From 0 to 1; 1 is perfect.

    It is 0.5 for a forecast with no skill, and NaN unless the event both happened and failed to.

    Args:
        thresholds, inclusive, below, probabilities, bins: As for `Reliability`. With `probabilities` there is a
            rule for each bin, so more bins give a finer curve.

    Source: the `scores` package.
    """

    perfect = 1.0
    higher_is_better = True

    def score(self, sums: Sums) -> Tensor:
        # The trapezoids add up to the chance that an event had a higher probability than a non-event, a tie being half.
        lower = sums.without_event.cumsum(-1) - sums.without_event / 2
        return ratio((sums.with_event * lower).sum(-1), sums.with_event.sum(-1) * sums.without_event.sum(-1))


class EconomicValue(CountsMetric):
    """Relative economic value: (min(a, s) - a (h + f) / n - m / n) / (min(a, s) - a s). From 0 to 1; 1 is perfect.

    a is the cost of acting over the loss that it prevents, and s is (h + m) / n. It takes the best of the rules
    "act from i members on", always and never included.

    Args:
        cost_loss: a, between 0 and 1. A list adds the axis `cost_loss`. By default it runs from 0.05 to 0.95.
        thresholds, inclusive, below, probabilities, bins: As for `Reliability`.

    Source: WeatherBench-X.
    """

    perfect = 1.0
    higher_is_better = True

    def __init__(self, *, cost_loss: Any = _COST_LOSS, **options: Any) -> None:
        self.cost_loss, labels = check.one_or_many(cost_loss, "cost_loss", _cost_loss)
        super().__init__(**options)
        self.axes = {**self.axes, "cost_loss": labels}

    def score(self, sums: Sums) -> Tensor:
        cost = numbers_on(self.cost_loss, sums.with_event.device)
        cells = sums.with_event + sums.without_event
        acted, missed = cells.flip(-1).cumsum(-1).flip(-1), sums.with_event.cumsum(-1)
        # Rule i acts on probability i and those above it, and misses the events below.
        best = (cost[:, None] * acted[..., None, 1:] + missed[..., None, :-1]).amin(-1)
        events, others = missed[..., -1:], sums.without_event.sum(-1, keepdim=True)
        unaided = (cost * (events + others)).minimum(events)
        return ratio((unaided - best).clamp(min=0), unaided - cost * events)


def _cost_loss(value: Any, name: str) -> float:
    if not 0 < check.number(value, name) < 1:
        raise ValueError(
            f"`{name}` is the cost of acting over the loss that it prevents, so it must lie between 0 and 1, and "
            f"at neither end, where the value is undefined. It got {value}: pass a ratio such as 0.2."
        )
    return float(value)
