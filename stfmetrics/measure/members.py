"""An ensemble's members as one tensor, and the distances between them, with no map in memory for each pair."""

from collections.abc import Iterator

import torch
from torch import Tensor

from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import runs


def unmasked_members(frames: Frames) -> Tensor:
    """(M, N, H, W), with whatever the excluded cells hold. The truth stands in for a member that is absent."""
    members, present = frames._physical(frames._inputs["preds"].transpose(0, 1)), frames._inputs.get("member_mask")
    return members if present is None else members.where(present.transpose(0, 1) > 0, frames.unmasked_target)


def squared_distances(frames: Frames) -> Tensor:
    """The `total` of squared differences, for M members that stand in a ring: (N, region, M, 1 + M // 2).

    Column 0 is of each member and the truth, and column s of it and the member s places on.
    Products of members would be quicker, and would lose the distance of two that are nearly equal.
    """
    members, regions = unmasked_members(frames).transpose(0, 1), frames._regions
    count = members.shape[1]
    scored = None if frames.scored is None and regions is None else frames.select(_strips(frames, frames.scored_map))
    scale = None if frames.weights is None else _strips(frames, frames.weights.sqrt())
    columns = []
    for gap in _gaps(_strips(frames, members), _strips(frames, frames.unmasked_target), frames.plain):
        gap = gap if scored is None else scored.only(gap)
        # As one axis, the compiler keeps their order: all the pairs of a strip are taken while it is in the cache.
        lengths = torch.linalg.vector_norm((gap if scale is None else gap * scale).flatten(1, 2), dim=-1)
        squares = lengths.double().square().unflatten(1, (-1, count))
        if regions is None:
            columns.append(squares.sum(1, keepdim=True))
        else:
            columns.append(regions.by_region(squares.transpose(1, 2).flatten(0, 1)).unflatten(0, (-1, count)).mT)
    return torch.stack(columns, -1)


def _strips(frames: Frames, values: Tensor) -> Tensor:
    """(N, H, W) or (N, K, H, W) maps in the parts that are added up apart: (N, strip, K, cell)."""
    count, maps = values.shape[1] if values.ndim == 4 else 1, values.flatten(0, -3)
    cut = (runs(maps, by_row=False) if frames._regions is None else frames._pieces(maps)).flatten(2)
    return cut.unflatten(0, (-1, count)).transpose(1, 2)


def _gaps(members: Tensor, target: Tensor, plain: bool) -> Iterator[Tensor]:
    count = members.shape[2]
    shifts = range(1, 1 + count // 2)
    if plain:
        others = (members.roll(-shift, 2) for shift in shifts)
    else:
        # Eagerly each roll would be a copy.
        ring = torch.cat([members, members[:, :, : count // 2]], 2)
        members, others = ring[:, :, :count], (ring.narrow(2, shift, count) for shift in shifts)
    yield members - target
    yield from (members - other for other in others)
