"""The continuous ranked probability score: of the members or of a Gaussian fit, over a range, and over blocks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.blocks import require_blocks_fit
from stfmetrics.measure.distances import summed_distances
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import added, stored
from stfmetrics.measure.members import unmasked_members
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums
from stfmetrics.metrics.ensemble import EnsembleMetric, SeveralMembers
from stfmetrics.metrics.scale import DataRangeMixin

# Beyond this many standard deviations a Gaussian has no weight, even in float64.
_TAIL = 9.0


@dataclass(frozen=True)
class Quantity:
    """What is scored: the fields after pooling, and then clipping. The default does neither."""

    above: float | None = None
    below: float | None = None
    pool: int = 1
    pooling: str = "max"
    stride: int = 1

    @classmethod
    def parse(cls, above: Any, below: Any, pool: Any, pooling: Any, stride: Any) -> "Quantity":
        low = None if above is None else check.number(above, "above")
        high = None if below is None else check.number(below, "below")
        if low is not None and high is not None and low >= high:
            raise ValueError(f"`above={low:g}` and `below={high:g}` leave no range to score. Swap them.")
        size, pooling = check.count(pool, "pool"), check.choice(pooling, "pooling", ["max", "mean"])
        step = size if stride is None else check.count(stride, "stride")
        if step > size:
            raise ValueError(f"`stride={step}` would skip cells between blocks of `pool={size}`. Lower it.")
        return cls(low, high, size, pooling if size > 1 else "max", step)

    @property
    def is_clipped(self) -> bool:
        return self.above is not None or self.below is not None

    def errors(self, frames: Frames) -> list[Tensor]:
        """Each member less the truth, in new maps. It is 0 for a member that is absent."""
        frames.note_landmarks(*(bound for bound in (self.above, self.below) if bound is not None))
        if self.pool == 1:
            target = self._clipped(frames.target)
            return [self._clipped(member) - target for member in frames.members()]
        blocks, members = frames.blocks(self.pool, self.stride), unmasked_members(frames)
        if self.pooling == "mean" and not self.is_clipped:
            # Errors hold no offset, which would cost the sums their digits.
            return list(blocks.pooled(members - frames.unmasked_target, "mean", "errors").unbind())
        pooled = self._clipped(blocks.pooled(members, self.pooling, "members"))
        return list((pooled - self._clipped(blocks.field("target", self.pooling))).unbind())

    def reducer(self, frames: Frames) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """What adds up a map like those of `errors`, and the summed weight of its places."""
        if self.pool == 1:
            return frames.total, frames.cells
        blocks = frames.blocks(self.pool, self.stride)
        return blocks.total, blocks.weight

    def _clipped(self, values: Tensor) -> Tensor:
        return values.clamp(self.above, self.below) if self.is_clipped else values


class MemberErrors(Statistic):
    """The base of statistics on each member's error in some quantity."""

    quantity: Quantity = Quantity()
    uses_members = True
    least_members = 1

    @property
    def needs_grid(self) -> bool:  # type: ignore[override]
        return self.quantity.pool > 1

    @property
    def degrees(self) -> Mapping[str, int] | None:
        return None if self.quantity.is_clipped else dict.fromkeys(["error", "spread", "fair_spread", "score"], 1)

    def check(self, shape: Shape) -> None:
        require_blocks_fit(self.quantity.pool, shape)


class EnsembleDistances(MemberErrors, name="ensemble_distances"):
    """The members' mean distance from the truth, and half their mean distance from each other."""

    def measure(self, frames: Frames) -> Measured:
        size, (total, cells) = frames.member_count, self.quantity.reducer(frames)
        distance, pairs = map(total, summed_distances(self.quantity.errors(frames)))
        return {**distance_terms(distance, pairs, size, frames.present_members), "cells": cells}


def distance_terms(distance: Tensor, pairs: Tensor, size: int, count: Tensor | int) -> dict[str, Tensor]:
    """The terms of CRPS, from the summed distances of `size` members from the truth and from each other.

    Only `count` of the members are present.
    """
    # An absent member stands at the truth, where its pairs add up to `distance`.
    pairs = pairs - (size - count) * distance
    return {
        "error": distance / count,
        "spread": pairs / count**2,
        "fair_spread": pairs / (count * (count - 1) + (count == 1)),
    }


class GaussianDistance(MemberErrors, name="gaussian_distance"):
    """The CRPS of the Gaussian that has the members' mean and variance."""

    def measure(self, frames: Frames) -> Measured:
        errors, (total, cells) = self.quantity.errors(frames), self.quantity.reducer(frames)
        count = frames.for_each_cell(frames.present_members)
        mean = added(errors) / count
        variance = frames.over_members((error - mean).square() for error in errors) / (count - 1)
        mean, variance = stored(mean), stored(variance.clamp(max=torch.finfo(variance.dtype).max))
        # With no spread the limit is abs(mean), which a deviation of 1 must not disturb.
        has_spread = variance.sign()
        deviation = (variance + (1 - has_spread)).sqrt()
        z = (mean / deviation).clamp(-_TAIL, _TAIL) / math.sqrt(2)
        fitted = mean * z.erf() + deviation * (math.sqrt(2) * (-z * z).exp() - 1) / math.sqrt(math.pi)
        return {"score": total(torch.lerp(mean.abs(), fitted, has_spread)), "cells": cells}


class CRPS(EnsembleMetric, DataRangeMixin):
    """Continuous ranked probability score: mean abs(x_i - t) - sum abs(x_i - x_j) / (2 M^2). From 0 up; 0 is perfect.

    Args:
        fair: Divide by 2 M (M - 1), so that a small ensemble is not penalised for its size.
        alpha: The almost-fair form: alpha times the fair score, plus 1 - alpha times the plain one.
        gaussian: Score the Gaussian with the members' mean and deviation (divisor M - 1) in place of the members.
        above: Score only the range above this value, by clipping both fields to it: the threshold-weighted form.
        below: Score only the range below this value.
        pool: Before any clipping, pool each member and the truth over square blocks of this side. A remainder at the
            grid's end is dropped. A block stands for its scored cells.
        pooling: Take each block's "max", or its "mean".
        stride: The step from one block to the next. By default it is `pool`, so that they do not overlap.
        rescale: Divide the score by this range, and check that the data fits it.

    Source: the `scores` package; scoringrules.
    """

    why_no_loss = None
    unit = "{data}"
    perfect = 0.0
    higher_is_better = False
    range_option = "rescale"
    range_advice = "Set `rescale` (a preset's `data_range`) to the range of the data."

    def __init__(
        self,
        *,
        fair: bool = False,
        alpha: float | None = None,
        gaussian: bool = False,
        above: float | None = None,
        below: float | None = None,
        pool: int = 1,
        pooling: str = "max",
        stride: int | None = None,
        rescale: float | None = None,
        **options: Any,
    ) -> None:
        self.fair, self.gaussian = check.flag(fair, "fair"), check.flag(gaussian, "gaussian")
        if self.fair + self.gaussian + (alpha is not None) > 1:
            raise ValueError("`fair`, `alpha` and `gaussian` are different forms of CRPS. Pass only one of them.")
        self.fairness = float(self.fair) if alpha is None else check.share(alpha, "alpha")
        quantity = Quantity.parse(above, below, pool, pooling, stride)
        statistic = GaussianDistance(quantity) if self.gaussian else EnsembleDistances(quantity)
        checks = [SeveralMembers()] if self.fairness or self.gaussian else []
        span = None if rescale is None else check.number(rescale, "rescale", above=0)
        super().__init__(statistic, *checks, expected_range=span, **options)
        if span is not None:
            self.unit = ""

    def score(self, sums: Sums) -> Tensor:
        total = sums.score if self.gaussian else sums.error - sums.spread.lerp(sums.fair_spread, self.fairness)
        return total / sums.cells / (self.expected_range or 1)
