"""A collection of metrics that computes each distinct statistic once, and syncs them together."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torchmetrics import Metric, MetricCollection

from stfmetrics.core.accumulator import fresh
from stfmetrics.core.metric import BaseDailyMetric, build_result, review_all
from stfmetrics.core.settings import require_same
from stfmetrics.core.state import Tallies, add_all
from stfmetrics.engine.setup import Setup
from stfmetrics.engine.sweep import Sweep, add_batch
from stfmetrics.measure.statistic import Statistic
from stfmetrics.results.result import Result

_SYNC_OPTIONS = ("process_group", "dist_sync_fn", "dist_sync_on_step", "sync_on_compute", "distributed_available_fn")


class Suite(MetricCollection):
    """Metrics that are updated, synced and reset together.

    Args:
        metrics: A dict of key to metric, or a list, whose keys are then the class names.
        prefix: Put before each key.
        postfix: Put after each key.
        preset: Facts to record in every result, such as the preset's name and protocol.
    """

    _modules: dict[str, BaseDailyMetric]  # type: ignore[assignment]

    def __init__(
        self,
        metrics: Any,
        *more: Metric,
        prefix: str | None = None,
        postfix: str | None = None,
        preset: Mapping[str, Any] | None = None,
    ) -> None:
        self.preset = dict(preset or {})
        self.tallies: Tallies = {}
        self.sweeps: list[Sweep] = []
        super().__init__(metrics, *more, prefix=prefix, postfix=postfix, compute_groups=False)

    def add_metrics(self, metrics: Any, *more: Metric) -> None:
        """Add members, in the order given. One that belongs to another suite is cloned."""
        named = _by_key([*metrics, *more] if isinstance(metrics, Sequence) else [metrics, *more])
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
        for key, metric in named:
            member = metric.clone() if metric.in_suite else metric
            super().__setitem__(key, member)
            member.in_suite = True
        self._share_statistics()

    def _share_statistics(self) -> None:
        statistics: dict[Setup, list[Statistic]] = {}
        self.tallies = {}
        for member in self._modules.values():
            statistics.setdefault(member.setup, []).extend(member.sweep.keys)
            member.tallies = {key: self.tallies.setdefault(key, tally) for key, tally in member.tallies.items()}
        self.sweeps = [Sweep(setup, found) for setup, found in statistics.items()]

    def __setitem__(self, key: str, metric: Any) -> None:
        self.add_metrics({key: metric})

    def __delitem__(self, key: str) -> None:
        removed = self._modules.pop(key)
        removed.in_suite = False
        removed.tallies = {name: tally.copy() for name, tally in removed.tallies.items()}
        self._share_statistics()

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
        device = add_batch(self.sweeps, self.tallies, preds, target, keywords)
        for member in self._modules.values():
            member.note_batch(device)

    def forward(self, preds: Any, target: Any, **keywords: Any) -> dict[str, Tensor]:
        """Add a batch, and return that batch's own scores."""
        batch = fresh(self.tallies)
        device = add_batch(self.sweeps, batch, preds, target, keywords)
        add_all(self.tallies, batch)
        for member in self._modules.values():
            member.note_batch(device)
        if self._first.dist_sync_on_step:
            batch = self._first.over_ranks(batch, self.settings)
        return {key: member.score_step(batch) for key, member in self.members.items()}

    def compute(self) -> dict[str, Tensor]:
        """Each member's `compute()`, after one sync."""
        return self._values(overall=False)

    def overall(self) -> dict[str, Tensor]:
        """Each member's `overall()`, after one sync."""
        return self._values(overall=True)

    def result(self) -> Result:
        """Everything about the scores, on the CPU, after one sync."""
        return build_result(
            self.members, self._first.to_score(self.tallies, self.settings), single=False, preset=self.preset
        )

    def plot(self, *_: Any, **options: Any) -> Any:
        """`result().plot()`. It syncs, so every rank must call it."""
        return self.result().plot(**options)

    def _values(self, overall: bool) -> dict[str, Tensor]:
        tallies = self._first.to_score(self.tallies, self.settings)
        review_all(self._modules.values(), tallies)
        return {
            key: member.on_own_device(member.values(tallies, overall=overall or not member.per_lead))
            for key, member in self.members.items()
        }

    def reset(self) -> None:
        for tally in self.tallies.values():
            tally.clear()
        for member in self._modules.values():
            member.note_reset()

    def merge_state(self, other: "Suite") -> None:
        """Add the state of a suite with the same members and settings."""
        if not isinstance(other, Suite):
            raise ValueError(f"A Suite merges only with a Suite, not with {type(other).__name__}.")
        require_same(self.settings, other.settings, "The two suites")
        add_all(self.tallies, other.tallies)
        held = next(iter(self.tallies.values())).sums
        for member in self._modules.values():
            member.note_batch(None if held is None else held.device)


def _by_key(items: list[Any]) -> list[tuple[str, Any]]:
    named: list[tuple[str, Any]] = []
    for item in items:
        named += item.items() if isinstance(item, Mapping | MetricCollection) else [(type(item).__name__, item)]
    return named
