"""What a score's author writes, and how that turns a state into labelled values."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core.averaging import FrameMean
from stfmetrics.core.channels import Units
from stfmetrics.core.loss import NO_GRADIENT
from stfmetrics.core.options import Labels
from stfmetrics.core.state import Tallies
from stfmetrics.engine.setup import Setup
from stfmetrics.engine.update import StatisticSet
from stfmetrics.measure.size import AXES
from stfmetrics.measure.statistic import COVERAGE, Statistic, Sums

Axes = Mapping[str, Labels | None]
"""A score's own axes, in order. None marks an axis of length 1 that the result leaves out."""


class Formula:
    """The part of a metric that reads sums. It holds no state, and never syncs."""

    #: The score's unit, in which "{data}" stands for the unit of the data.
    unit: str = ""
    #: The score of a perfect forecast, if there is one.
    perfect: float | None = None
    #: The score's own axes.
    axes: Axes = {}
    #: How `overall()` removes the lead axis: "pool" the sums, or take the "mean" or the "last" of the scores.
    over_leads: str = "pool"
    #: Why `loss` is refused, or None for a score with a useful gradient.
    why_no_loss: str | None = NO_GRADIENT
    #: True for a score of events, whose loss replaces their step with a sigmoid.
    loss_needs_softness: bool = False
    #: False for a score that exists only overall.
    has_leads: bool = True
    #: For a score that spans leads: how many lead labels come before that of its first step.
    skipped_labels: int = 0

    # The metric's constructor sets these.
    setup: Setup
    statistic: Statistic
    statistic_set: StatisticSet
    regions: Mapping[Any, Any]
    region_order: list[int]
    _frame_mean: FrameMean | None
    _drops_channel: bool
    _units: Units

    def score(self, sums: Any) -> Tensor:
        """The formula, on the `Sums` of the first statistic. `sums.of(statistic)` gives another's."""
        raise NotImplementedError

    def details(self, sums: Any) -> Mapping[str, Tensor]:
        """Numbers shaped like the score that a result carries beside it, such as the counts behind it."""
        return {}

    def own_axes(self, sums: Any) -> Axes:
        """`axes`, for a score whose labels depend on the data."""
        return self.axes

    def review(self, sums: Any) -> Iterable[str]:
        """Check the sums at `compute()`: raise a `ValueError` for bad input, and yield any warnings."""
        return ()

    def spoiled(self, broken: Tensor) -> Tensor:
        """From the count of broken cells at each lead (axis 1), a count that is positive at each spoiled step."""
        span = self.statistic.span
        return broken if span == 1 else broken.unfold(1, span, 1).sum(-1)

    @property
    def formula(self) -> Callable[[Any], Tensor]:
        """What turns the sums into the score."""
        return self.score if self._frame_mean is None else self._frame_mean.mean

    def values(self, tallies: Tallies, *, overall: bool) -> Tensor:
        """The score of some tallies, with no sync and no checks."""
        return self.evaluate(tallies, self.formula, overall, replicates=False)[0]

    def without_leads(self, formula: Callable[[Any], Tensor], sums: Sums) -> Tensor:
        """A formula's overall value, with a lead axis of length 1, from this metric's sums for each lead."""
        if self.over_leads == "pool":
            return formula(sums.pooled())
        return formula(sums).mean(1, keepdim=True) if self.over_leads == "mean" else formula(sums)[:, -1:]

    def _is_empty(self, tallies: Tallies) -> bool:
        return tallies[self.statistic_set.keys[COVERAGE]].sums is None

    def sums_of(self, tallies: Tallies, replicates: bool = False) -> Sums:
        named = {}
        for statistic, key in self.statistic_set.keys.items():
            tally = tallies[key]
            assert tally.sums is not None
            named[statistic] = tally.schema.unpack(tally.sums if replicates else tally.sums[:1])
            if tally.peaks is not None:
                named[statistic] |= zip(tally.schema.peaks, tally.peaks.amax(0).unbind(), strict=True)
        return Sums.together(named)[self.statistic]

    def evaluate(self, tallies: Tallies, formula: Callable[[Any], Tensor], overall: bool, replicates: bool) -> Tensor:
        """A formula's values, with the replicate axis first and then the result's axes."""
        overall = overall or not self.has_leads
        if self._is_empty(tallies):
            sizes = [len(labels) for name, labels in self.labels(tallies).items() if name != "lead" or not overall]
            return torch.full((1 + self.setup.bootstrap * replicates, *sizes), math.nan, dtype=torch.float64)
        by_lead = self.sums_of(tallies, replicates=replicates)
        coverage = by_lead.of(COVERAGE)
        values = self.without_leads(formula, by_lead) if overall else formula(by_lead)
        broken = coverage.broken[:1]
        undefined = (broken.sum(1, keepdim=True) if overall else self.spoiled(broken)) > 0
        if self.setup.per_cell:
            undefined |= (coverage.cells.sum(1, keepdim=True) if overall else coverage.cells) == 0
        values = values.masked_fill(undefined.view(undefined.shape + (1,) * (values.ndim - len(AXES))), math.nan)
        if self.setup.per_cell:
            values = values.movedim(4, -1).unflatten(-1, self._grid(tallies)).unsqueeze(3)
        else:
            values = values.transpose(3, 4)
        if self.region_order != sorted(self.region_order):
            # Indexing by a list would send it to the device, and wait.
            values = torch.stack([values.select(3, position) for position in self.region_order], 3)
        kept = [True, not overall, self.setup.groups, self.regions, self.setup.per_channel and not self._drops_channel]
        kept += self.own_axes(by_lead).values()
        return values[tuple(slice(None) if keep else 0 for keep in kept)].contiguous()

    def _grid(self, tallies: Tallies) -> tuple[int, ...]:
        grid = tallies[self.statistic_set.keys[COVERAGE]].schema.grid or (0, 0)
        return grid[self.setup.layout.has_points :]

    def labels(self, tallies: Tallies) -> dict[str, Labels]:
        """The labels of each axis of the score by lead."""
        setup, leads, own = self.setup, 0, self.axes
        if not self._is_empty(tallies):
            sums = self.sums_of(tallies)
            leads, own = sums.of(COVERAGE).broken.shape[1], self.own_axes(sums)
        span = self.statistic.span
        axes = {
            "lead": (setup.leads or tuple(range(1, leads + 1)))[self.skipped_labels :][: leads - span + 1]
            if leads
            else (),
            "group": setup.groups,
            "region": tuple(self.regions) or None,
            "channel": self._channels(tallies) if setup.per_channel and not self._drops_channel else None,
            **own,
        }
        if setup.per_cell:
            names = ["point"] if setup.layout.has_points else ["y", "x"]
            axes |= {name: tuple(range(size)) for name, size in zip(names, self._grid(tallies), strict=True)}
        return {
            name: labels for name, labels in axes.items() if labels is not None and (self.has_leads or name != "lead")
        }

    def _channels(self, tallies: Tallies) -> Labels:
        names, select, sums = self.setup.channels, self.setup.select, tallies[self.statistic_set.keys[COVERAGE]].sums
        if select is not None:
            return select if names is None else tuple(names[position] for position in select)
        return names or tuple(range(0 if sums is None else sums.shape[AXES.index("channel")]))

    def data_units(self, tallies: Tallies) -> str | tuple[str | None, ...] | None:
        """The unit of the data, or that of each channel of the score where they differ."""
        if not isinstance(self._units, Mapping):
            return self._units
        units = tuple(map(self._units.get, self._channels(tallies)))
        return units if len(set(units)) > 1 else next(iter(units), None)

    def detail_names(self, tallies: Tallies) -> list[str]:
        return [] if self._is_empty(tallies) else list(self.details(self.sums_of(tallies)))

    def findings(self, tallies: Tallies) -> Iterator[str]:
        """Raise for bad values that the sums show, and yield the warnings."""
        if self._is_empty(tallies):
            yield "No batch was scored on any rank, so there is no score. Call `update` first."
            return
        for message, count in tallies[self.statistic_set.keys[COVERAGE]].faults.items():
            if count:
                raise ValueError(f"{message} An earlier update had {int(count)} bad values.")
        sums = self.sums_of(tallies)
        if broken := int(sums.of(COVERAGE).broken.sum()):
            counted = ", counted once in each of their regions," if self.regions else ""
            yield (
                f"{broken} scored cells{counted} had a NaN or infinite forecast (or an infinite target), "
                f"so {'their own scores' if self.setup.per_cell else 'the scores of their leads'} are NaN."
            )
        yield from self.review(sums)


def review_all(metrics: Iterable[Formula], tallies: Tallies) -> None:
    """Check the values behind some metrics, and give each distinct warning once."""
    for message in dict.fromkeys(message for metric in metrics for message in metric.findings(tallies)):
        warnings.warn(message, stacklevel=4)
