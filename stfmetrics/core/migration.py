"""Finds a metric's sums in a saved state, whichever release saved it.

When a change to a statistic would leave older states without the sums that a metric now needs, add a line to one of
the three tables here. They serve results and checkpoints, of every format.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from stfmetrics.core import format_1
from stfmetrics.core.keys import key_of
from stfmetrics.core.state import State, Tally, different_settings, under
from stfmetrics.measure.size import AXES
from stfmetrics.measure.statistic import COVERAGE, Statistic, Sums

Saved = Mapping[str, Mapping[str, Tensor]]
"""Each tally's named tensors, by the key that it was saved under."""


class Derived(NamedTuple):
    """A statistic's sums follow from those of an older one, whose settings are its own of the same names."""

    source: str
    #: From the statistic and the source's sums, its own. The source's peaks and member count carry over.
    sums: Callable[[Any, Sums], Mapping[str, Tensor]]
    source_version: int = 1


class Added(NamedTuple):
    """A check that older states lack. They get these sums, of 0, and these peaks, of minus infinity."""

    sums: tuple[str, ...]
    peaks: tuple[str, ...] = ()


def _table_from_margins(_: Any, old: Sums) -> Mapping[str, Tensor]:
    misses, false_alarms = (old.observed - old.hits).clamp(min=0), (old.forecast - old.hits).clamp(min=0)
    neither = (old.cells[..., None] - old.observed - false_alarms).clamp(min=0)
    return {"hits": old.hits, "misses": misses, "false_alarms": false_alarms, "correct_negatives": neither}


def _errors_from_votes(_: Any, old: Sums) -> Mapping[str, Tensor]:
    cells, members = old.with_event + old.without_event, old.with_event.shape[-1] - 1
    chance = torch.arange(members + 1, dtype=cells.dtype, device=cells.device) / members
    return {
        "squared": (old.without_event * chance**2 + old.with_event * (1 - chance) ** 2).sum(-1),
        "sampling": (cells * chance * (1 - chance)).sum(-1) / max(members - 1, 1),
        "cells": cells[..., 0, :].sum(-1),
    }


#: By the statistic's saved name.
DERIVED: dict[str, Derived] = {
    # NaN stands for a count that was not kept.
    "coverage": Derived("coverage", lambda _, old: {**old.fields, "cells": torch.full_like(old.frames, math.nan)}),
    "contingency": Derived("contingency", _table_from_margins),
    "probability_errors": Derived("votes", _errors_from_votes),
}
ADDED: dict[str, Added] = {
    "anomaly_size": Added(("p", "pp", "cells")),
    "extremes": Added(("cells",), ("preds_high", "preds_low", "target_high", "target_low")),
}
#: What an option was before it existed, or before its default changed. A result that needs it is built with it.
FORMER_DEFAULTS: dict[str, Any] = {"members": "mean"}

_Class = TypeVar("_Class")


def subclasses(base: type[_Class]) -> Iterator[type[_Class]]:
    for cls in base.__subclasses__():
        yield cls
        yield from subclasses(cls)


def by_key(tensors: Mapping[str, Tensor]) -> Saved:
    """The inverse of `State.to_tensors`."""
    return {key: under(f"{key}.", tensors) for key in {name.partition(".")[0] for name in tensors}}


@dataclasses.dataclass
class Finder:
    """Looks in `saved` for the sums of a metric, given its `Setup.describe()` and its regions in the order given."""

    saved: Saved
    setup: Mapping[str, Any]
    regions: Mapping[Any, Any]

    def state(self, keys: Mapping[Statistic, str]) -> State:
        """The tallies of a metric's statistics: first the coverage, then the score's own, then any others."""
        state = State()
        for statistic, key in keys.items():
            tensors = self._as_saved(statistic, statistic.saved_version)
            if tensors is None and statistic.saved_name in DERIVED:
                tensors = self._derived(statistic, DERIVED[statistic.saved_name])
            if tensors is None and statistic.saved_name in ADDED and len(state) > 1:
                tensors = _blank(state[keys[COVERAGE]], ADDED[statistic.saved_name])
            if tensors is None:
                raise different_settings(statistic)
            state[key] = Tally.from_tensors(statistic, tensors)
        if len({tally.sums is None for tally in state.values()}) > 1:
            raise ValueError("The state has lost some of its sums. Load all that `state_dict()` gave.")
        return state

    @cached_property
    def _old_setup(self) -> str | None:
        return format_1.old_setup(self.setup, self.regions)

    def _as_saved(self, statistic: Statistic, version: int) -> Mapping[str, Tensor] | None:
        if (tensors := self.saved.get(key_of(statistic, self.setup, version))) is not None:
            return tensors
        if version == 1 and self._old_setup is not None:
            for key in self.saved.keys() & format_1.old_keys(statistic, self._old_setup):
                # Format 1 kept the regions in the order given.
                order = [list(self.regions).index(name) for name in self.setup["regions"] or ()] or [0]
                return {
                    name: values[(slice(None),) * AXES.index("region") + (order,)] if name.startswith("sum") else values
                    for name, values in format_1.without_numbers(self.saved[key]).items()
                }
        return None

    def _derived(self, statistic: Statistic, rule: Derived) -> Mapping[str, Tensor] | None:
        cls = next(cls for cls in subclasses(Statistic) if cls.saved_name == rule.source)
        shared = vars(statistic).keys() & {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
        source = self._as_saved(cls(**{name: getattr(statistic, name) for name in shared}), rule.source_version)
        if source is None or not (old := under("sum.", source)):
            return source
        kept = {name: values for name, values in source.items() if not name.startswith("sum.")}
        return kept | {f"sum.{name}": values for name, values in rule.sums(statistic, Sums(old)).items()}


def _blank(coverage: Tally, rule: Added) -> dict[str, Tensor]:
    if coverage.sums is None:
        return {}
    zeros = torch.zeros_like(coverage.sums[..., 0])
    unset = zeros.new_full((zeros.shape[AXES.index("channel")],), -math.inf)
    return {f"sum.{name}": zeros for name in rule.sums} | {f"peak.{name}": unset for name in rule.peaks}
