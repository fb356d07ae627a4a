"""The axes of a state, and the limit on its size."""

import math
from collections.abc import Iterable

#: For maps, each cell is a region.
AXES = ("replicate", "lead", "group", "channel", "region")
_MOST_BYTES = 2 * 2**30


def check_size(shape: Iterable[int], per_cell: bool = False) -> None:
    sizes = dict(zip((*AXES[:-1], "cell" if per_cell else "region", "sum"), shape, strict=True))
    if (size := 8 * math.prod(sizes.values())) > _MOST_BYTES:
        axes = " x ".join(f"{count} {axis}s" for axis, count in sizes.items() if count > 1)
        fix = "Map fewer leads or groups, or `select` fewer channels" if per_cell else "Use fewer of one of them"
        raise ValueError(f"The state would take {size / 2**30:.1f} GB ({axes}), over the limit of 2 GB. {fix}.")
