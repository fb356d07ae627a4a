"""Turns the labels that `update(group=)` takes into positions in `groups`, which are all that the engine knows."""

import reprlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stfmetrics.core.options import Labels
from stfmetrics.core.state import State
from stfmetrics.engine.update import StatisticSet, add_batch
from stfmetrics.measure.arrays import as_tensor, send


def add_labelled_batch(
    statistic_sets: list[StatisticSet], state: State, preds: Any, target: Any, keywords: Mapping[str, Any]
) -> torch.device | None:
    """`add_batch`, with labels in `group`."""
    if (given := keywords.get("group")) is None:
        return add_batch(statistic_sets, state, preds, target, keywords)
    if torch.compiler.is_compiling():
        return torch.compiler.disable(add_labelled_batch)(statistic_sets, state, preds, target, keywords)
    groups = statistic_sets[0].setup.groups
    if all(statistic_set.setup.groups == groups for statistic_set in statistic_sets[1:]):
        return add_batch(statistic_sets, state, preds, target, {**keywords, "group": positions(given, groups)})
    # Members of a suite with different `groups` take the batch in turn, and the state takes all of it or none.
    batch, known = state.fresh(), {name for statistic_set in statistic_sets for name in statistic_set.keywords}
    for statistic_set in statistic_sets:
        own = {name: value for name, value in keywords.items() if name in statistic_set.keywords or name not in known}
        add_labelled_batch([statistic_set], batch, preds, target, own)
    state.add(batch)
    return batch.device


def positions(given: Any, groups: Labels | None) -> Any:
    """Each label's position. An unknown one is refused on the host, and is -1 on a device, where a check would wait."""
    if groups is None:
        return given
    values = given if isinstance(given, Tensor) else np.asarray(given)
    if isinstance(values, np.ndarray) and values.dtype.kind not in "biuf":
        # As objects, or NumPy would make text of the numbers in a mixed list.
        values, places = (
            values.astype(str) if values.dtype.kind in "mMS" else np.asarray(given, object),
            _places(groups),
        )
        found = np.vectorize(lambda label: places.get(label, places.get(str(label), -1)), otypes=[int])(values)
    else:
        values = as_tensor(values, "group")
        if _takes_positions(groups) and not isinstance(groups[0], float):
            return values
        labels, order = _sorted_numbers(groups, values.dtype, values.device)
        numbers = values.to(labels.dtype).contiguous()
        nearest = torch.searchsorted(labels, numbers).clamp(max=len(labels) - 1)
        found = order.take(nearest).where(labels.take(nearest) == numbers, -1)
    if (isinstance(found, np.ndarray) or found.is_cpu) and (found < 0).any():
        unknown = values.reshape(-1).tolist()[found.reshape(-1).tolist().index(-1)]
        raise ValueError(
            f"`group` is out of range: {unknown!r} is not among `groups`, {reprlib.repr(list(groups))}. "
            "Pass one of those labels, or add it to `groups=`."
        )
    return found


@lru_cache(maxsize=64)
def _places(groups: Labels) -> dict[Any, int]:
    places: dict[Any, int] = {label: position for position, label in enumerate(groups)}
    return places | ({position: position for position in range(len(groups))} if _takes_positions(groups) else {})


@lru_cache(maxsize=64)
def _takes_positions(groups: Labels) -> bool:
    """Where a number cannot mean anything else: `groups` are names, or a count."""
    return all(isinstance(label, str) for label in groups) or groups == tuple(range(len(groups)))


@lru_cache(maxsize=64)
def _sorted_numbers(groups: Labels, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The labels that are numbers, as data of this dtype would hold them, and their positions."""
    numbers = sorted((label, position) for position, label in enumerate(groups) if not isinstance(label, str))
    if dtype.is_floating_point or not all(float(label).is_integer() and abs(label) < 2**63 for label, _ in numbers):
        labels = torch.tensor([label for label, _ in numbers], dtype=torch.float64, device="cpu")
        labels = labels.to(dtype).double() if dtype.is_floating_point else labels
    else:
        labels = torch.tensor([int(label) for label, _ in numbers], device="cpu")
    if len(labels.unique()) < len(labels):
        raise ValueError(
            f"`group` is {dtype}, which cannot tell the labels of `groups` apart. Pass it in a wider type."
        )
    return send(labels, device), send(torch.tensor([position for _, position in numbers], device="cpu"), device)
