"""Generated batches on which compiled code must agree with eager code: events, gaps and masks all over the grid."""

import math
from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from stfmetrics.engine.inputs import Batch
from stfmetrics.measure.fields import Scaling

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
        # Runs of like values make edges and objects, and not only noise.
        return values.masked_fill(uniform() < _GAP_SHARE, math.nan)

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
        pattern = patterns[name] if name in patterns else around_marks(uniform())
        pattern = (
            pattern if like.is_floating_point() or not pattern.is_floating_point() else pattern.nan_to_num().relu()
        )
        shape = (*((1, 1, 1) if name in batch.common else frames), *like.shape[3:])
        inputs[name] = _repeated(pattern.to(like.device, like.dtype), shape)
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
