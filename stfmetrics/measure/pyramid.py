"""Frames at half their resolution, for scores that look at several scales."""

from dataclasses import replace

import torch
from torch import Tensor

from stfmetrics.measure.frames import Frames, History
from stfmetrics.measure.maps import stored
from stfmetrics.measure.regions import Cells


def halved(frames: Frames) -> Frames:
    """The means of the scored cells in 2 x 2 blocks, as frames with no regions. An odd side starts with a zero.

    A block is scored if any of its cells is, and weighs as those do on average.
    """
    scored = frames.scored_map
    size = 4 if frames.scored is None else (4 - _block_sums(1 - scored)).clamp(min=1)
    inputs = {name: _block_sums(getattr(frames, name)) / size for name in ("preds", "target")}
    if frames.weights is not None:
        inputs["weight"] = _block_sums(scored * frames.weights) / _block_sums(scored).clamp(min=1)
    elif frames.scored is not None:
        inputs["mask"] = _block_sums(scored).clamp(max=1)
    form = replace(frames._form, cells=Cells(), scaling=None, kept={})
    return Frames({name: stored(values) for name, values in inputs.items()}, form, History())


def _block_sums(values: Tensor) -> Tensor:
    height, width = values.shape[1:]
    values = torch.nn.functional.pad(values, (width % 2, 0, height % 2, 0)) if height % 2 or width % 2 else values
    rows = stored(values[:, 0::2] + values[:, 1::2])
    return rows[..., 0::2] + rows[..., 1::2]
