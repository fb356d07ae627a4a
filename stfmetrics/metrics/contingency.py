"""Scores of events, from one table of hits, misses, false alarms and correct negatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import indicator, stored
from stfmetrics.measure.statistic import Measured, Shape, Statistic, Sums, ratio
from stfmetrics.metrics.scale import BYTE_RANGE, DataRangeMixin

SEVIR_THRESHOLDS = (16, 74, 133, 160, 181, 219)


class Table(Sums):
    """`hits`, the `forecast` and `observed` events, and what follows from them. The last axis is the threshold."""

    @property
    def total(self) -> Tensor:
        return self.cells[..., None]

    @property
    def misses(self) -> Tensor:
        return self.observed - self.hits

    @property
    def false_alarms(self) -> Tensor:
        return self.forecast - self.hits

    @property
    def correct_negatives(self) -> Tensor:
        return self.total - self.observed - self.false_alarms

    @property
    def hit_rate(self) -> Tensor:
        return self.hits / self.observed

    @property
    def false_alarm_rate(self) -> Tensor:
        return ratio(self.false_alarms, self.total - self.observed)


def _over_blocks(values: Tensor, size: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combine each size x size block into one value, and drop the remainder."""
    height, width = (length // size * size for length in values.shape[-2:])
    rows = stored(functools.reduce(combine, (values[..., offset:height:size, :] for offset in range(size))))
    return stored(functools.reduce(combine, (rows[..., offset:width:size] for offset in range(size))))


def _block_maxima(frames: Frames, size: int) -> list[Tensor]:
    fields = frames.preds, frames.target
    return [_over_blocks(frames.sunk(values), size, torch.maximum) for values in fields]


def _block_weights(frames: Frames, size: int) -> Tensor:
    """The mean weight of each block's scored cells in each region: (N or 1, region, height, width)."""
    masks = frames.region_masks
    scored = frames.scored_map[:, None] if masks is None else frames.scored_map[:, None] * masks
    if frames.weights is None:
        return _over_blocks(scored, size, torch.maximum)
    weights = _over_blocks(scored * frames.weights[:, None], size, torch.add)
    return weights / _over_blocks(scored, size, torch.add).clamp(min=1)


class Contingency(Statistic, name="contingency"):
    """For each threshold, the forecast events, the observed ones, and those in both."""

    thresholds: tuple[float, ...]
    inclusive: bool
    pool: int
    sums_type = Table

    @property
    def pointwise(self) -> bool:
        return self.pool == 1

    def measure(self, frames: Frames) -> Measured:
        counts = []
        for threshold in self.thresholds:
            forecast, observed = self._events(frames, threshold)
            counts.append([self._total(frames, events) for events in (forecast, observed, forecast * observed)])
        forecast, observed, hits = (torch.stack(column, -1) for column in zip(*counts, strict=True))
        cells = frames.cells if self.pool == 1 else self._total(frames, frames.target.new_ones(frames.count, 1, 1))
        return {"forecast": forecast, "observed": observed, "hits": hits, "cells": cells}

    def _events(self, frames: Frames, threshold: float) -> Sequence[Tensor]:
        if self.pool == 1:
            return frames.events(threshold, self.inclusive)
        compare = torch.ge if self.inclusive else torch.gt
        maxima = zip(("preds", "target"), frames.shared(_block_maxima, self.pool), strict=True)
        return [indicator(compare, values, frames.limit(name, threshold, self.inclusive)) for name, values in maxima]

    def _total(self, frames: Frames, events: Tensor) -> Tensor:
        if self.pool == 1:
            return frames.total(events, zeroed=True)
        return (events[:, None] * frames.shared(_block_weights, self.pool)).sum(-1).sum(-1, dtype=torch.float64)

    def check(self, shape: Shape) -> None:
        if self.pool > min(shape.height, shape.width):
            raise ValueError(
                f"The frames are {shape.height} x {shape.width}, smaller than `pool={self.pool}`. Lower it."
            )

    def passes(self, shape: Shape) -> int:
        return 6 * len(self.thresholds) if self.pool == 1 else 12 + len(self.thresholds)

    def width(self, shape: Shape) -> int:
        return 1 + 3 * len(self.thresholds)


class ContingencyMetric(DataRangeMixin):
    """The base of scores on a `Table`, with hits h, misses m, false alarms f, correct negatives r and total n.

    Args:
        thresholds: An event is a value above the threshold. A list adds an axis.
        inclusive: A value at the threshold is an event too.
        pool: Take the maximum over blocks of this size first. A remainder at the grid's end is dropped.
    """

    perfect: float | None = 1.0

    def __init__(self, *, thresholds: Any = None, inclusive: bool = False, pool: int = 1, **options: Any) -> None:
        levels, labels = check.one_or_many(thresholds, "thresholds")
        super().__init__(Contingency(levels, check.flag(inclusive, "inclusive"), check.count(pool, "pool")), **options)
        self.axes = {"threshold": labels}


class CSI(ContingencyMetric):
    """Critical success index: h / (h + m + f). From 0 to 1; 1 is perfect.

    >>> import torch
    >>> CSI(thresholds=[1, 5], layout="B")(torch.tensor([2.0, 6.0, 0.0]), torch.tensor([3.0, 2.0, 0.0]))
    tensor([[1., 0.]], dtype=torch.float64)

    Source: pysteps.
    """

    higher_is_better = True

    def score(self, table: Table) -> Tensor:
        return table.hits / (table.forecast + table.misses)


class MeanCSI(CSI):
    """CSI-M: the mean CSI over SEVIR's six thresholds, where one with no event counts as 0. From 0 to 1; 1 is perfect.

    Its overall value pools the counts over leads. It is not the mean of the curve.

    Args:
        data_range: 255 for bytes, or 1.0 for bytes / 255. The thresholds are scaled, not the data.
        thresholds: Others, in the data's own units.

    Source: Earthformer.
    """

    def __init__(self, *, data_range: float = BYTE_RANGE, thresholds: Any = None, **options: Any) -> None:
        span = check.number(data_range, "data_range", above=0)
        super().__init__(
            thresholds=sevir_thresholds(span) if thresholds is None else thresholds, expected_range=span, **options
        )
        self.axes = {}

    def score(self, table: Table) -> Tensor:
        return super().score(table).nan_to_num(0.0).mean(-1).masked_fill(table.cells == 0, torch.nan)


def sevir_thresholds(data_range: float) -> list[float]:
    return [level * data_range / BYTE_RANGE for level in SEVIR_THRESHOLDS]


class POD(ContingencyMetric):
    """Probability of detection: h / (h + m). From 0 to 1; 1 is perfect."""

    higher_is_better = True

    def score(self, table: Table) -> Tensor:
        return table.hit_rate


class FAR(ContingencyMetric):
    """False alarm ratio: f / (h + f). From 0 to 1; 0 is perfect."""

    perfect = 0.0
    higher_is_better = False

    def score(self, table: Table) -> Tensor:
        return table.false_alarms / table.forecast


class POFD(ContingencyMetric):
    """Probability of false detection: f / (f + r). From 0 to 1; 0 is perfect."""

    perfect = 0.0
    higher_is_better = False

    def score(self, table: Table) -> Tensor:
        return table.false_alarm_rate


class FrequencyBias(ContingencyMetric):
    """Frequency bias: (h + f) / (h + m). From 0 up; 1 is perfect."""

    def score(self, table: Table) -> Tensor:
        return ratio(table.forecast, table.observed)


class PeirceSkillScore(ContingencyMetric):
    """Peirce skill score: POD - POFD. From -1 to 1; 1 is perfect.

    Source: pysteps.
    """

    higher_is_better = True

    def score(self, table: Table) -> Tensor:
        return table.hit_rate - table.false_alarm_rate


class HSS(ContingencyMetric):
    """Heidke skill score: 2 (h r - m f) / ((h + m)(m + r) + (h + f)(f + r)). From -1 to 1; 1 is perfect.

    Source: pysteps.
    """

    higher_is_better = True

    def score(self, table: Table) -> Tensor:
        agreement = table.hits * table.correct_negatives - table.misses * table.false_alarms
        room = table.observed * (table.total - table.forecast) + table.forecast * (table.total - table.observed)
        return ratio(2 * agreement, room)


class ETS(ContingencyMetric):
    """Equitable threat score: (h - g) / (h + m + f - g), with g = (h + m)(h + f) / n. From -1/3 to 1; 1 is perfect.

    Source: pysteps.
    """

    higher_is_better = True

    def score(self, table: Table) -> Tensor:
        chance = table.forecast * (table.observed / table.total)
        return ratio(table.hits - chance, table.forecast + table.misses - chance)


class SEDI(ContingencyMetric):
    """Symmetric extremal dependence index: (ln F - ln P + ln(1 - P) - ln(1 - F)) / (the sum of those four logs).
    From -1 to 1; 1 is perfect.

    P is POD and F is POFD. It is NaN where either is 0 or 1.

    Source: pysteps.
    """

    higher_is_better = True

    def score(self, table: Table) -> Tensor:
        errors = table.false_alarm_rate.log() + (-table.hit_rate).log1p()
        successes = table.hit_rate.log() + (-table.false_alarm_rate).log1p()
        return (errors - successes) / (errors + successes)
