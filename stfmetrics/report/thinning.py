"""Which leads, channels and plots are shown, where there are too many."""

import math
import re
from collections.abc import Mapping

import numpy as np

from stfmetrics.core.options import Labels

_HEADLINES = [
    re.compile(names, re.IGNORECASE)
    for names in ("(z|geopotential)_?500", "(t|temperature)_?850", "t2m|2t|2m_temperature", "u10|10u|10m_u_.*")
]


def spread(count: int, most: int) -> list[int]:
    """At most so many positions, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def every_few(count: int, most: int) -> list[int]:
    """The first position and every n-th, which for leads such as 6, 12, 18 keeps round numbers."""
    step = 1 if count <= most else math.ceil(count / (most - 1))
    return sorted({0, *range(step - 1, count, step)})[:count]


def telling(axis: str, labels: Labels, most: int) -> list[int]:
    """The positions of at most so many labels: the channels that weather papers print, and then an even choice."""
    known = [n for name in _HEADLINES for n, x in enumerate(labels) if axis == "channel" and name.fullmatch(str(x))]
    others = [position for position in range(len(labels)) if position not in known]
    return sorted([*known, *(others[n] for n in spread(len(others), max(most - len(known), 0)))][:most])


def thinned(axes: Mapping[str, Labels], most: int) -> dict[str, Labels]:
    """Fewer labels, for at most so many places. Outer axes, such as the region, give way first."""
    kept = {}
    for axis, labels in reversed(list(axes.items())):
        kept[axis] = tuple(labels[position] for position in telling(axis, labels, max(most, 1)))
        most //= max(len(kept[axis]), 1)
    return {axis: kept[axis] for axis in axes}


def fair_share(needs: list[int], budget: int) -> int:
    """The most that any one may take, if all together are to stay within a budget. It is at least 1."""
    for served, need in enumerate(sorted(needs)):
        if need * (len(needs) - served) > budget:
            return max(budget // (len(needs) - served), 1)
        budget -= need
    return max([1, *needs])
