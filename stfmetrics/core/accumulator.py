"""The state of a metric. With `suite.py`, this is the only user of torchmetrics' private names."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from stfmetrics.core.distributed import sum_over_ranks
from stfmetrics.core.settings import require_same
from stfmetrics.core.state import Tallies, Tally, add_all, flatten, unflatten
from stfmetrics.engine.sweep import Sweep, add_batch
from stfmetrics.measure.arrays import digest

# Keywords that only some scores take. A plain collection offers each of its keywords to every member.
_KEYWORDS_OF_OTHER_SCORES = {"climatology", "target_index"}


def fresh(tallies: Tallies) -> Tallies:
    return {key: Tally(tally.statistic) for key, tally in tallies.items()}


class AccumulatorMixin(Metric):
    """Owns the state: adding batches, `merge_state`, syncing, `forward`, and keeping it float64 on the right device."""

    is_differentiable = False
    full_state_update = False

    #: What two metrics must agree on for their states to be added.
    settings: dict[str, Any]

    def __init__(self, sweep: Sweep, **options: Any) -> None:
        super().__init__(**options)
        # A cached result lets one rank skip a collective that the others enter.
        self.compute_with_cache = False
        self.sweep = sweep
        self.in_suite = False
        self._is_persistent = False
        self._unsynced: Tallies = {}
        # A plain MetricCollection shares the state of members whose `_defaults` have equal names and equal
        # tensors. The digest keeps different statistics apart, and `_held_sums` different histories.
        self._state_name = f"tallies_{digest(' '.join(sorted(sweep.keys.values())))}"
        self._defaults = {self._state_name: [], "_held_sums": []}
        self.tallies = {key: Tally(statistic) for statistic, key in sweep.keys.items()}

    @property
    def tallies(self) -> Tallies:
        return vars(self)[self._state_name]

    @tallies.setter
    def tallies(self, tallies: Tallies) -> None:
        vars(self)[self._state_name] = tallies

    @property
    def _held_sums(self) -> list[Tensor]:
        return [tally.sums for tally in self.tallies.values() if tally.sums is not None]

    @_held_sums.setter
    def _held_sums(self, _: list[Tensor]) -> None:
        """They arrive with the tallies."""

    @property
    def metric_state(self) -> dict[str, Any]:
        return flatten(self.tallies)

    def update(
        self,
        preds: Any,
        target: Any,
        *,
        mask: Any = None,
        sample_weight: Any = None,
        lead: int | None = None,
        group: Any = None,
        sample_id: Any = None,
        **extra: Any,
    ) -> None:
        """Add a batch of tensors or NumPy arrays, of any real dtype. NaN in `target` means not observed.

        Args:
            preds: The forecast, in the metric's `layout`.
            target: The truth, of the same shape, less any member axis.
            mask: True where scored. (H, W), or every axis of the target, each of its length or of 1.
            sample_weight: (B,), or every axis of the target. A weight of 0 drops a sample whatever it holds.
            lead: The lead index at which these frames start. It needs `leads=`.
            group: Each sample's position or name in `groups`: (B,), or (B, T) to group by valid time.
            sample_id: (B,) integers, for `bootstrap=`. Samples that share an id are resampled together.
            **extra: What a particular score takes, such as `climatology`.
        """
        self._require_free("update")
        keywords = {"mask": mask, "sample_weight": sample_weight, "lead": lead, "group": group, "sample_id": sample_id}
        self.note_batch(add_batch([self.sweep], self.tallies, preds, target, keywords | extra))

    def forward(self, preds: Any, target: Any, **keywords: Any) -> Tensor:
        """Add a batch as `update` does, and return that batch's own score."""
        self._require_free("call")
        batch = fresh(self.tallies)
        device = add_batch([self.sweep], batch, preds, target, keywords)
        self._add_to_copy(batch)
        self.note_batch(device)
        return self.score_step(self.over_ranks(batch, self.settings) if self.dist_sync_on_step else batch)

    def score_batch(self, tallies: Tallies) -> Tensor:
        """What `compute()` would give for these tallies, with no checks that wait for the device."""
        raise NotImplementedError

    def score_step(self, tallies: Tallies) -> Tensor:
        """Score one batch, and leave the score where Lightning's `on_step` logging looks for it."""
        score = vars(self)["_forward_cache"] = self.score_batch(tallies)
        return score

    def note_batch(self, device: torch.device | None) -> None:
        if device is not None:
            vars(self).update(_update_count=self._update_count + 1, _device=device)

    def note_reset(self) -> None:
        vars(self).update(_update_count=0, _forward_cache=None, _computed=None, _is_synced=False, _unsynced={})

    def reset(self) -> None:
        self._require_own("reset")
        self.tallies = fresh(self.tallies)
        self.note_reset()

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the state of a metric with the same settings, or its `metric_state`."""
        self._require_free("merge into")
        if isinstance(incoming_state, AccumulatorMixin):
            require_same(self.settings, incoming_state.settings, "The two metrics")
            self._add_to_copy(incoming_state.tallies)
        elif isinstance(incoming_state, Mapping):
            self._add_to_copy(unflatten(self.tallies, incoming_state))
        else:
            raise ValueError(f"`merge_state` takes a {type(self).__name__} or its `metric_state`.")
        self.note_batch(self._held_sums[0].device if self._held_sums else None)

    def over_ranks(self, tallies: Tallies, settings: Mapping[str, Any]) -> Tallies:
        """`tallies` summed over this metric's process group. Every rank must call it."""
        if not self.distributed_available_fn():
            return tallies
        return sum_over_ranks(tallies, settings, self.process_group, self.dist_sync_fn)

    def to_score(self, tallies: Tallies, settings: Mapping[str, Any]) -> Tallies:
        """The tallies that `compute()` should score, on the CPU, where its many small steps are quickest."""
        if self.sync_on_compute and not self._is_synced:
            tallies = self.over_ranks(tallies, settings)
        return {key: tally.on(torch.device("cpu")) for key, tally in tallies.items()}

    def sync(
        self,
        dist_sync_fn: Callable[..., Any] | None = None,
        process_group: Any = None,
        should_sync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> None:
        """Replace the state with its sum over ranks, until `unsync()`."""
        if self._is_synced and should_sync:
            raise TorchMetricsUserError("The Metric has already been synced.")
        if should_sync and (distributed_available or self.distributed_available_fn)():
            group, gather = process_group or self.process_group, dist_sync_fn or self.dist_sync_fn
            self._unsynced, self.tallies = self.tallies, sum_over_ranks(self.tallies, self.settings, group, gather)
            self._is_synced = True

    def unsync(self, should_unsync: bool = True) -> None:
        if should_unsync:
            if not self._is_synced:
                raise TorchMetricsUserError("The Metric has already been un-synced.")
            self.tallies, self._unsynced, self._is_synced = self._unsynced, {}, False

    def clone(self) -> Self:
        """An independent copy, which belongs to no suite."""
        copy: Any = super().clone()
        copy.in_suite = False
        return copy

    def persistent(self, mode: bool = False) -> None:
        self._is_persistent = mode

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        destination = torch.nn.Module.state_dict(self, destination=destination, prefix=prefix, keep_vars=keep_vars)
        if self._is_persistent:
            destination.update({prefix + name: values.clone() for name, values in self.metric_state.items()})
        return destination

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any, **__: Any) -> None:
        if saved := {
            name.removeprefix(prefix): state_dict.pop(name) for name in list(state_dict) if name.startswith(prefix)
        }:
            for key, tally in unflatten(self.tallies, saved).items():
                # In place, since the members of a suite share their tallies.
                self.tallies[key].clear()
                self.tallies[key].add(tally)
            self.note_batch(self._held_sums[0].device)

    def _apply(self, fn: Callable[..., Any], *_: Any, **__: Any) -> Self:
        """Follow a move to another device, and never a change of dtype."""
        device = fn(torch.empty(0, dtype=torch.float32, device=self.device)).device
        self._device = device
        for tally in self.tallies.values():
            tally.move(torch.device("cpu") if device.type == "mps" else device)
        return self

    def _add_to_copy(self, others: Tallies) -> None:
        # Not in place: a plain collection may have given these tallies to other members, which add for themselves.
        tallies = {key: tally.copy() for key, tally in self.tallies.items()}
        add_all(tallies, others)
        self.tallies = tallies

    def _require_own(self, action: str) -> None:
        if self.in_suite:
            raise ValueError(
                f"Cannot {action} one member of a Suite, because members share their state. Use the suite itself, "
                "or a `clone()` of the member. In Lightning, use `ScoreCallback`."
            )

    def _require_free(self, action: str) -> None:
        self._require_own(action)
        if self._is_synced:
            raise TorchMetricsUserError(f"Cannot {action} a synced metric. Call `unsync()` first.")

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        foreign = _KEYWORDS_OF_OTHER_SCORES.difference(self.sweep.keywords)
        return {name: value for name, value in kwargs.items() if name not in foreign}

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        # torchmetrics' wrapper counts an update even when it is refused.
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        # torchmetrics' wrapper squeezes away a lead axis of length 1, and warns on a rank that is only idle.
        return compute

    def __hash__(self) -> int:
        return id(self)
