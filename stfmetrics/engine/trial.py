"""Generated batches on which compiled code must agree with eager code: events, gaps and masks all over the grid."""

import math
from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from stfmetrics.engine.batch import Batch, spaced_strides
from stfmetrics.measure.fields import PARTNER, Scaling

# A prime, so that the pattern never lines up with rows or frames.
_PERIOD = 8191
_GAP_SHARE = 0.002


def generated_like(
    batch: Batch, frames: tuple[int, ...], landmarks: Collection[float], scaling: Scaling | None
) -> Batch:
    """A batch with this many samples, leads and channels, whose values lie around 0, 1 and the `landmarks`."""
    generator = torch.Generator().manual_seed(0)

    def uniform(count: int = _PERIOD) -> Tensor:
        return torch.rand(count, generator=generator, dtype=torch.float64, device="cpu")

    marks = torch.tensor(sorted({0.0, 1.0, *landmarks}), dtype=torch.float64, device="cpu")
    marks = torch.cat([marks[:1] - marks.diff()[:1] / 2, marks, marks[-1:] + marks.diff()[-1:] / 2])

    def around_marks(places: Tensor) -> Tensor:
        index = (places * (len(marks) - 1)).long()
        values = torch.lerp(marks[index], marks[index + 1], places * (len(marks) - 1) - index)
        return values.masked_fill(uniform() < _GAP_SHARE, math.nan)

    # Runs of like values make edges and objects, and not only noise.
    truth = (uniform() + uniform(_PERIOD // 8 + 1).repeat_interleave(8)[:_PERIOD] * 3) / 4
    mean, std = scaling[0] if scaling else (0.0, 1.0)
    patterns = {
        "target": (around_marks(truth) - mean) / std,
        "preds": (around_marks(0.6 * truth + 0.4 * uniform() ** 0.5) - mean) / std,
        "mask": uniform() > _GAP_SHARE,
        "weight": uniform() * (uniform() > _GAP_SHARE),
        "member_mask": torch.arange(_PERIOD, device="cpu") % 4 != 2,
        "channel": torch.arange(batch.shape.channels, device="cpu"),
    }
    inputs = {}
    for name, like in batch.inputs.items():
        own = name.removeprefix(PARTNER)
        pattern = patterns[own].roll(int(own != name)) if own in patterns else (around_marks(uniform()) - mean) / std
        pattern = (
            pattern if like.is_floating_point() or not pattern.is_floating_point() else pattern.nan_to_num().relu()
        )
        shape = (*((1, 1, 1) if name in batch.common else frames), *like.shape[3:])
        inputs[name] = _repeated(pattern.to(like.device, like.dtype), shape)
        if name in ("preds", "target") and like.shape[-2] > 1:
            # A block that differs in each frame, or the centres of mass would move by no more than their rounding.
            rows, columns = (
                torch.arange(size, device="cpu") < 0.4 * size * uniform(math.prod(frames))[:, None]
                for size in shape[-2:]
            )
            block = (rows[:, :, None] & columns[:, None]).view(*frames, *[1] * (len(shape) - 5), *shape[-2:])
            inputs[name].masked_fill_(block.to(like.device), pattern.nan_to_num().max().to(like.dtype).item())
        strides = spaced_strides(shape, batch.spacing(name), batch.member_spacing(name))
        if strides != inputs[name].stride():
            inputs[name] = like.new_empty_strided(shape, strides).copy_(inputs[name])
    extras = {
        name: _repeated(
            uniform().to(like.device) if like.is_floating_point() else like[:1].flatten(), (frames[0], *like.shape[1:])
        )
        for name, like in batch.extras.items()
    }
    shape = batch.shape._replace(samples=frames[0], leads=frames[1], channels=frames[2])
    return replace(batch, shape=shape, inputs=inputs, extras=extras)


def _repeated(pattern: Tensor, shape: tuple[int, ...]) -> Tensor:
    count = math.prod(shape)
    return pattern.repeat(math.ceil(count / len(pattern)))[:count].view(shape)
