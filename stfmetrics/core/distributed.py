"""Adds a state over ranks in three collectives: two that gather a small header, and one that sums."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stfmetrics.core.settings import require_same
from stfmetrics.core.state import State, Tally
from stfmetrics.engine.packing import Schema

Gather = Callable[..., list[Tensor]]
"""torchmetrics' `dist_sync_fn`: (tensor, group=) to that tensor from each rank."""


def sum_over_ranks(
    state: State, settings: Mapping[str, Any], group: Any, gather: Gather | None, own_device: torch.device
) -> State:
    """A new state that holds every rank's samples. Each rank sees the same headers, so all raise or none does."""
    device = collective_device(group, own_device)
    own = {"settings": settings, "tallies": {key: _header(tally) for key, tally in state.items()}}
    headers = _gather_json(own, device, group, gather or _all_gather)
    for rank, header in enumerate(headers):
        require_same(headers[0]["settings"], header["settings"], f"Ranks 0 and {rank}")
    totals = state.fresh()
    for rank, header in enumerate(headers):
        try:
            for key, total in totals.items():
                _take_header(total, header["tallies"][key], device)
        except ValueError as error:
            raise ValueError(f"Rank {rank} saw different data from the ranks before it. {error}") from None
    # The totals now have the last busy rank's order of sums, and the peaks and faults of all.
    totals.add({key: replace(tally, faults={}) for key, tally in state.items()})
    if parts := [sums for key in sorted(totals) if (sums := totals[key].sums) is not None]:
        packed = torch.cat([part.flatten() for part in parts])
        if gather is None:
            dist.all_reduce(packed, group=group)
        else:
            packed = torch.stack(gather(packed, group=group)).sum(0)
        for part, summed in zip(parts, packed.split([part.numel() for part in parts]), strict=True):
            part.copy_(summed.view_as(part))
    return totals


def collective_device(group: Any, own_device: torch.device) -> torch.device:
    """A device that the group has a backend for. Every rank picks the same kind, also an idle one."""
    if not dist.is_initialized():
        return torch.device("cpu")
    # Such as "cpu:gloo,cuda:nccl". The name of the backend does not say, since it may be "undefined".
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    for device in (getattr(group or dist.group.WORLD, "bound_device_id", None), own_device):
        if device is not None and device.type in kinds:
            return device
    return torch.device(kinds[0], torch.get_device_module(kinds[0]).current_device())


def _header(tally: Tally) -> dict[str, Any] | None:
    if tally.sums is None:
        return None
    return {
        "shape": tally.sums.shape,
        "sums": tally.schema.sums,
        "peak_names": tally.schema.peaks,
        "peaks": None if tally.peaks is None else tally.peaks.tolist(),
        "members": tally.members,
        "faults": {message: int(count) for message, count in tally.faults.items()},
    }


def _take_header(total: Tally, header: Mapping[str, Any] | None, device: torch.device) -> None:
    if header is None:
        return
    shape, members = tuple(header["shape"]), header["members"]
    schema = Schema(tuple((name, tuple(axes)) for name, axes in header["sums"]), tuple(header["peak_names"]))
    total.admit(schema, shape, members)
    sums = total.open(schema, shape, members, device)
    if total.peaks is not None:
        total.peaks = torch.maximum(total.peaks, sums.new_tensor(header["peaks"]))
    total.count_faults({message: torch.tensor(count, device=device) for message, count in header["faults"].items()})


def _all_gather(values: Tensor, group: Any) -> list[Tensor]:
    gathered = [torch.empty_like(values) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, values, group=group)
    return gathered


def _gather_json(content: Any, device: torch.device, group: Any, gather: Gather) -> list[Any]:
    text = json.dumps(content).encode()
    longest = max(int(length) for length in gather(torch.tensor([len(text)], device=device), group=group))
    padded = torch.frombuffer(bytearray(text.ljust(longest)), dtype=torch.uint8).to(device)
    return [json.loads(part.cpu().numpy().tobytes()) for part in gather(padded, group=group)]
