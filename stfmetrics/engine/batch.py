"""The arguments of one `update`, checked and viewed in the standard axis order."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from stfmetrics.core import options
from stfmetrics.engine.setup import Setup
from stfmetrics.measure.arrays import as_tensor, send
from stfmetrics.measure.statistic import Shape, Statistic

KEYWORDS = ("mask", "sample_weight", "lead", "group", "sample_id")


@dataclass
class Batch:
    shape: Shape
    device: torch.device
    #: What the frames are cut from, by name. Each starts with (batch, lead, channel), of full length or 1.
    operands: dict[str, Tensor]
    lead: int | None = None
    weight: Tensor | None = None  # (batch, lead, channel or 1)
    group: Tensor | None = None  # (batch, lead)
    sample_id: Tensor | None = None  # (batch,)
    series: dict[str, Tensor] = field(default_factory=dict)  # (batch, step)
    #: Counts of bad values that were on an accelerator, by the message that `compute()` will raise.
    faults: dict[str, Tensor] = field(default_factory=dict)

    def require(self, valid: Tensor, message: str) -> Tensor:
        """Raise now if the values are on the CPU. Elsewhere that would wait, so count them for `compute()`."""
        if not valid.is_cpu:
            self.faults[message] = (~valid).sum()
        elif not valid.all():
            raise ValueError(message)
        return send(valid, self.device)


def read_batch(
    setup: Setup, statistics: Collection[Statistic], preds: Any, target: Any, keywords: Mapping[str, Any]
) -> Batch:
    batch = _read_fields(setup, as_tensor(preds, "preds"), as_tensor(target, "target"))
    if math.prod(batch.shape) == 0:
        return batch
    for statistic in statistics:
        if keywords.get("lead") is not None and (statistic.span > 1 or statistic.whole_samples):
            raise ValueError("A score that spans leads cannot take `lead=`. Pass all the leads in one update.")
        statistic.check(batch.shape)
    setup.cells.check(batch.shape[-2:])
    _read_channels(batch, setup)
    _read_lead(batch, setup, keywords.get("lead"))
    if (mask := keywords.get("mask")) is not None:
        _read_mask(batch, setup, mask)
    if (weight := keywords.get("sample_weight")) is not None:
        _read_weight(batch, setup, weight)
    _read_group(batch, setup, keywords.get("group"))
    _read_sample_id(batch, setup, keywords.get("sample_id"))
    for statistic in statistics:
        for name, fixed in statistic.fields.items():
            given = keywords.get(name) if fixed is None else fixed.on(batch.device, fixed.values.dtype)
            _read_field(batch, setup, name, given)
        for name in statistic.series:
            if keywords.get(name) is not None:
                _read_series(batch, name, keywords[name], batch.shape.leads - statistic.span + 1)
    return batch


def _read_fields(setup: Setup, preds: Tensor, target: Tensor) -> Batch:
    layout = setup.layout
    device = target.device if preds.is_cpu else preds.device
    forecast, truth = layout.view(preds, "preds"), layout.view(target, "target")
    samples, leads, channels, height, width = truth.shape
    members = forecast.shape[3] if layout.has_members else 1
    if (forecast.shape[:3] + forecast.shape[4:] if layout.has_members else forecast.shape) != truth.shape:
        raise ValueError(
            f"`preds` has shape {tuple(preds.shape)} ({layout.preds}) and `target` has shape {tuple(target.shape)} "
            f"({layout.target}). Their axes must match, since nothing is broadcast: reshape or `expand` one of them."
        )
    if forecast.device != truth.device:
        forecast, truth = send(forecast, device), send(truth, device)
    return Batch(Shape(samples, leads, channels, members, height, width), device, {"preds": forecast, "target": truth})


def _read_channels(batch: Batch, setup: Setup) -> None:
    channels = batch.shape.channels
    by_channel = setup.denormalize if setup.denormalize and len(setup.denormalize) > 1 else None
    for name, entries in (("channels", setup.channels), ("denormalize", by_channel)):
        if entries is not None and len(entries) != channels:
            raise ValueError(
                f"`{name}` is for {len(entries)} channels, but the data has {channels}. Correct it, or `layout=`."
            )
    if by_channel:
        batch.operands["channel"] = torch.arange(channels, device=batch.device).view(1, 1, -1)


def _read_lead(batch: Batch, setup: Setup, lead: Any) -> None:
    given = batch.shape.leads
    if lead is None:
        if setup.leads is not None and given != len(setup.leads):
            raise ValueError(
                f"The data has {given} leads, but `leads` has {len(setup.leads)}. "
                "Correct `leads=` or `layout=`, or pass `lead=k` to score some of the leads."
            )
        return
    if setup.leads is None:
        raise ValueError("`lead=` needs the full number of leads. Pass `leads=` to the constructor.")
    batch.lead = options.count(lead, "lead", least=0)
    if batch.lead + given > len(setup.leads):
        raise ValueError(
            f"`lead={lead}` with {given} frames runs past the {len(setup.leads)} leads. `lead` counts from 0."
        )


def _like_target(batch: Batch, setup: Setup, given: Any, name: str, short_form: str) -> Tensor:
    """View an argument that has every axis of the target, or else just the axes in `short_form`."""
    values = as_tensor(given, name)
    sizes = dict(zip("BTCHW", batch.operands["target"].shape, strict=True))
    short_shape = tuple(sizes[axis] for axis in short_form)
    if values.ndim == len(setup.layout.target):
        viewed = setup.layout.view(values, name)
        if all(size in (1, full) for size, full in zip(viewed.shape, sizes.values(), strict=True)):
            return viewed
    elif values.shape == short_shape:
        return values[tuple(slice(None) if axis in short_form else None for axis in sizes)]
    raise ValueError(
        f"`{name}` has shape {tuple(values.shape)}. It must be {short_shape}, or have every axis of the target "
        f"{tuple(sizes[axis] for axis in setup.layout.target)}, each of that length or of 1."
    )


def _read_field(batch: Batch, setup: Setup, name: str, given: Any) -> None:
    # A constant's name ends with its hash, to keep two of them apart.
    keyword = name.split()[0]
    if given is None:
        raise ValueError(f"This score needs `{keyword}`. Pass it to the constructor or to `update`.")
    values, axes = as_tensor(given, keyword), setup.layout.target
    has_leads = batch.lead is not None and "T" in axes and values.ndim == len(axes)
    if has_leads and values.shape[axes.index("T")] == len(setup.leads or ()):
        values = values.narrow(axes.index("T"), batch.lead or 0, batch.shape.leads)
    batch.operands[name] = send(_like_target(batch, setup, values, keyword, "HW"), batch.device)


def _read_series(batch: Batch, name: str, given: Any, steps: int) -> None:
    values = as_tensor(given, name)
    if values.shape != (batch.shape.samples, steps):
        raise ValueError(f"`{name}` must have shape {(batch.shape.samples, steps)}, not {tuple(values.shape)}.")
    batch.series[name] = send(values, batch.device, torch.float64)


def _read_mask(batch: Batch, setup: Setup, given: Any) -> None:
    mask = _like_target(batch, setup, given, "mask", "HW")
    if mask.dtype != torch.bool:
        chosen = mask == 1
        batch.require(chosen | (mask == 0), "`mask` must hold only True and False. Pass fractions as `sample_weight`.")
        mask = chosen
    # Bytes convert to floats five times faster than booleans do.
    batch.operands["mask"] = send(mask, batch.device).view(torch.uint8)


def _read_weight(batch: Batch, setup: Setup, given: Any) -> None:
    weight = _like_target(batch, setup, given, "sample_weight", "B")
    weight = weight if weight.is_floating_point() else weight.float()
    batch.require((weight >= 0) & (weight < math.inf), "`sample_weight` must be finite and not negative.")
    weight = send(weight, batch.device)
    # A frame weighs as much as its heaviest cell, so that scores formed for each frame have a weight too.
    heaviest = weight.amax((-2, -1) if setup.per_channel else (-3, -2, -1), keepdim=True)
    if heaviest.shape != weight.shape:
        batch.operands["weight"] = weight / heaviest.where(heaviest > 0, 1).to(
            torch.promote_types(weight.dtype, torch.float32)
        )
    batch.weight = heaviest[..., 0, 0].double().expand(*batch.shape[:2], -1)


def _whole_numbers(given: Any, name: str, shapes: Collection[tuple[int, ...]]) -> Tensor:
    values = torch.atleast_1d(as_tensor(given, name))
    if values.is_floating_point() or tuple(values.shape) not in shapes:
        raise ValueError(
            f"`{name}` must hold integers in shape {' or '.join(map(str, shapes))}, "
            f"not {values.dtype} in shape {tuple(values.shape)}."
        )
    return values.long()


def _read_group(batch: Batch, setup: Setup, given: Any) -> None:
    if setup.groups is None:
        if given is not None:
            raise ValueError("`group` needs `groups=` in the constructor: a count, or a list of names.")
        return
    if given is None:
        raise ValueError("`groups=` was set, so `update` needs `group=`, of shape (batch,) or (batch, lead).")
    samples, leads = batch.shape[:2]
    group = _whole_numbers(given, "group", [(samples,), (samples, leads)]).reshape(samples, -1)
    valid = batch.require(
        (group >= 0) & (group < len(setup.groups)),
        "`group` is out of range. It must be a label in `groups` or, if those are names, a position.",
    )
    batch.group = (send(group, batch.device) * valid).expand(samples, leads)


def _read_sample_id(batch: Batch, setup: Setup, given: Any) -> None:
    if not setup.bootstrap:
        return
    if given is None:
        raise ValueError(
            "`bootstrap=` was set, so `update` needs `sample_id=`, of shape (batch,): "
            "each sample's index in the data set, or one id for each block of correlated samples."
        )
    batch.sample_id = send(_whole_numbers(given, "sample_id", [batch.shape[:1]]), batch.device)
