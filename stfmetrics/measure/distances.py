"""How far some maps lie from 0 and from each other, cell by cell, by way of sorting."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from stfmetrics.measure.maps import added, is_traced, stored

# Up to this many maps, comparing every pair gives the gradient sooner than `sort` does.
_MOST_PAIRED = 64


def summed_distances(maps: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The sum of the sizes of some new maps, which it may overwrite, and that of the distances of all their pairs."""
    if not (maps[0].requires_grad and torch.is_grad_enabled()):
        return _of_sorted(_sorted_maps(maps))
    return _Distances.apply(*maps) if len(maps) <= _MOST_PAIRED else _of_sorted(_by_sort(maps))


def _of_sorted(ranked: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    count, sizes = len(ranked), stored(added(values.abs() for values in ranked))
    # In sorted order, each map is the larger one in as many pairs as there are maps below it.
    gaps = ((ranked[-1 - rank] - ranked[rank]) * (count - 1 - 2 * rank) for rank in range((count + 1) // 2))
    return sizes, stored(added(gaps))


class _Distances(torch.autograd.Function):
    """Equal maps get equal gradients, where a sort would push them apart."""

    @staticmethod
    def forward(context: Any, *maps: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(*maps)
        return _of_sorted(_sorted_maps([values.clone() for values in maps]))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, of_sizes: Tensor, of_pairs: Tensor) -> tuple[Tensor, ...]:
        maps = torch.stack(context.saved_tensors)
        ahead, signs = torch.zeros_like(maps), torch.empty_like(maps)
        for shift in range(1, len(maps)):
            sign = torch.sub(maps[shift:], maps[:-shift], out=signs[shift:]).sign_()
            ahead[shift:] += sign
            ahead[:-shift] -= sign
        return ahead.mul_(of_pairs).addcmul_(maps.sign_(), of_sizes).unbind()


def _by_sort(maps: Sequence[Tensor]) -> list[Tensor]:
    return list(torch.stack(list(maps)).sort(0).values)


@cache
def _exchanges(count: int) -> list[tuple[int, int]]:
    """The pairs whose exchange sorts `count` items: Batcher's merge exchange (Knuth, algorithm 5.2.2 M)."""
    powers = [2**exponent for exponent in reversed(range((count - 1).bit_length()))]
    pairs = []
    for bit in powers:
        for distance, side in [(bit, 0), *((power - bit, bit) for power in powers if power > bit)]:
            pairs += [(low, low + distance) for low in range(count - distance) if low & bit == side]
    return pairs


def _sorted_maps(ranked: list[Tensor]) -> list[Tensor]:
    """Sort cell by cell across some new maps. It overwrites them and their list, which frees memory as it goes."""
    # A network of whole-map exchanges is up to six times faster than `sort`, and fuses, but it takes many calls.
    cells = math.prod(ranked[0].shape[1:])
    if cells < 64 or (len(ranked) > 64 and (cells < 2048 or not ranked[0].is_cpu)):
        return _by_sort(ranked)
    at_least = Tensor.clamp_min if is_traced(ranked[0]) else Tensor.clamp_min_
    for low, high in _exchanges(len(ranked)):
        ranked[low], ranked[high] = ranked[low].minimum(ranked[high]), at_least(ranked[high], ranked[low])
    return ranked
