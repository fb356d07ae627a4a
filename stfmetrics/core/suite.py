"""A collection of metrics that computes each distinct statistic once, and syncs them together."""

import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torchmetrics import Metric, MetricCollection

from stfmetrics.core.formula import review_all
from stfmetrics.core.groups import add_labelled_batch
from stfmetrics.core.keys import require_distinct
from stfmetrics.core.membership import NamedMetrics, built
from stfmetrics.core.metric import BaseDailyMetric
from stfmetrics.core.migration import by_key
from stfmetrics.core.settings import require_same
from stfmetrics.core.state import State
from stfmetrics.engine.setup import Setup
from stfmetrics.engine.update import StatisticSet
from stfmetrics.measure.statistic import Statistic

if TYPE_CHECKING:
    from stfmetrics.results.result import Result

_SYNC_OPTIONS = ("process_group", "dist_sync_fn", "dist_sync_on_step", "sync_on_compute", "distributed_available_fn")


class Suite(MetricCollection):
    """Metrics that are updated, synced and reset together.

    Args:
        metrics: A dict of key to metric, or a list, whose keys are then the class names. A member may be a class, a
            `functools.partial` or a preset, which the suite builds with `options`. It may also be a suite, whose
            members join this one: under the key "rain", its "csi" becomes "rain_csi".
        prefix: Put before each key.
        postfix: Put after each key.
        preset: Facts to record in every result, such as the preset's name and protocol.
        **options: For each member that the suite builds, unless its `partial` sets them. One that only some of those
            take, such as `thresholds`, goes to them alone. A metric that is already built stays as it is.
    """

    _modules: dict[str, BaseDailyMetric]  # type: ignore[assignment]

    def __init__(
        self,
        metrics: Any,
        *more: Metric,
        prefix: str | None = None,
        postfix: str | None = None,
        preset: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.preset, self._options = dict(preset or {}), options
        #: Where the cells of its maps lie, in the form of `Result.coords`.
        self.coords: Mapping[str, Any] = {}
        #: The tallies that the members share, or None once a plain collection has taken the members.
        self._shared: State | None = State()
        self.statistic_sets: list[StatisticSet] = []
        super().__init__(
            built(metrics, more, options, first=True), prefix=prefix, postfix=postfix, compute_groups=False
        )

    def add_metrics(self, metrics: Any, *more: Metric) -> None:
        """Add members, in the order given. A class gets the suite's options, and another suite's member is cloned."""
        named = metrics if isinstance(metrics, NamedMetrics) else built(metrics, more, self._options, first=False)
        everyone = [*self._modules.items(), *named]
        if not everyone:
            raise ValueError("A Suite needs at least one metric.")
        for key, metric in everyone:
            if not isinstance(metric, BaseDailyMetric):
                raise ValueError(f"{key!r} is not a stfmetrics metric. Keep it in a MetricCollection beside the Suite.")
            if sum(key == other for other, _ in everyone) > 1:
                raise ValueError(f"Two metrics have the key {key!r}. Pass a dict, to give each a key of its own.")
            if metric.update_called:
                raise ValueError(f"{key!r} already holds data, and members share their state. Call `reset()` first.")
            for option in _SYNC_OPTIONS:
                if getattr(metric, option) != getattr(everyone[0][1], option):
                    raise ValueError(f"Members of a Suite sync together, so give them all the same `{option}`.")
        require_distinct(pair for _, metric in everyone for pair in metric.statistic_set.keys.items())
        for key, metric in named:
            is_taken = metric.in_suite or any(metric is member for member in self._modules.values())
            super().__setitem__(key, metric.clone() if is_taken else metric)
        self._share_statistics()

    def _share_statistics(self) -> None:
        keys: dict[Setup, dict[Statistic, str]] = {}
        for member in self._modules.values():
            keys.setdefault(member.setup, {}).update(member.statistic_set.keys)
        self.statistic_sets = [StatisticSet(setup, found) for setup, found in keys.items()]
        if self._shared is not None:
            shared = self._shared = State()
            for member in self._modules.values():
                member.tallies = State({key: shared.setdefault(key, tally) for key, tally in member.tallies.items()})
                member.in_suite = True

    def items(self, keep_base: bool = False, copy_state: bool = True) -> Iterable[tuple[str, Metric]]:  # type: ignore[override]
        # A collection that is given a suite takes its members through this call, and tells them in no other way.
        # It will update them one by one, so each needs a state of its own.
        if sys._getframe(1).f_code is MetricCollection.add_metrics.__code__:
            self._shared = None
            for member in self._modules.values():
                _release(member)
        return super().items(keep_base, copy_state)

    @property
    def tallies(self) -> State:
        if self._shared is not None:
            return self._shared
        if len({member.update_count for member in self._modules.values()}) > 1:
            raise ValueError("The members of this Suite have seen different batches. Update them all, or `reset()`.")
        return State({key: tally for member in self._modules.values() for key, tally in member.tallies.items()})

    def __setitem__(self, key: str, metric: Any) -> None:
        self.add_metrics({key: metric})

    def __delitem__(self, key: str) -> None:
        _release(self._modules.pop(key))
        self._share_statistics()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for member in self._modules.values():
            member.in_suite = self._shared is not None

    @property
    def members(self) -> dict[str, BaseDailyMetric]:
        """The metrics by their keys, with the prefix and the postfix."""
        return {self._set_name(key): member for key, member in self._modules.items()}

    @property
    def settings(self) -> dict[str, Any]:
        return {key: member.settings for key, member in self._modules.items()}

    @property
    def _first(self) -> BaseDailyMetric:
        return next(iter(self._modules.values()))

    def update(self, preds: Any, target: Any, **keywords: Any) -> None:  # type: ignore[override]
        """Add a batch. It takes the keywords of a metric's `update`."""
        if self._shared is None:
            self._add_apart(preds, target, keywords)
            return
        device = add_labelled_batch(self.statistic_sets, self._shared, preds, target, keywords)
        for member in self._modules.values():
            member.note_batch(device)

    def forward(self, preds: Any, target: Any, **keywords: Any) -> dict[str, Tensor]:
        """Add a batch, and return that batch's own scores."""
        batch = self._add_apart(preds, target, keywords)
        if self._first.dist_sync_on_step:
            batch = self._first.over_ranks(batch, self.settings)
        return {key: member.score_step(batch) for key, member in self.members.items()}

    def _add_apart(self, preds: Any, target: Any, keywords: Mapping[str, Any]) -> State:
        """Add a batch by way of a state of its own, and return that."""
        batch = self.tallies.fresh()
        add_labelled_batch(self.statistic_sets, batch, preds, target, keywords)
        self._add(batch)
        return batch

    def _add(self, state: State) -> None:
        members, device = self._modules.values(), state.device
        if self._shared is not None:
            self._shared.add(state)
        else:
            for member, total in zip(members, [member.plus(state) for member in members], strict=True):
                member.tallies = total
        for member in members:
            member.note_batch(device and member.tallies.device)

    def compute(self) -> dict[str, Tensor]:
        """Each member's `compute()`, after one sync."""
        return self._values(overall=False)

    def overall(self) -> dict[str, Tensor]:
        """Each member's `overall()`, after one sync."""
        return self._values(overall=True)

    def result(self) -> "Result":
        """Everything about the scores, on the CPU, after one sync."""
        from stfmetrics.results.building import build_result

        state = self._first.to_score(self.tallies, self.settings)
        return replace(build_result(self.members, state, single=False, preset=self.preset), coords=self.coords)

    def plot(self, *keys: Any, **options: Any) -> Any:
        """`result().plot()`. It syncs, so every rank must call it."""
        return self.result().plot(*keys, **options)

    def _values(self, overall: bool) -> dict[str, Tensor]:
        tallies = self._first.to_score(self.tallies, self.settings)
        review_all(self._modules.values(), tallies)
        return {
            key: member.on_own_device(member.values(tallies, overall=overall or not member.per_lead))
            for key, member in self.members.items()
        }

    def reset(self) -> None:
        for member in self._modules.values():
            member.restore(member.tallies.fresh())

    def merge_state(self, other: "Suite") -> None:
        """Add the state of a suite with the same members and settings."""
        if not isinstance(other, Suite):
            raise ValueError(f"A Suite merges only with a Suite, not with {type(other).__name__}.")
        require_same(self.settings, other.settings, "The two suites")
        self._add(other.tallies)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any, **options: Any) -> None:
        """Load every member or none, since they share their sums."""
        members = {f"{prefix}{key}.": member for key, member in self._modules.items()}
        parts = {start: member.own_entries(state_dict, start) for start, member in members.items()}
        if self._shared is not None and (saved := by_key(ChainMap(*parts.values()))):
            for member, state in [(member, member.find_in(saved)) for member in members.values()]:
                member.restore(state)
            for name in [start + name for start, part in parts.items() for name in part]:
                del state_dict[name]
        super()._load_from_state_dict(state_dict, prefix, *others, **options)


def _release(member: BaseDailyMetric) -> None:
    member.in_suite, member.tallies = False, member.tallies.copy()
