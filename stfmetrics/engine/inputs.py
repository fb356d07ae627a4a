"""The arguments of one `update`, checked and viewed in the standard axis order."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from stfmetrics.engine.batch import Batch
from stfmetrics.engine.cutting import cut
from stfmetrics.engine.setup import Setup
from stfmetrics.measure.arrays import as_tensor, send
from stfmetrics.measure.statistic import Field, Shape, Statistic

KEYWORDS = ("mask", "sample_weight", "lead", "group", "sample_id", "member_mask")


def read_batches(
    setup: Setup,
    statistics: Collection[Statistic],
    preds: Any,
    target: Any,
    keywords: Mapping[str, Any],
    keeps_graph: bool = False,
) -> list[Batch]:
    """The batch, or the parts of it that are scored one after another."""
    batch = _read_fields(setup, as_tensor(preds, "preds", keeps_graph), as_tensor(target, "target", keeps_graph))
    batch.keeps_graph = keeps_graph
    if math.prod(batch.shape) == 0:
        return [batch]
    _read_channels(batch, setup)
    for statistic in statistics:
        if keywords.get("lead") is not None and (statistic.span > 1 or statistic.reads_history):
            raise ValueError("A score that spans leads cannot take `lead=`. Pass all the leads in one update.")
        statistic.check(batch.shape)
    setup.cells.check(batch.shape[-2:])
    if (mask := keywords.get("mask")) is not None:
        _read_mask(batch, setup, mask)
    if (weight := keywords.get("sample_weight")) is not None:
        _read_weight(batch, setup, weight)
    if (present := keywords.get("member_mask")) is not None:
        _read_member_mask(batch, setup, statistics, present)
    if batch.inputs.keys() & {"mask", "weight"} and any(statistic.reads_channels for statistic in statistics):
        raise ValueError(
            "This score takes whole frames, so it does not take `mask`, or a `sample_weight` that varies within a "
            "frame. Crop the frames instead, or weigh whole frames."
        )
    _read_slots(batch, setup, _read_lead(batch, setup, keywords.get("lead")), keywords.get("group"))
    _read_sample_id(batch, setup, keywords.get("sample_id"))
    for statistic in statistics:
        for further in statistic.fields:
            _read_field(batch, setup, further, keywords)
        for name in statistic.series:
            if keywords.get(name) is not None:
                _read_series(batch, name, keywords[name], batch.shape.leads - statistic.span + 1)
    if (softness := keywords.get("softness")) is not None:
        batch.inputs["softness"] = torch.full((1,) * 5, softness, dtype=torch.float64, device=batch.device)
    return cut(batch, setup, statistics)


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
        batch.inputs["channel"] = torch.arange(channels, device=batch.device).view(1, 1, -1)
    if setup.select is not None:
        if outside := [
            place for place in (*setup.select, *(setup.partners or ())) if not -channels <= place < channels
        ]:
            raise ValueError(
                f"The channel at position {outside[0]} is selected, but the data has {channels}, counted from 0. "
                "Correct `select=`, or `layout=`."
            )
        batch.shape = batch.shape._replace(channels=len(setup.select))


def _read_lead(batch: Batch, setup: Setup, lead: Any) -> int:
    given = batch.shape.leads
    if lead is None:
        if setup.leads is not None and given != len(setup.leads):
            raise ValueError(
                f"The data has {given} leads, but `leads` has {len(setup.leads)}. "
                "Correct `leads=` or `layout=`, or pass `lead=k` to score some of the leads."
            )
        return 0
    if setup.leads is None:
        raise ValueError("`lead=` needs the full number of leads. Pass `leads=` to the constructor.")
    first = lead.item() if getattr(lead, "ndim", None) == 0 else lead
    if isinstance(first, bool) or not isinstance(first, int) or first < 0:
        raise ValueError(f"`lead` must be a whole number of at least 0, not {lead!r}.")
    if first + given > len(setup.leads):
        raise ValueError(
            f"`lead={lead}` with {given} frames runs past the {len(setup.leads)} leads. `lead` counts from 0."
        )
    batch.all_leads = len(setup.leads)
    return int(first)


def _like_target(batch: Batch, setup: Setup, given: Any, name: str, short_form: str) -> Tensor:
    """View an argument that has every axis of the target, or else just the axes in `short_form`."""
    values = as_tensor(given, name)
    sizes = dict(zip("BTCHP" if setup.layout.has_points else "BTCHW", batch.inputs["target"].shape, strict=True))
    short_form = "P" if setup.layout.has_points and short_form == "HW" else short_form
    short_shape = tuple(sizes[axis] for axis in short_form)
    if values.ndim == len(setup.layout.target):
        viewed = setup.layout.view(values, name)
        # With `select`, it may have only the selected channels.
        lengths = zip(viewed.shape, sizes.values(), batch.shape[:3] + batch.shape[-2:], strict=True)
        if all(size in (1, full, selected) for size, full, selected in lengths):
            return viewed
    elif values.shape == short_shape:
        return values[tuple(slice(None) if axis in short_form else None for axis in sizes)]
    raise ValueError(
        f"`{name}` has shape {tuple(values.shape)}. It must be {short_shape}, or have every axis of the target "
        f"{tuple(sizes[axis] for axis in setup.layout.target)}, each of that length or of 1."
    )


def _read_field(batch: Batch, setup: Setup, further: Field, keywords: Mapping[str, Any]) -> None:
    given, lead = keywords.get(further.keyword), keywords.get("lead")
    if further.fixed is not None:
        given = further.fixed.on(batch.device, further.fixed.values.dtype)
    elif further.entry is not None:
        given = given.get(further.entry) if isinstance(given, Mapping) else None
    if given is None:
        passed = "array" if further.entry is None else f"{{{further.entry!r}: array}}"
        raise ValueError(
            f"This score needs `{further.label}`. Pass `{further.keyword}={passed}` to the constructor or to `update`."
        )
    values, axes = as_tensor(given, further.label), setup.layout.target
    has_leads = "T" in axes and values.ndim == len(axes)
    if lead is not None and has_leads and values.shape[axes.index("T")] == len(setup.leads or ()):
        values = values.narrow(axes.index("T"), int(lead), batch.shape.leads)
    batch.inputs[further.name] = send(_like_target(batch, setup, values, further.label, "HW"), batch.device)


def _read_series(batch: Batch, name: str, given: Any, steps: int) -> None:
    values = as_tensor(given, name)
    if values.shape != (batch.shape.samples, steps):
        raise ValueError(f"`{name}` must have shape {(batch.shape.samples, steps)}, not {tuple(values.shape)}.")
    batch.extras[name] = send(values, batch.device, torch.float64)


def _flags(batch: Batch, mask: Tensor, message: str) -> Tensor:
    if mask.dtype != torch.bool:
        chosen = mask == 1
        batch.require(chosen | (mask == 0), message)
        mask = chosen
    # Bytes convert to floats five times faster than booleans do.
    return send(mask, batch.device).view(torch.uint8)


def _read_mask(batch: Batch, setup: Setup, given: Any) -> None:
    message = "`mask` must hold only True and False. Pass fractions as `sample_weight`."
    batch.inputs["mask"] = _flags(batch, _like_target(batch, setup, given, "mask", "HW"), message)


def _read_member_mask(batch: Batch, setup: Setup, statistics: Collection[Statistic], given: Any) -> None:
    mask, shape = as_tensor(given, "member_mask"), (batch.shape.samples, batch.shape.members)
    needs = [statistic.least_members for statistic in statistics if statistic.uses_members]
    if not setup.layout.has_members:
        raise ValueError("`member_mask` is for an ensemble, so `layout` needs an M axis, as in 'BMTCHW'.")
    if not all(needs):
        raise ValueError(
            "This score needs every member of every sample, as a rank histogram and a reliability curve do, so it "
            "does not take `member_mask`. Score ensembles of each size apart, or leave that score out."
        )
    if mask.shape != shape and not ("B" not in setup.layout.preds and mask.shape == shape[1:]):
        raise ValueError(f"`member_mask` must have shape {shape} (batch, member), not {tuple(mask.shape)}.")
    flags = _flags(batch, mask, "`member_mask` must hold only True and False.")
    batch.inputs["member_mask"] = flags.reshape(shape[0], 1, 1, shape[1], 1, 1)
    least = max(needs, default=1)
    enough = (mask.reshape(shape) != 0).sum(1) >= least
    if (weight := batch.extras.get("sample_weight")) is not None:
        enough = send(enough, batch.device) | (weight.amax((1, 2)) == 0)
    batch.require(
        enough,
        f"`member_mask` leaves a sample with fewer than the {least} member(s) that this score needs. "
        "Drop such samples with a `sample_weight` of 0.",
    )


def _read_weight(batch: Batch, setup: Setup, given: Any) -> None:
    weight = _like_target(batch, setup, given, "sample_weight", "B")
    weight = weight if weight.is_floating_point() else weight.float()
    batch.require((weight >= 0) & (weight < math.inf), "`sample_weight` must be finite and not negative.")
    weight = send(weight, batch.device)
    # A frame weighs as much as its heaviest cell, so that scores formed for each frame have a weight too.
    heaviest = weight.amax((-2, -1) if setup.per_channel else (-3, -2, -1), keepdim=True)
    if heaviest.shape != weight.shape:
        batch.inputs["weight"] = weight / heaviest.where(heaviest > 0, 1).to(
            torch.promote_types(weight.dtype, torch.float32)
        )
    batch.extras["sample_weight"] = heaviest[..., 0, 0].double().expand(*batch.shape[:2], -1)


def _whole_numbers(given: Any, name: str, shapes: Collection[tuple[int, ...]]) -> Tensor:
    values = torch.atleast_1d(as_tensor(given, name))
    if values.is_floating_point() or tuple(values.shape) not in shapes:
        raise ValueError(
            f"`{name}` must hold integers in shape {' or '.join(map(str, shapes))}, "
            f"not {values.dtype} in shape {tuple(values.shape)}."
        )
    return values.long()


def _read_slots(batch: Batch, setup: Setup, first_lead: int, given: Any) -> None:
    group = _read_group(batch, setup, given)
    if group is not None or batch.all_leads:
        leads = torch.arange(first_lead, first_lead + batch.shape.leads, device=batch.device)
        slots = leads if group is None else leads * len(setup.groups or ()) + group
        batch.extras["slot"] = slots.expand(batch.shape[:2])


def _read_group(batch: Batch, setup: Setup, given: Any) -> Tensor | None:
    if setup.groups is None:
        if given is not None:
            raise ValueError("`group` needs `groups=` in the constructor: a count, or a list of names.")
        return None
    if given is None:
        raise ValueError("`groups=` was set, so `update` needs `group=`, of shape (batch,) or (batch, lead).")
    samples, leads = batch.shape[:2]
    group = _whole_numbers(given, "group", [(samples,), (samples, leads)]).reshape(samples, -1)
    valid = batch.require(
        (group >= 0) & (group < len(setup.groups)),
        "`group` is out of range. It must be a label in `groups` or, if those are names, a position.",
    )
    return send(group, batch.device) * valid


def _read_sample_id(batch: Batch, setup: Setup, given: Any) -> None:
    if not setup.bootstrap:
        return
    if given is None:
        raise ValueError(
            "`bootstrap=` was set, so `update` needs `sample_id=`, of shape (batch,): "
            "each sample's index in the data set, or one id for each block of correlated samples."
        )
    batch.extras["sample_id"] = send(_whole_numbers(given, "sample_id", [batch.shape[:1]]), batch.device)
