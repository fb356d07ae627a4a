"""Scores of events, from one table of hits, misses, false alarms and correct negatives."""

from typing import Any

from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.measure.blocks import require_blocks_fit
from stfmetrics.measure.events import EventStatistic
from stfmetrics.measure.frames import Frames
from stfmetrics.measure.statistic import Measured, Shape, Sums, ratio, stacked
from stfmetrics.metrics.event_options import parse_events
from stfmetrics.metrics.scale import DataRangeMixin


class Table(Sums):
    """`hits`, `misses`, `false_alarms`, `correct_negatives` and what follows from them, by threshold."""

    @property
    def forecast(self) -> Tensor:
        return self.hits + self.false_alarms

    @property
    def observed(self) -> Tensor:
        return self.hits + self.misses

    @property
    def total(self) -> Tensor:
        return self.observed + (self.false_alarms + self.correct_negatives)

    @property
    def hit_rate(self) -> Tensor:
        return self.hits / self.observed

    @property
    def false_alarm_rate(self) -> Tensor:
        return self.false_alarms / (self.false_alarms + self.correct_negatives)


class Contingency(EventStatistic, name="contingency", version=2):
    """For each threshold, the cells with an event in both fields, in one, and in neither."""

    pool: int
    pooling: str = "max"
    padded: bool = False
    sums_type = Table

    @property
    def needs_grid(self) -> bool:  # type: ignore[override]
        return self.pool > 1

    def measure(self, frames: Frames) -> Measured:
        tables = []
        for event in self.events:
            known = frames.where_known(event.threshold)
            blocks = known.blocks(self.pool, padded=self.padded) if self.pool > 1 else None
            tables.append(known.table(event, blocks, self.pooling))
        return stacked(("hits", "misses", "false_alarms", "correct_negatives"), tables)

    def check(self, shape: Shape) -> None:
        require_blocks_fit(self.pool, shape)


class ContingencyMetric(DataRangeMixin):
    """The base of scores on a `Table`, with hits h, misses m, false alarms f, correct negatives r and total n.

    Args:
        thresholds: An event is a value above the threshold. A list adds an axis. So does a dict of name to map, or
            a list of names whose maps come as `update(thresholds={name: map})`. A map is (H, W), or has every axis
            of the target. It is denormalised as the target is, and cells where it is NaN are left out.
        inclusive: A value at the threshold is an event too.
        below: An event is a value under the threshold, as for frost or drought.
        pool: Pool both fields over square blocks of this side first.
        pooling: Take each block's "max", or its "mean".
        remainder: At the grid's end, "drop" the cells that fill no block, or "pad" them to a block of their own.
    """

    perfect: float | None = 1.0

    def __init__(
        self,
        *,
        thresholds: Any = None,
        inclusive: bool = False,
        below: bool = False,
        pool: int = 1,
        pooling: str = "max",
        remainder: str = "drop",
        **options: Any,
    ) -> None:
        events, labels = parse_events(thresholds, inclusive, below)
        table = Contingency(
            **events,
            pool=check.count(pool, "pool"),
            pooling=check.choice(pooling, "pooling", ["max", "mean"]),
            padded=check.choice(remainder, "remainder", ["drop", "pad"]) == "pad",
        )
        super().__init__(table, **options)
        self.axes = {"threshold": labels}


class CSI(ContingencyMetric):
    """Critical success index: h / (h + m + f). From 0 to 1; 1 is perfect.

    >>> import torch
    >>> CSI(thresholds=[1, 5], layout="B")(torch.tensor([2.0, 6.0, 0.0]), torch.tensor([3.0, 2.0, 0.0]))
    tensor([[1., 0.]], dtype=torch.float64)

    Source: pysteps.
    """

    why_no_loss, loss_needs_softness = None, True
    higher_is_better = True

    def score(self, table: Table) -> Tensor:
        return table.hits / (table.forecast + table.misses)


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
