"""Checks on constructor options. Each returns a plain hashable value, or says what to pass instead."""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from stfmetrics.measure.arrays import Constant, as_tensor

Label = str | float
Labels = tuple[Label, ...]
_MOST_LABELS = 10**6


def plain(value: Any) -> Any:
    """A snapshot of an option: numbers and vectors as Python values, and larger arrays as constants."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, range) and not value[_MOST_LABELS:]):
        return [plain(item) for item in value]
    if isinstance(value, Tensor) or hasattr(value, "__array__"):
        if np.ndim(value) > 1:
            return Constant(as_tensor(value, "option"))
        array = value if isinstance(value, Tensor) else np.asarray(value)
        return (
            array.astype(str).tolist() if isinstance(array, np.ndarray) and array.dtype.kind in "mM" else array.tolist()
        )
    return value


def number(value: Any, name: str, *, above: float = -math.inf) -> float:
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not above < float(value) < math.inf:
        bound = f" above {above:g}" if math.isfinite(above) else ""
        raise ValueError(f"`{name}` must be a finite number{bound}, not {value!r}.")
    return float(value)


def share(value: Any, name: str) -> float:
    if not 0 <= number(value, name) <= 1:
        raise ValueError(f"`{name}` must lie from 0 to 1, such as 0.99, not {value}.")
    return float(value)


def count(value: Any, name: str, *, least: int = 1) -> int:
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return value


def odd(value: Any, name: str, *, least: int = 1) -> int:
    if count(value, name, least=least) % 2 == 0:
        raise ValueError(f"`{name}` must be odd, so that the window has a centre, not {value}.")
    return int(value)


def flag(value: Any, name: str) -> bool:
    value = plain(value)
    if not isinstance(value, bool):
        raise ValueError(f"`{name}` must be True or False, not {value!r}.")
    return value


def choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown `{name}` {value!r}. Choose from {', '.join(map(repr, choices))}.")
    return value


def one_or_many(value: Any, name: str, check: Any = number) -> tuple[tuple[Any, ...], Labels | None]:
    """The checked values, and the labels of the axis that they add: None for a lone value."""
    value = plain(value)
    if not isinstance(value, list):
        return (check(value, name),), None
    values = tuple(check(item, name) for item in value)
    if not values or len(set(values)) < len(values):
        raise ValueError(f"`{name}` must hold at least one value and no repeats, not {value!r}.")
    return values, values


def labels(value: Any, name: str, *, first: int = 0) -> Labels | None:
    """The labels of an axis, given as a list, or as a count to be numbered from `first`."""
    value = plain(value)
    if value is None:
        return None
    if not isinstance(value, list | range):
        value = range(first, first + count(value, name))
    if value[_MOST_LABELS:]:
        raise ValueError(f"`{name}` asks for over {_MOST_LABELS:,} {name}. Give their count, or a label for each.")
    names, _ = one_or_many(value, name, _label)
    return names


def _label(value: Any, name: str) -> Label:
    if isinstance(value, float) and math.isnan(value):
        raise ValueError(f"`{name}` holds NaN, which labels nothing. Use numbers or names.")
    return value if isinstance(value, str | int | float) else str(value)
