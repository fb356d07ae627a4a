"""An ensemble's members as one tensor, and the distances between them, with no map in memory for each pair."""

import torch
from torch import Tensor

from stfmetrics.measure.frames import Frames
from stfmetrics.measure.maps import runs

# Eager code takes this many of a frame's values at a time, which bounds its memory.
_EAGER_VALUES = 2**18


def unmasked_members(frames: Frames) -> Tensor:
    """(M, N, H, W), with whatever the excluded cells hold. The truth stands in for a member that is absent."""
    members, present = frames._physical(frames._inputs["preds"].transpose(0, 1)), frames._inputs.get("member_mask")
    return members if present is None else members.where(present.transpose(0, 1) > 0, frames.unmasked_target)


def squared_distances(frames: Frames) -> Tensor:
    """The `total` of squared differences, for M members that stand in a ring: (N, region, M, 1 + M // 2).

    Column 0 is of each member and the truth, and column s of it and the member s places on.
    Products of members would be quicker, and would lose the distance of two that are nearly equal.
    """
    regions, count = frames._regions, frames.member_count
    maps = {"members": unmasked_members(frames).transpose(0, 1), "target": frames.unmasked_target}
    if frames.scored is not None or regions is not None:
        maps["scored"] = frames.scored_map
    if frames.weights is not None:
        maps["scale"] = frames.weights.sqrt()
    strips = {name: _strips(frames, values) for name, values in maps.items()}
    _, number, _, length = strips["members"].shape
    step = number if frames.plain else max(_EAGER_VALUES // (count * length), 1)
    parts = (
        _squares(frames, **{name: values[:, start : start + step] for name, values in strips.items()})
        for start in range(0, number, step)
    )
    columns = [same[0] if len(same) == 1 else torch.cat(same, 1) for same in zip(*parts, strict=True)]
    if regions is None:
        return torch.stack([squares.sum(1, keepdim=True) for squares in columns], -1)
    by_region = (regions.by_region(squares.mT.flatten(0, 1)).unflatten(0, (-1, count)).mT for squares in columns)
    return torch.stack(list(by_region), -1)


def _strips(frames: Frames, values: Tensor) -> Tensor:
    """(N, H, W) or (N, K, H, W) maps in the parts that are added up apart: (N, strip, K, cell)."""
    count, maps = values.shape[1] if values.ndim == 4 else 1, values.flatten(0, -3)
    cut = (runs(maps, by_row=False) if frames._regions is None else frames._pieces(maps)).flatten(2)
    return cut.unflatten(0, (-1, count)).transpose(1, 2)


def _squares(
    frames: Frames, members: Tensor, target: Tensor, scored: Tensor | None = None, scale: Tensor | None = None
) -> list[Tensor]:
    """For each column, the sums over some strips: (N, strip, M)."""
    # Eager code empties the excluded cells once. Compiled code does so for nothing as it subtracts.
    count, excluded = members.shape[2], scored == 0 if scored is not None and frames.plain else None
    if scored is not None and not frames.plain:
        members, target = map(frames.select(scored).only, (members, target))
    # Compiled code makes no copy here.
    ring = members.repeat(1, 1, 2, 1)
    members = ring.narrow(2, 0, count)

    def squares(other: Tensor) -> Tensor:
        gap = members - other if excluded is None else (members - other).masked_fill_(excluded, 0)
        # As one axis, the compiler keeps their order: all the pairs of a strip are taken while it is in the cache.
        lengths = torch.linalg.vector_norm((gap if scale is None else gap * scale).flatten(1, 2), dim=-1)
        return lengths.double().square().unflatten(1, (-1, count))

    return [squares(target), *(squares(ring.narrow(2, shift, count)) for shift in range(1, 1 + count // 2))]
