"""Adds tallies over ranks in three collectives: two that gather a small header, and one that sums."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stfmetrics.core.settings import require_same
from stfmetrics.core.state import Schema, Tallies, Tally

Gather = Callable[..., list[Tensor]]
"""torchmetrics' `dist_sync_fn`: (tensor, group=) to that tensor from each rank."""


def sum_over_ranks(tallies: Tallies, settings: Mapping[str, Any], group: Any, gather: Gather | None) -> Tallies:
    """New tallies that hold every rank's samples. Each rank sees the same headers, so all raise or none does."""
    device = _collective_device(tallies, group)
    own = {"settings": settings, "tallies": {key: _header(tally) for key, tally in tallies.items()}}
    headers = _gather_json(own, device, group, gather or _all_gather)
    for rank, header in enumerate(headers):
        require_same(headers[0]["settings"], header["settings"], f"Ranks 0 and {rank}")
    totals = {key: Tally(tally.statistic) for key, tally in tallies.items()}
    for key, total in totals.items():
        for rank, header in enumerate(headers):
            try:
                _take_header(total, header["tallies"][key], device)
            except ValueError as error:
                raise ValueError(f"Rank {rank} saw different data from the ranks before it. {error}") from None
        total.add(replace(tallies[key], faults={}))
    parts = [total.sums for total in totals.values() if total.sums is not None]
    if parts:
        packed = torch.cat([part.flatten() for part in parts])
        if gather is None:
            dist.all_reduce(packed, group=group)
        else:
            packed = torch.stack(gather(packed, group=group)).sum(0)
        for part, summed in zip(parts, packed.split([part.numel() for part in parts]), strict=True):
            part.copy_(summed.view_as(part))
    return totals


def _collective_device(tallies: Tallies, group: Any) -> torch.device:
    # Every rank must pick the same kind of device, also one that saw no batch or scored on the CPU.
    backend = str(dist.get_backend(group)) if dist.is_initialized() else "gloo"
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None or "gloo" in backend or backend in ("mpi", "undefined"):
        return torch.device("cpu")
    held = (tally.sums.device for tally in tallies.values() if tally.sums is not None and not tally.sums.is_cpu)
    return next(held, torch.device(accelerator.type, torch.accelerator.current_device_index()))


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
    shape = tuple(header["shape"])
    total.admit(shape, header["members"])
    schema = Schema(tuple((name, tuple(axes)) for name, axes in header["sums"]), tuple(header["peak_names"]))
    sums = total.open(schema, shape, header["members"], device)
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
