"""What an event is, and where to cut so that a stored value that stands for a threshold is a tie in every dtype."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from stfmetrics.measure.statistic import Field, Statistic

# Two float32 roundings, as in k * (1 / 255). Float64 gets the same, since it so often holds widened float32.
_ROUNDING = 1.25 * torch.finfo(torch.float32).eps


class Event(NamedTuple):
    """A value above a threshold, or `below` it. With `inclusive`, a value at it too."""

    threshold: float | Field
    inclusive: bool = False
    below: bool = False

    @property
    def compare(self) -> Callable[..., Tensor]:
        return ((torch.gt, torch.ge), (torch.lt, torch.le))[self.below][self.inclusive]

    @property
    def ties_are_above(self) -> bool:
        return self.inclusive != self.below


class EventStatistic(Statistic):
    """The base of statistics with an event for each threshold."""

    thresholds: tuple[float | Field, ...]
    inclusive: bool
    below: bool = field(default=False, kw_only=True)

    @property
    def events(self) -> list[Event]:
        return [Event(threshold, self.inclusive, self.below) for threshold in self.thresholds]

    @property
    def fields(self) -> Sequence[Field]:
        return [threshold for threshold in self.thresholds if isinstance(threshold, Field)]


@lru_cache(maxsize=4096)
def cutoff(threshold: float, inclusive: bool, dtype: torch.dtype, scaling: tuple[float, float] | None) -> float:
    """The value to compare with in place of `threshold`, for data stored as `dtype` and then denormalised."""
    mean, std = scaling or (0.0, 1.0)
    as_stored = (threshold - mean) / std
    slack = 0.0
    if scaling is not None:
        slack = _ROUNDING * (abs(threshold) + abs(threshold - mean))
    elif dtype.is_floating_point:
        slack = _ROUNDING * abs(threshold)
    if _is_coarse(dtype):
        nearest = torch.tensor(as_stored, dtype=torch.float64, device="cpu").to(dtype).item()
        miss = (as_stored - nearest if inclusive else nearest - as_stored) * std
        slack += max(miss, 0.0) if math.isfinite(miss) else 0.0
    return threshold - slack if inclusive else threshold + slack


def cutoffs(thresholds: Tensor, inclusive: bool, dtype: torch.dtype) -> Tensor:
    """`cutoff` for a map of thresholds that are on the scale of the stored data."""
    if not dtype.is_floating_point:
        return thresholds
    if _is_coarse(dtype):
        nearest = thresholds.to(dtype).to(thresholds.dtype)
        thresholds = thresholds.minimum(nearest) if inclusive else thresholds.maximum(nearest)
    return thresholds.add(thresholds.abs(), alpha=-_ROUNDING if inclusive else _ROUNDING)


def _is_coarse(dtype: torch.dtype) -> bool:
    """16-bit numbers are too coarse for a margin, so only the nearest one is a tie."""
    return dtype.is_floating_point and dtype.itemsize < 4
