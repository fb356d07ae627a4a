"""Bootstrap intervals that keep their level, also with few blocks or few replicates."""

import math
import warnings
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from stfmetrics.core import options

LEAST_BLOCKS = 5
TOO_FEW_BLOCKS = (
    f"An interval needs at least {LEAST_BLOCKS} blocks, so those that rest on fewer are NaN. "
    "Score more samples, or use shorter blocks."
)


def are_too_few(blocks: Tensor) -> Tensor:
    # To the nearest whole block, since a last block is often short.
    return blocks < LEAST_BLOCKS - 0.5


def bootstrap_interval(replicates: Tensor, blocks: Tensor, level: float) -> tuple[Tensor, Tensor]:
    """The central interval of the replicates in which the score is defined, widened for their `blocks`."""
    if not 0 < options.number(level, "level") < 1:
        raise ValueError(f"`level` must lie between 0 and 1, such as 0.95, not {level}.")
    if replicates.numel() == 0:
        return replicates[0], replicates[0]
    if (count := len(replicates)) < 3:
        warnings.warn("Under 3 replicates give no interval, so it is NaN. Use `bootstrap=1000`.", stacklevel=2)
        return torch.full_like(replicates[0], math.nan), torch.full_like(replicates[0], math.nan)
    tail = (1 - level) / 2
    # NumPy sorts several times as fast as torch, which also works out the order. NaN sorts last.
    ordered = torch.from_numpy(np.sort(replicates.numpy(), 0))
    last = ((~replicates.isnan()).sum(0, keepdim=True) - 1).clamp(min=0)
    # Never between two replicates, which gives NaN when they are infinite.
    outer = (tail * last.double()).long()
    low, high, middle = (ordered.gather(0, place)[0] for place in (outer, last - outer, last // 2))
    # The replicates spread too little, by sqrt((k - 1) / k), and their spread is itself uncertain, as in Student's t.
    # With few replicates even the outermost lie inside the tail that was asked for.
    reached = max(tail, (int(tail * (count - 1)) + 1) / (count + 1))
    freedom = 1 / (1 / (blocks - 1) + 1 / (count - 1))
    factor = _student_quantile(1 - tail, freedom) / (1 - 1 / blocks).sqrt() / _normal_quantile(1 - min(reached, 0.49))
    low, high = (end + (factor - 1).clamp(min=0) * (end - middle).nan_to_num(0, 0, 0) for end in (low, high))
    is_few = are_too_few(blocks)
    if (is_few & ~middle.isnan()).any():
        warnings.warn(TOO_FEW_BLOCKS, stacklevel=2)
    return low.masked_fill(is_few, math.nan), high.masked_fill(is_few, math.nan)


_normal_quantile = NormalDist().inv_cdf


def _student_quantile(share: float, freedom: Tensor) -> Tensor:
    """By its Cornish-Fisher series. From 3.5 degrees of freedom on, it is within 1% up to a share of 0.995."""
    z = _normal_quantile(share)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return torch.stack([term / freedom**power for power, term in enumerate(terms, 1)]).sum(0) + z
