"""Cuts a batch into those that are scored: by selected channel, member or sample, and for maps by lead and channel."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from stfmetrics.engine.batch import Batch, has_values
from stfmetrics.engine.setup import Setup
from stfmetrics.measure.arrays import numbers_on
from stfmetrics.measure.fields import PARTNER
from stfmetrics.measure.maps import largest_divisor
from stfmetrics.measure.statistic import Statistic

# With fewer values than this in a channel, and in all, gathering channels is quicker than a pass over each.
_SMALL_CHANNEL, _SMALL_SELECTION = 2**17, 2**22
# The most cells of a state that are added to at once, on a CPU and on an accelerator.
_CPU_MAP_CELLS, _ACCELERATOR_MAP_CELLS = 2**17, 2**22
# A block of several frames is copied, which a frame alone is not. That pays only if it saves this many calls.
_LEAST_CPU_FRAMES = 5


def cut(batch: Batch, setup: Setup, statistics: Collection[Statistic]) -> list[Batch]:
    batches = [batch] if setup.select is None else _selected(batch, setup, setup.select)
    if setup.members == "each":
        batches = [member for one in batches for member in _each_member(one)]
    if setup.per_cell:
        batches = [block for one in batches for block in _map_blocks(one, setup)]
    elif not batch.keeps_graph:
        batches = [part for one in batches for part in _evenly_spaced(one)]
    for position, one in enumerate(batches):
        if "sample_weight" in one.extras and (one.keeps_graph or any(each.reads_history for each in statistics)):
            # What a dropped frame holds must not reach a gradient, or the later leads of its sample.
            kept = (one.extras["sample_weight"] > 0)[..., None, None].to(torch.uint8)
            one.inputs["mask"] = kept * one.inputs.get("mask", 1)
        further = list(one.inputs.items())[2:]
        one.common = frozenset(name for name, x in further if x.shape[:3] == (1, 1, 1) and name != "member_mask")
        one.faults = {} if position else batch.faults
    return batches


def _selected(batch: Batch, setup: Setup, select: Sequence[int]) -> list[Batch]:
    """The selected channels as views, in a batch each unless they are small."""
    given, count = batch.inputs["target"].shape[2], len(select)
    size = batch.inputs["preds"].numel() // given
    is_small = not batch.on_cpu or (size < _SMALL_CHANNEL and size * count < _SMALL_SELECTION)
    is_all = list(select) == list(range(given))

    def picked(values: Tensor, places: range, positions: Sequence[int]) -> Tensor:
        if values.shape[2] == 1:
            return values
        # An array may have every channel, or only the selected ones.
        chosen = [positions[place] % given for place in places] if values.shape[2] == given else list(places)
        if chosen == list(range(chosen[0], chosen[0] + len(chosen))):
            return values.narrow(2, chosen[0], len(chosen))
        return values.index_select(2, numbers_on(tuple(chosen), values.device, torch.int64))

    batches = []
    for places in [range(count)] if is_small or is_all else [range(n, n + 1) for n in range(count)]:
        inputs = {name: picked(x, places, select) for name, x in batch.inputs.items()}
        extras = {name: picked(x, places, select) if x.ndim == 3 else x for name, x in batch.extras.items()}
        if setup.partners is not None:
            shared = (name for name in ("preds", "target", "mask", "weight", "channel") if name in batch.inputs)
            inputs |= {PARTNER + name: picked(batch.inputs[name], places, setup.partners) for name in shared}
            if (weight := batch.extras.get("sample_weight")) is not None:
                extras["sample_weight"] = extras["sample_weight"] * (picked(weight, places, setup.partners) > 0)
        shape, whole = batch.shape._replace(channels=len(places)), count if len(places) < count else 0
        batches.append(
            replace(batch, shape=shape, inputs=inputs, extras=extras, all_channels=whole, first_channel=places[0])
        )
    return batches


def _each_member(batch: Batch) -> Iterator[Batch]:
    present = batch.inputs.get("member_mask")
    exists = (
        torch.ones_like(batch.inputs["preds"][:, 0, 0, :, 0, 0], dtype=torch.uint8)
        if present is None
        else present.flatten(1)
    )
    is_first = (exists * (exists.cumsum(1) == 1)).double()
    for number in range(batch.shape.members):
        extras = batch.extras | {"is_first_member": is_first[:, number]}
        if present is not None:
            there = present[:, :, :, number, 0, 0].double().expand(-1, batch.shape.leads, -1)
            extras["sample_weight"] = there * extras.get("sample_weight", 1)
        inputs = {
            name: x.select(3, number) if x.ndim == 6 else x for name, x in batch.inputs.items() if name != "member_mask"
        }
        yield replace(batch, shape=batch.shape._replace(members=1), inputs=inputs, extras=extras)


def _evenly_spaced(batch: Batch) -> list[Batch]:
    """Large samples one by one, if only then their frames can be read where they lie.

    That is so with members before leads, with a slice of the leads, and with a field that the samples share.
    """
    if batch.shape.samples > 1 and batch.is_large(math.prod(batch.shape[1:])):
        copied = [name for name in batch.inputs if has_values(name) and not batch.spacing(name)]
        copied = [name for name in copied if batch.inputs[name].shape[:3] != (1, 1, 1)]
        if copied and any(map(batch.first_sample().spacing, copied)):
            return [batch.part((slice(sample, sample + 1),)) for sample in range(batch.shape.samples)]
    return [batch]


def _map_blocks(batch: Batch, setup: Setup) -> Iterator[Batch]:
    """Equal blocks of leads and channels, each with all the samples, so that a map is added to only once."""
    _, leads, channels = batch.shape[:3]
    most = (_CPU_MAP_CELLS if batch.on_cpu else _ACCELERATOR_MAP_CELLS) // math.prod(batch.shape[-2:])
    most = 1 if batch.on_cpu and most < min(_LEAST_CPU_FRAMES, leads * channels) else most
    across = largest_divisor(channels, min(most, channels))
    along = largest_divisor(leads, min(most // channels, leads))
    if (along, across) == (leads, channels):
        yield batch
        return
    whole = batch.all_channels or (channels if setup.per_channel and across < channels else 0)
    for lead, channel in itertools.product(range(0, leads, along), range(0, channels, across)):
        block = batch.part((slice(None), slice(lead, lead + along), slice(channel, channel + across)))
        block.all_leads, block.all_channels = batch.all_leads or leads, whole
        block.first_channel += channel
        yield block
