"""Adapts a `State` to torchmetrics. With `suite.py`, this is the only user of torchmetrics' private names."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from stfmetrics.core.distributed import sum_over_ranks
from stfmetrics.core.groups import add_labelled_batch
from stfmetrics.core.migration import Finder, Saved, by_key
from stfmetrics.core.settings import require_same
from stfmetrics.core.state import State, Tallies, Tally, under
from stfmetrics.engine.update import StatisticSet
from stfmetrics.measure.statistic import Statistic

# Keywords that only some scores take. A plain collection offers each of its keywords to every member.
_KEYWORDS_OF_OTHER_SCORES = {"climatology", "dry_fraction", "heavy_threshold", "target_index", "thresholds"}
_HELD = "held_state"
_CPU = torch.device("cpu")


class AccumulatorMixin(Metric):
    """Owns the state: adding batches, `merge_state`, syncing, `forward`, and keeping it float64 on the right device."""

    is_differentiable = False
    full_state_update = False

    #: What two metrics must agree on for their states to be added.
    settings: dict[str, Any]
    #: The masks by name, in the order given. The state has them in the order of their names.
    regions: Mapping[Any, Any]
    statistic_set: StatisticSet
    in_suite = False

    def __init__(self, keys: Mapping[Statistic, str], **options: Any) -> None:
        super().__init__(**options)
        # A cached result lets one rank skip a collective that the others enter.
        self.compute_with_cache = False
        self.tallies = State({key: Tally(statistic) for statistic, key in keys.items()})
        self._unsynced = State()
        self._defaults, self._reductions, self._persistent = {_HELD: []}, {_HELD: None}, {_HELD: False}

    @property
    def metric_state(self) -> dict[str, Any]:
        return self.tallies.to_tensors()

    def update(
        self,
        preds: Any,
        target: Any,
        **keywords: Any,
    ) -> None:
        """Add a batch of tensors or NumPy arrays, of any real dtype. NaN in `target` means not observed.

        Args:
            preds: The forecast, in the metric's `layout`.
            target: The truth, of the same shape, less any member axis.
            mask: True where scored. (H, W), or every axis of the target, each of its length or of 1.
            sample_weight: (B,), or every axis of the target. A weight of 0 drops a sample whatever it holds.
            lead: The lead index at which these frames start. It needs `leads=`.
            group: Each sample's label in `groups`: (B,), or (B, T) to group by valid time. Where the labels are
                names, a position does too.
            sample_id: (B,) integers, for `bootstrap=`. Samples that share an id are resampled together.
            member_mask: (B, M), True for the members that exist.

        Some scores take further keywords, such as `climatology`.
        """
        self._require_free("update")
        self.note_batch(add_labelled_batch([self.statistic_set], self.tallies, preds, target, keywords))

    def forward(self, preds: Any, target: Any, **keywords: Any) -> Tensor:
        """Add a batch as `update` does, and return that batch's own score."""
        self._require_free("call")
        batch = self.tallies.fresh()
        device = add_labelled_batch([self.statistic_set], batch, preds, target, keywords)
        self.tallies = self.plus(batch)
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
        vars(self).update(_update_count=0, _forward_cache=None, _computed=None, _is_synced=False, _unsynced=State())

    def reset(self) -> None:
        self._require_own("reset")
        self.tallies = self.tallies.fresh()
        self.note_reset()

    def plus(self, others: Tallies) -> State:
        """This state and another. It is a copy, since a plain collection may have given this one to other members."""
        state = self.tallies.copy()
        state.add(others)
        return state

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the state of a metric with the same settings, or its `metric_state`."""
        self._require_free("merge into")
        if isinstance(incoming_state, AccumulatorMixin):
            require_same(self.settings, incoming_state.settings, "The two metrics")
            self.tallies = self.plus(incoming_state.tallies)
        elif not isinstance(incoming_state, Mapping):
            raise ValueError(f"`merge_state` takes a {type(self).__name__} or its `metric_state`.")
        elif incoming_state:
            self.tallies = self.plus(self.find_in(by_key(incoming_state)))
        self.note_batch(self.tallies.device)

    def find_in(self, saved: Saved) -> State:
        """This metric's part of a state that any release saved."""
        return Finder(saved, self.statistic_set.setup.describe(), self.regions).state(self.statistic_set.keys)

    def over_ranks(self, state: State, settings: Mapping[str, Any]) -> State:
        """`state` summed over this metric's process group. Every rank must call it."""
        if not self.distributed_available_fn():
            return state
        return sum_over_ranks(state, settings, self.process_group, self.dist_sync_fn, self.device)

    def to_score(self, state: State, settings: Mapping[str, Any]) -> State:
        """The state that `compute()` should score, on the CPU, where its many small steps are quickest."""
        return (self.over_ranks(state, settings) if self.sync_on_compute and not self._is_synced else state).on(_CPU)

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
            synced = sum_over_ranks(self.tallies, self.settings, group, gather, self.device)
            self._unsynced, self.tallies, self._is_synced = self.tallies, synced, True

    def unsync(self, should_unsync: bool = True) -> None:
        if should_unsync:
            if not self._is_synced:
                raise TorchMetricsUserError("The Metric has already been un-synced.")
            self.tallies, self._unsynced, self._is_synced = self._unsynced, State(), False

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        destination = torch.nn.Module.state_dict(self, destination=destination, prefix=prefix, keep_vars=keep_vars)
        if self._persistent[_HELD]:
            destination.update({prefix + name: values.clone() for name, values in _whole(self.tallies).items()})
        return destination

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any, **__: Any) -> None:
        if saved := by_key(self.own_entries(state_dict, prefix)):
            if not prefix:
                self._require_own("load")
            self.restore(self.find_in(saved))

    def own_entries(self, state_dict: Mapping[str, Any], prefix: str) -> dict[str, Tensor]:
        """A subclass may hold modules, such as a network, which load their own."""
        return {name: x for name, x in under(prefix, state_dict).items() if name.partition(".")[0] not in self._modules}

    def restore(self, tallies: Tallies) -> None:
        self.unsync(self._is_synced)
        self.tallies.become(tallies)
        self.note_reset()
        self.note_batch(self.tallies.device)

    @property
    def held_state(self) -> list[Tensor]:
        """The state as torchmetrics' collections and wrappers take it, to compare it, keep it and give it back."""
        return _StateAsList(self.tallies)

    @held_state.setter
    def held_state(self, held: list[Tensor]) -> None:
        if self.in_suite:
            self.tallies.become(self._read(held))
        else:
            vars(self)["tallies"] = self._read(held)

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        self.tallies = self.plus(self._read(incoming_state[_HELD]))
        self.note_batch(self.tallies.device)

    def _read(self, held: list[Tensor]) -> State:
        if isinstance(held, _StateAsList) and held.state.keys() == self.tallies.keys():
            return held.state
        tensors = _StateAsList.read(held)
        return self.find_in(by_key(tensors)) if tensors else self.tallies.fresh()

    def _apply(self, fn: Callable[..., Any], *_: Any, **__: Any) -> Self:
        """Follow a move to another device, and never a change of dtype."""
        self._device = fn(torch.empty(0, dtype=torch.float32, device=self.device)).device
        for tally in self.tallies.values():
            tally.move(_CPU if self.device.type == "mps" else self.device)
        return self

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
        foreign = _KEYWORDS_OF_OTHER_SCORES.difference(self.statistic_set.keywords)
        return {name: value for name, value in kwargs.items() if name not in foreign}

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        # torchmetrics' wrapper counts an update even when it is refused.
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        # torchmetrics' wrapper squeezes away a lead axis of length 1, and warns on a rank that is only idle.
        return compute

    def __getstate__(self) -> dict[str, Any]:
        # A copy belongs to no suite, unless its suite is copied with it and says so.
        return super().__getstate__() | {"in_suite": False, "process_group": _NeverCopied(self.process_group)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"process_group": state["process_group"].value})

    def __hash__(self) -> int:
        return id(self)


def _whole(state: State) -> dict[str, Tensor]:
    """Named tensors that also say so when the state is empty, so that loading them empties another."""
    return state.to_tensors() or {f"{key}.empty": torch.ones((), dtype=torch.bool, device=_CPU) for key in state}


def _bytes_of(values: Tensor) -> Tensor:
    return values.new_empty(values.shape, dtype=torch.float64).copy_(values).view(-1).view(torch.uint8)


class _NeverCopied:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class _StateAsList(list[Tensor]):
    """A state that reads as a list of tensors: a header, then the bytes of each tensor that it names.

    A collection shares the state of members whose lists are close, which for bytes means equal, and no cast reaches
    bytes. They are made only when the list is read, since a collection passes it on at every update.
    """

    def __init__(self, state: State) -> None:
        self.state = state

    def __iter__(self) -> Iterator[Tensor]:
        if tensors := _whole(self.state):
            header = json.dumps({name: values.shape for name, values in tensors.items()})
            yield torch.frombuffer(bytearray(header.encode()), dtype=torch.uint8)
            yield from (_bytes_of(values) for values in tensors.values())

    @staticmethod
    def read(held: list[Tensor]) -> dict[str, Tensor]:
        if not (parts := list(iter(held))):
            return {}
        shapes = json.loads(bytes(parts[0].tolist()))
        return {name: part.view(torch.float64).view(shapes[name]) for name, part in zip(shapes, parts[1:], strict=True)}

    def clear(self) -> None:
        self.state = State()

    def __reduce__(self) -> tuple[Any, ...]:
        return _StateAsList, (self.state,)
