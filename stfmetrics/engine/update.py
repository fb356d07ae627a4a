"""The way into the engine: one update, from the user's arguments to the plans that add them."""

import itertools
import math
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stfmetrics.engine.adding import Holder
from stfmetrics.engine.batch import Batch
from stfmetrics.engine.compiling import compile_mode
from stfmetrics.engine.inputs import KEYWORDS, read_batches
from stfmetrics.engine.mapping import MapPlan
from stfmetrics.engine.plan import Plan
from stfmetrics.engine.setup import Setup
from stfmetrics.measure.statistic import COVERAGE, Statistic

# Up to this many cells in a frame and in a sample, a histogram for each frame would cost more than its cells do.
_SMALL_FRAME, _SMALL_SAMPLE = 2**14, 2**19
_MOST_PLANS = 128

_plans: OrderedDict[Hashable, list[tuple[Plan, tuple[Statistic, ...]]]] = OrderedDict()
_plans_lock = threading.Lock()


class _Shortcut(NamedTuple):
    """A whole update as one call of compiled code."""

    plan: Plan
    keys: list[str]
    device: torch.device


class StatisticSet:
    """The statistics that have one setup, and so read a batch together. `keys` names each one's state."""

    def __init__(self, setup: Setup, keys: Mapping[Statistic, str]) -> None:
        self.setup, self.keys = setup, dict(keys)
        fields = [one.keyword for statistic in self.keys for one in statistic.fields if one.fixed is None]
        self.keywords = dict.fromkeys([*KEYWORDS, *fields, *(name for one in self.keys for name in one.series)])
        self.plans: dict[Hashable, list[tuple[Plan, list[str]]]] = {}
        self.shortcuts: dict[Hashable, _Shortcut] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StatisticSet, (self.setup, self.keys)

    def plans_for(self, batch: Batch, mode: str) -> list[tuple[Plan, list[str]]]:
        signature = batch.signature(), mode, torch.get_num_threads()
        if signature not in self.plans:
            if len(self.plans) >= _MOST_PLANS:
                self.plans, self.shortcuts = {}, {}
            shared = self.setup, tuple(self.keys), signature
            found = _plans.get(shared) or self._new_plans(batch, mode)
            with _plans_lock:
                _plans[shared] = found
                _plans.move_to_end(shared)
                if len(_plans) > _MOST_PLANS:
                    _plans.popitem(last=False)
            self.plans[signature] = [(plan, [self.keys[one] for one in statistics]) for plan, statistics in found]
        return self.plans[signature]

    def _new_plans(self, batch: Batch, mode: str) -> list[tuple[Plan, tuple[Statistic, ...]]]:
        cells, frames = batch.shape.height * batch.shape.width, batch.shape.leads * batch.shape.channels
        alike = batch.extras.keys() <= {"is_first_member"} and cells <= _SMALL_FRAME and cells * frames <= _SMALL_SAMPLE
        # A statistic is measured together with those whose terms it reads.
        read = {one for reader in self.keys if reader.sources for one in (reader, *reader.sources)}
        tied = tuple(one for one in self.keys if one in read)
        tied = () if all(one.compilable for one in tied) else tied
        histograms = tuple(one for one in self.keys if one.is_histogram and alike and one not in read)
        apart = [(one,) for one in self.keys if not one.compilable and one not in read]
        together = tuple(one for one in self.keys if one.compilable and one not in (*histograms, *tied))
        usual = frames if self.setup.per_cell else 0
        runs = [(together, usual), (histograms, frames), *((run, usual) for run in (tied, *apart))]
        kind = MapPlan if self.setup.per_cell else Plan
        return [(kind(self.setup, run, batch, mode, period), run) for run, period in runs if run]


def add_batch(
    sets: list[StatisticSet], holders: Mapping[str, Holder], preds: Any, target: Any, keywords: Mapping[str, Any]
) -> torch.device | None:
    """Add one batch to the states, and return its device, or None if it was empty."""
    if torch.compiler.is_compiling():
        # The user compiled the step that calls `update`. The engine compiles its own code.
        return torch.compiler.disable(add_batch)(sets, holders, preds, target, keywords)
    mode, form = compile_mode(), None
    if not keywords and type(preds) is type(target) is Tensor and preds.is_contiguous() and target.is_contiguous():
        placed = preds.is_cpu and target.is_cpu, mode, torch.get_num_threads()
        form = preds.shape, target.shape, preds.dtype, target.dtype, placed
        if (shortcut := sets[0].shortcuts.get(form)) and _take(shortcut, holders, preds, target):
            return shortcut.device
    _require_known(sets, keywords)
    batches = [(one, batch) for one in sets for batch in read_batches(one.setup, one.keys, preds, target, keywords)]
    first = batches[0][1]
    if math.prod(first.shape) == 0:
        return None
    with torch.set_grad_enabled(False), _without_autocast(first.device):
        work = [(batch, *planned) for one, batch in batches for planned in one.plans_for(batch, mode)]
        _add(work, holders)
    for one, batch in batches:
        holders[one.keys[COVERAGE]].count_faults(batch.faults)
    if form and len(work) == 1 and work[0][1].takes_as_given(first, preds, target):
        sets[0].shortcuts[form] = _Shortcut(*work[0][1:], first.device)
    return first.device


def add_for_loss(
    statistics: StatisticSet,
    holders: Mapping[str, Holder],
    preds: Any,
    target: Any,
    keywords: Mapping[str, Any],
    softness: float | None,
) -> None:
    """Add one batch to empty states, eagerly and under autograd."""
    _require_known([statistics], keywords)
    keeps_graph = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in (preds, target))
    keywords = {**keywords, "softness": softness}
    batches = read_batches(statistics.setup, statistics.keys, preds, target, keywords, keeps_graph)
    if math.prod(batches[0].shape):
        with _without_autocast(batches[0].device):
            with torch.no_grad():
                work = [(batch, *planned) for batch in batches for planned in statistics.plans_for(batch, "0")]
            _add(work, holders)


def _require_known(sets: list[StatisticSet], keywords: Mapping[str, Any]) -> None:
    known = dict.fromkeys(name for one in sets for name in one.keywords) if keywords else {}
    if unknown := sorted(keywords.keys() - known.keys()):
        raise ValueError(f"`update` got the unknown keyword `{unknown[0]}`. It takes: {', '.join(known)}.")


def _add(work: list[tuple[Batch, Plan, list[str]]], holders: Mapping[str, Holder]) -> None:
    """Whatever can refuse the batch does so before any state changes."""
    streams, started = [], set[Plan]()
    for batch, plan, keys in work:
        for key, account in zip(keys, plan.adder.accounts, strict=True):
            holders[key].admit(*account)
        additions = plan.additions(batch)
        # Further parts of a batch go the way of the first, and would only take up memory meanwhile.
        streams.append(additions if plan in started else itertools.chain([next(additions)], additions))
        started.add(plan)
    for (_, plan, keys), stream in zip(work, streams, strict=True):
        own = [holders[key] for key in keys]
        ledger = plan.adder.open_ledger(own) or plan.adder.new_ledger(own)
        for addition in stream:
            addition(ledger)


def _take(shortcut: _Shortcut, holders: Mapping[str, Holder], preds: Tensor, target: Tensor) -> bool:
    plan = shortcut.plan
    ledger = plan.adder.open_ledger([holders[key] for key in shortcut.keys])
    return ledger is not None and plan.add_as_given(preds, target, ledger)


def _without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
