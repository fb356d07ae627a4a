"""The base of every score: its options, and its formula applied to a state."""

import copy
import json
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.accumulator import AccumulatorMixin
from stfmetrics.core.averaging import FrameMean
from stfmetrics.core.cells import LandMaskMixin
from stfmetrics.core.channels import parse_selection, parse_units
from stfmetrics.core.keys import key_of, require_distinct
from stfmetrics.core.loss import NO_GRADIENT, batch_loss, parse_softness, statistics_of_loss
from stfmetrics.core.options import Label, Labels
from stfmetrics.core.settings import as_json, keyword_defaults, positional_names
from stfmetrics.core.state import State, Tallies
from stfmetrics.engine.layout import Layout
from stfmetrics.engine.setup import Setup, parse_scaling
from stfmetrics.engine.update import StatisticSet
from stfmetrics.measure.size import AXES, check_size
from stfmetrics.measure.statistic import COVERAGE, Statistic, Sums

if TYPE_CHECKING:
    from stfmetrics.results.result import Result

Axes = Mapping[str, Labels | None]
"""A score's own axes, in order. None marks an axis of length 1 that the result leaves out."""

# They say how to sync, and not what is scored.
_TORCHMETRICS_OPTIONS = {
    "compute_on_cpu",
    "compute_with_cache",
    "dist_sync_fn",
    "dist_sync_on_step",
    "distributed_available_fn",
    "process_group",
    "sync_on_compute",
}


class BaseDailyMetric(LandMaskMixin, AccumulatorMixin):
    """A score for each lead: one or more statistics, and a formula on their sums.

    A subclass passes its statistics to this constructor and writes `score`.

    Args:
        layout: The axis order, from B (or N), T, C, H and W (or P, for points) and, for an ensemble, M.
            Any may be absent.
        per_lead: With False, `compute()` returns `overall()`.
        leads: A count, or labels. By default the first update sets the count.
        per_channel: Keep channels apart.
        channels: Names for the channels. It implies `per_channel`.
        select: The channels to score, by name or position. One drops the channel axis, and a list keeps it.
        units: The data's unit, such as "K", or a dict by channel. Results, tables and plots carry it.
        per_cell: Give a map: keep the grid, and pool over samples alone. The result ends with `y` and `x`, or `point`.
        average: "pooled" applies the formula once, to the sums of all frames. "frames" applies it to each frame,
            and takes the mean of those where it is defined.
        denormalize: `(mean, std)`, numbers or one for each channel. Both fields become `x * std + mean` first.
        land_mask: (H, W), True on land, which is not scored.
        mask: (H, W), True where scored.
        weights: Relative cell weights, (H, W) or (H, 1).
        regions: A dict of name to (H, W) mask, or to a band of shape (H, 1) or (1, W). They may overlap.
        groups: A count, or a list of names or numbers. `update` then takes `group`.
        bootstrap: A number of replicates, for intervals. `update` then takes `sample_id`.
        seed: The seed of the bootstrap's draws.
        members: With M in the layout, score the "mean" of the members, or "each" as a forecast of its own, and pool.
        softness: For the loss of an event score. See `loss`.
        **options: torchmetrics' own options.
    """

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
    #: The constructor's keywords as they were given, from which a saved result builds the metric again.
    given_options: dict[str, Any]
    _given_regions_id: int
    default_layout: ClassVar[str] = "BTCHW"
    default_members: ClassVar[str] = "mean"
    #: For a score of pairs of channels: the position of the second, for each one that is selected.
    partners: tuple[int, ...] | None = None

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        metric = super().__new__(cls)
        options |= zip(positional_names(cls), arguments, strict=False)
        kept = {name: check.plain(value) for name, value in options.items() if name not in _TORCHMETRICS_OPTIONS}
        vars(metric).update(given_options=kept, _given_regions_id=id(options.get("regions")))
        return metric

    def __init__(
        self,
        *statistics: Statistic,
        layout: str | None = None,
        per_lead: bool = True,
        leads: Any = None,
        per_channel: bool = False,
        channels: Any = None,
        select: Any = None,
        units: Any = None,
        per_cell: bool = False,
        average: str = "pooled",
        denormalize: Any = None,
        land_mask: Any = None,
        mask: Any = None,
        weights: Any = None,
        regions: Mapping[Any, Any] | None = None,
        groups: Any = None,
        bootstrap: int | None = None,
        seed: int = 0,
        members: str | None = None,
        softness: float | None = None,
        **options: Any,
    ) -> None:
        if unknown := sorted(set(options) - _TORCHMETRICS_OPTIONS):
            known = [name for name in keyword_defaults(type(self)) if name not in self.refuses]
            raise ValueError(f"{type(self).__name__} has no option `{unknown[0]}`. It takes: {', '.join(known)}.")
        self.refuse(groups=groups, bootstrap=bootstrap)
        self.regions = self._keep_regions(regions)
        if self.regions:
            # By name, so that states add up whatever the order of the dict.
            regions = {name: self.regions[name] for name in sorted(self.regions, key=str)}
        axes = Layout.parse(self.default_layout if layout is None else layout)
        if axes.has_points and any(statistic.needs_grid for statistic in statistics):
            raise ValueError(f"{type(self).__name__} does not take `layout` with P: it needs a grid, and not points.")
        names = check.labels(channels, "channels")
        positions, self._drops_channel = parse_selection(select, names)
        setup = Setup(
            layout=axes,
            cells=self.choose_cells(land_mask, mask, weights, regions, axes.has_points),
            leads=check.labels(leads, "leads", first=1),
            per_channel=check.flag(per_channel, "per_channel") or names is not None or positions is not None,
            channels=names,
            denormalize=parse_scaling(denormalize),
            groups=check.labels(groups, "groups"),
            bootstrap=0 if bootstrap is None else check.count(bootstrap, "bootstrap", least=0),
            seed=check.count(seed, "seed", least=0),
            members=self._choose_members(members, axes, statistics),
            select=positions,
            partners=self.partners,
            per_cell=check.flag(per_cell, "per_cell"),
        )
        self.setup, self.statistic = setup, statistics[0]
        self._units = parse_units(units, names, setup.per_channel)
        self._frame_mean = self._choose_average(average, statistics)
        #: Whether the score is cell by cell, and quick to map with `per_cell`.
        self.has_map = self._why_no_map(statistics) is None and not any(
            statistic.needs_grid or statistic.is_histogram for statistic in statistics
        )
        if setup.per_cell and (reason := self._why_no_map(statistics) or _clash_with_maps(setup)):
            raise ValueError(f"{type(self).__name__} does not take `per_cell`{reason}.")
        if any(statistic.uses_members for statistic in statistics) and not setup.layout.has_members:
            raise ValueError(f"{type(self).__name__} scores an ensemble, so `layout` needs an M axis, as in 'BMTCHW'.")
        known_axes = (setup.leads, setup.groups, setup.select or setup.channels, regions)
        check_size([1 + setup.bootstrap, *(len(labels or [0]) for labels in known_axes), 2])
        described = setup.describe()
        self._keys = {one: key_of(one, described) for one in (COVERAGE, *statistics, self._frame_mean) if one}
        require_distinct(self._keys.items())
        super().__init__(self._keys, **options)
        #: Where each region, in the order given, lies in the state.
        self.region_order = [described["regions"].index(name) for name in self.regions]
        self.softness = parse_softness(self, softness)
        self.per_lead = check.flag(per_lead, "per_lead")

    @cached_property
    def statistic_set(self) -> StatisticSet:  # type: ignore[override]
        if self._frame_mean is not None:
            # Only now has a subclass set all that its formula reads. Plans outlive the metric, so they get a copy.
            formula = copy.copy(self)
            vars(formula).update(tallies=State(), _keys={}, _frame_mean=None, process_group=None, dist_sync_fn=None)
            self._frame_mean.formula[:] = [formula.score]
        return StatisticSet(self.setup, self._keys)

    def _choose_average(self, average: Any, statistics: tuple[Statistic, ...]) -> FrameMean | None:
        if check.choice(average, "average", ["pooled", "frames"]) == "pooled":
            return None
        if not self.has_leads or any(statistic.span > 1 or statistic.series for statistic in statistics):
            raise ValueError(f"{type(self).__name__} does not take `average`: it is formed from several frames.")
        return FrameMean(statistics, type(self), json.dumps(self._own_settings(), sort_keys=True))

    def _why_no_map(self, statistics: Iterable[Statistic]) -> str | None:
        if not all(statistic.by_cell for statistic in statistics):
            return ": it is formed from whole frames, and not cell by cell"
        if not set(self.setup.layout.preds) & set("HP"):
            return " with a layout that has no cells"
        return " with `average='frames'`, since a cell has no frames" if self._frame_mean else None

    def _choose_members(self, members: Any, layout: Layout, statistics: Iterable[Statistic]) -> str:
        if members is not None and any(statistic.uses_members for statistic in statistics):
            raise ValueError(f"{type(self).__name__} does not take `members`: it scores the ensemble as a whole.")
        chosen = check.choice(self.default_members if members is None else members, "members", ["mean", "each"])
        return chosen if layout.has_members else "mean"

    def _keep_regions(self, regions: Any) -> dict[Label, Any]:
        if not isinstance(regions, Mapping) or not regions:
            return {}
        # The snapshot in `given_options` serves, unless a subclass has made the regions itself.
        is_given = id(regions) == self._given_regions_id and list(regions) == list(self.given_options["regions"])
        masks = self.given_options["regions"] if is_given else check.plain(regions)
        return dict(zip(check.labels(list(regions), "regions") or (), masks.values(), strict=True))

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

    @cached_property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        """How the metric was built, as JSON values. An array appears as its shape and hash."""
        return as_json(
            {
                "metric": type(self).__name__,
                **self._own_settings(),
                **self.setup.describe(),
                "average": self._frame_mean and "frames",
                "statistics": sorted(
                    key_of(statistic) for statistic in self.statistic_set.keys if statistic != COVERAGE
                ),
            }
        )

    def _own_settings(self) -> dict[str, Any]:
        common = keyword_defaults(BaseDailyMetric)
        own = check.plain(keyword_defaults(type(self))) | self.given_options
        return as_json({name: x for name, x in own.items() if name not in common and name not in self.refuses})

    @property
    def formula(self) -> Callable[[Any], Tensor]:
        """What turns the sums into the score."""
        return self.score if self._frame_mean is None else self._frame_mean.mean

    def compute(self) -> Tensor:
        """The score for each lead, synced over ranks. With `per_lead=False`, `overall()`."""
        return self._reviewed_values(overall=not self.per_lead)

    def overall(self) -> Tensor:
        """The score over all leads, synced over ranks."""
        return self._reviewed_values(overall=True)

    def loss(self, preds: Any, target: Any, *, softness: float | None = None, **keywords: Any) -> Tensor:
        """One differentiable number for this batch, to train on. Lower is better, and no state changes.

        It is the batch's overall score, or that score's distance from perfect, as in 1 - SSIM. Over channels, regions
        and thresholds it is the mean of those that are defined, and 0 if none is. It is NaN for a broken forecast.
        It is float32, unless `preds` is float64.

        Args:
            preds, target, **keywords: As for `update`. `group` and `sample_id` play no part.
            softness: For CSI, FSS and IIEE: the width, in the data's unit, of the sigmoid that replaces an event's
                step in both fields. By default it is the constructor's.
        """
        # The engine looks at shapes and values on the host, so a user's compiler must leave it alone.
        run = torch.compiler.disable(batch_loss) if torch.compiler.is_compiling() else batch_loss
        return run(self, preds, target, softness, keywords)

    @cached_property
    def loss_statistics(self) -> StatisticSet:
        return statistics_of_loss(self)

    def result(self) -> "Result":
        """Everything about the score, on the CPU, after one sync."""
        from stfmetrics.results.building import build_result

        return build_result({type(self).__name__: self}, self.to_score(self.tallies, self.settings), single=True)

    def plot(self, *keys: Any, **options: Any) -> Any:
        """`result().plot()`. It syncs, so every rank must call it."""
        return self.result().plot(*keys, **options)

    def score_batch(self, tallies: Tallies) -> Tensor:
        return self.values(tallies, overall=not self.per_lead)

    def values(self, tallies: Tallies, *, overall: bool) -> Tensor:
        """The score of some tallies, with no sync and no checks."""
        return self.evaluate(tallies, self.formula, overall, replicates=False)[0]

    def without_leads(self, formula: Callable[[Any], Tensor], sums: Sums) -> Tensor:
        """A formula's overall value, with a lead axis of length 1, from this metric's sums for each lead."""
        if self.over_leads == "pool":
            return formula(sums.pooled())
        return formula(sums).mean(1, keepdim=True) if self.over_leads == "mean" else formula(sums)[:, -1:]

    def _reviewed_values(self, overall: bool) -> Tensor:
        tallies = self.to_score(self.tallies, self.settings)
        review_all([self], tallies)
        return self.on_own_device(self.values(tallies, overall=overall))

    def on_own_device(self, values: Tensor) -> Tensor:
        return values if self.device.type == "mps" else values.to(self.device)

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

    def without_state(self) -> Self:
        """A light copy that keeps the formula and the settings."""
        formula = copy.copy(self)
        formula.process_group, formula.dist_sync_fn = None, None
        formula.reset()
        return formula


def _clash_with_maps(setup: Setup) -> str | None:
    if setup.cells.regions:
        return " with `regions`, since a map shows every region. Use a second metric for those"
    return " with `bootstrap`, since each replicate would be a map. Use a second metric" if setup.bootstrap else None


def review_all(metrics: Iterable[BaseDailyMetric], tallies: Tallies) -> None:
    """Check the values behind some metrics, and give each distinct warning once."""
    for message in dict.fromkeys(message for metric in metrics for message in metric.findings(tallies)):
        warnings.warn(message, stacklevel=4)
