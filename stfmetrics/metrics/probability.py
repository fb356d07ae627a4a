"""Squared errors of an event's probability, which is the share of the members that have it, or the forecast itself."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.events import Event, EventStatistic
from stfmetrics.measure.frames import Frames, shared
from stfmetrics.measure.statistic import Measured, Peak, Statistic, Sums, stacked
from stfmetrics.metrics.ensemble import EnsembleMetric, SeveralMembers
from stfmetrics.metrics.event_options import parse_events
from stfmetrics.metrics.scale import extremes

_BINS, _MOST_BINS = 10, 10**5
# A sum of shares in float32 may pass 0 or 1 by this much.
_ROUNDING = 1e-6


@shared
def members_in_event(frames: Frames, event: Event) -> Tensor:
    """How many members have the event at each cell."""
    return frames.over_members(frames.event(member, "preds", event) for member in frames.members())


def outcomes(frames: Frames, statistic: EventStatistic) -> Iterator[tuple[Frames, Event, Tensor]]:
    """For each event: the frames less the cells where it has no threshold, the event, and 1 where it happened."""
    for event in statistic.events:
        known = frames.where_known(event.threshold)
        yield known, event, known.event(known.target, "target", event)


class ProbabilityErrors(EventStatistic, name="probability_errors"):
    """For each threshold, the squared error of the event's probability, and the part that is due to few members."""

    uses_members = True
    least_members = 1

    def measure(self, frames: Frames) -> Measured:
        count, rows, cells = frames.present_members, [], []
        size = frames.for_each_cell(count)
        for known, event, observed in outcomes(frames, self):
            votes = members_in_event(known, event)
            miss = votes - size * observed
            sampling = known.total(votes * (size - votes)) / (count - 1 + (count == 1))
            rows.append((known.total(miss * miss) / count**2, sampling / count**2))
            cells.append(known.cells)
        # Only maps give each threshold cells of its own.
        return {**stacked(("squared", "sampling"), rows), "cells": torch.stack(cells, -1) if self.fields else cells[0]}


class StatedErrors(EventStatistic, name="stated_errors"):
    """The squared error of a forecast that is the event's probability."""

    def measure(self, frames: Frames) -> Measured:
        rows = (
            (known.total((known.preds - observed).square()), known.cells)
            for known, _, observed in outcomes(frames, self)
        )
        return stacked(("squared", "cells"), rows)


class ProbabilitySpan(Statistic, name="probability_span"):
    """The span of the forecast and, for a truth that is said to be `binary`, how far it strays from 0 and 1."""

    binary: bool

    def measure(self, frames: Frames) -> Measured:
        high, low = extremes(frames, "preds")
        stray = {"stray": Peak(frames.grid_max((frames.target * (1 - frames.target)).abs()))} if self.binary else {}
        return {"cells": frames.cells, "high": high, "low": low, **stray}


class ProbabilityMetric(EnsembleMetric):
    """The base of scores of an event's probability.

    Args:
        thresholds, inclusive, below: The event, as for `CSI`. A list of thresholds adds an axis.
        probabilities: `preds` is the probability of one event, from 0 to 1, and the layout has no M. With no
            threshold, `target` must be 1 where the event happened and 0 elsewhere.
        bins: With `probabilities`, the number of equal bins for a curve. Each holds its lower edge.
    """

    def __init__(
        self,
        *,
        thresholds: Any = None,
        inclusive: bool = False,
        below: bool = False,
        probabilities: bool = False,
        bins: int = _BINS,
        **options: Any,
    ) -> None:
        self.probabilities, bins = check.flag(probabilities, "probabilities"), check.count(bins, "bins", least=2)
        if bins > _MOST_BINS:
            raise ValueError(f"`bins` asks for over {_MOST_BINS:,} bins. Lower it: 1,000 give a very fine curve.")
        self._span = ProbabilitySpan(binary=self.probabilities and thresholds is None and not below)
        events, labels = parse_events(0.5 if self._span.binary else thresholds, inclusive, below)
        if self.probabilities:
            options["layout"] = options.get("layout") or "BTCHW"
            _require_one_probability(len(events["thresholds"]), options)
        elif bins != _BINS:
            raise ValueError("`bins` goes with `probabilities=True`. An ensemble has one for each count of members.")
        super().__init__(*self.statistics_for(events, bins), *([self._span] if self.probabilities else []), **options)
        self.axes = {"threshold": labels, **self.axes}

    def statistics_for(self, events: Mapping[str, Any], bins: int) -> list[Statistic]:
        """What to measure, given the settings of an `EventStatistic`."""
        raise NotImplementedError

    def review(self, sums: Sums) -> Iterator[str]:
        yield from super().review(sums)
        if not self.probabilities:
            return
        span = sums.of(self._span)
        if (high := float(span.high)) > 1 + _ROUNDING or float(span.low) > _ROUNDING:
            raise ValueError(
                f"With `probabilities=True` the forecasts must lie from 0 to 1, and they run from "
                f"{0.0 - float(span.low):.4g} to {high:.4g}. Divide percent by 100, or pass logits through a sigmoid."
            )
        if self._span.binary and span.stray > 0:
            raise ValueError("The targets are not all 0 or 1. Say what the event is with `thresholds`.")


def _require_one_probability(events: int, options: dict[str, Any]) -> None:
    if events > 1:
        raise ValueError(
            f"With `probabilities=True` the forecast is of one event, and `thresholds` has {events}. "
            "Build a metric for each."
        )
    if "M" in str(options["layout"]):
        raise ValueError(
            "`probabilities=True` does not take `layout` with M, since there are no members. Leave it out."
        )
    if options.get("denormalize") is not None:
        raise ValueError(
            "`probabilities=True` does not take `denormalize`, which would scale the probabilities too. "
            "Denormalise the target yourself, or give the threshold on its stored scale."
        )


class BrierScore(ProbabilityMetric):
    """Brier score: the mean of (i / M - o)^2, for i members in the event and outcome o. From 0 to 1; 0 is perfect.

    Args:
        fair: Subtract i (M - i) / (M^2 (M - 1)), so that a small ensemble is not penalised for its size.
        thresholds, inclusive, below: The event, as for `CSI`. A list of thresholds adds an axis.
        probabilities: `preds` is the probability of one event, and the layout has no M. The score is exact, whatever
            `bins`. With no threshold, `target` must be 1 where the event happened and 0 elsewhere.

    Source: the `scores` package.
    """

    perfect = 0.0
    higher_is_better = False

    def __init__(self, *, fair: bool = False, **options: Any) -> None:
        self.fair = check.flag(fair, "fair")
        super().__init__(**options)

    def statistics_for(self, events: Mapping[str, Any], bins: int) -> list[Statistic]:
        if not self.probabilities:
            return [ProbabilityErrors(**events), *([SeveralMembers()] if self.fair else [])]
        if self.fair:
            raise ValueError("`fair` allows for an ensemble's size, so it does not go with `probabilities=True`.")
        return [StatedErrors(**events)]

    def score(self, sums: Sums) -> Tensor:
        cells = sums.cells if sums.cells.ndim == sums.squared.ndim else sums.cells[..., None]
        return (sums.squared - sums.sampling if self.fair else sums.squared) / cells


class RPS(BrierScore):
    """Ranked probability score: the sum of the Brier scores of its thresholds. From 0 up; 0 is perfect.

    It is not divided by their number.

    Args:
        thresholds: The bounds between the categories, such as terciles: numbers, maps or names, as for `CSI`.
        inclusive: A value at a bound belongs to the category above it.
        fair: As for `BrierScore`.

    Source: WeatherBench-X.
    """

    refuses = dict.fromkeys(["probabilities", "bins"], "it needs the members, to give each threshold a probability")

    def __init__(self, **options: Any) -> None:
        self.refuse(probabilities=options.get("probabilities") or None, bins=options.get("bins"))
        super().__init__(**options)
        self.axes = {}

    def score(self, sums: Sums) -> Tensor:
        return super().score(sums).sum(-1)
