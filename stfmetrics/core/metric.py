"""The base of every score: its options, and the methods that users call."""

import copy
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from stfmetrics.core import options as check
from stfmetrics.core.accumulator import AccumulatorMixin
from stfmetrics.core.averaging import FrameMean
from stfmetrics.core.cells import LandMaskMixin
from stfmetrics.core.channels import parse_selection, parse_units
from stfmetrics.core.formula import Formula, review_all
from stfmetrics.core.keys import key_of, require_distinct
from stfmetrics.core.loss import batch_loss, parse_softness, statistics_of_loss
from stfmetrics.core.options import Label
from stfmetrics.core.settings import as_json, keyword_defaults, positional_names
from stfmetrics.core.state import State, Tallies
from stfmetrics.engine.layout import Layout
from stfmetrics.engine.setup import Setup, parse_scaling
from stfmetrics.engine.update import StatisticSet
from stfmetrics.measure.size import check_size
from stfmetrics.measure.statistic import COVERAGE, Statistic

if TYPE_CHECKING:
    from stfmetrics.results.result import Result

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


class BaseDailyMetric(Formula, LandMaskMixin, AccumulatorMixin):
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

    def _reviewed_values(self, overall: bool) -> Tensor:
        tallies = self.to_score(self.tallies, self.settings)
        review_all([self], tallies)
        return self.on_own_device(self.values(tallies, overall=overall))

    def on_own_device(self, values: Tensor) -> Tensor:
        return values if self.device.type == "mps" else values.to(self.device)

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
