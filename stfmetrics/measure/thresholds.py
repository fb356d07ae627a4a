"""Where to cut, so that a stored value that stands for a threshold is a tie in every dtype."""

import math
from functools import lru_cache

import torch

# Two float32 roundings, as in k * (1 / 255). Float64 gets the same, since it so often holds widened float32.
_ROUNDING = 1.25 * torch.finfo(torch.float32).eps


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
    if dtype.is_floating_point and dtype.itemsize < 4:
        # 16-bit numbers are too coarse for a margin, so only the nearest one is a tie.
        nearest = torch.tensor(as_stored, dtype=torch.float64, device="cpu").to(dtype).item()
        miss = (as_stored - nearest if inclusive else nearest - as_stored) * std
        slack += max(miss, 0.0) if math.isfinite(miss) else 0.0
    return threshold - slack if inclusive else threshold + slack
