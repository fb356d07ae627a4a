"""Exact distances between two sparse sets of cells, at a cost that follows their count and not the grid."""

import torch
from torch import Tensor


def nearest_distances(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """At each 1 of either (N, H, W) map, the distance to the other's nearest 1. It waits for the device."""
    found = torch.zeros_like(first), torch.zeros_like(second)
    for n in range(len(first)):
        a, b = first[n].nonzero(), second[n].nonzero()
        if len(a) and len(b):
            d = torch.cdist(a.double(), b.double())
            found[0][n][a[:, 0], a[:, 1]] = d.amin(1).to(first.dtype)
            found[1][n][b[:, 0], b[:, 1]] = d.amin(0).to(first.dtype)
    return found
