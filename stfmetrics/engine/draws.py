"""Poisson bootstrap weights that depend only on (seed, replicate, sample id)."""

import itertools
import math
from functools import lru_cache

import torch
from torch import Tensor

from stfmetrics.measure.arrays import numbers_on, send

_BITS = 40
_POISSON_STEPS = tuple(p * 2**_BITS for p in itertools.accumulate(1 / (math.e * math.factorial(k)) for k in range(15)))
# SplitMix64's constants (Steele et al. 2014), as the signed integers that torch has.
_GOLDEN, _FIRST, _SECOND = (value - 2**64 for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def _high_bits(values: Tensor, shift: int) -> Tensor:
    return (values >> shift) & (2 ** (64 - shift) - 1)


def _mix(values: Tensor) -> Tensor:
    values = (values ^ _high_bits(values, 30)) * _FIRST
    values = (values ^ _high_bits(values, 27)) * _SECOND
    return values ^ _high_bits(values, 31)


@lru_cache(maxsize=16)
def _replicate_keys(replicates: int, seed: int, device: torch.device) -> Tensor:
    steps = torch.arange(replicates + 1, device="cpu") * _GOLDEN
    return send(_mix(_mix(torch.tensor(seed, device="cpu")) + steps)[:, None], device)


def replicate_weights(sample_id: Tensor, replicates: int, seed: int) -> Tensor:
    """Shape (1 + replicates, batch). Row 0 is all ones: the score itself."""
    keys = _replicate_keys(replicates, seed, sample_id.device)
    uniform = _high_bits(_mix(keys + sample_id * _GOLDEN), 64 - _BITS).double()
    weights = torch.bucketize(uniform, numbers_on(_POISSON_STEPS, sample_id.device)).double()
    weights[0].fill_(1)
    return weights
