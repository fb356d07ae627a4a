"""Cuts a batch of any layout into runs of contiguous frames, copying little at a time."""

import itertools
import math
from collections.abc import Iterator, Mapping

from torch import Tensor

from stfmetrics.engine.kernel import Kernel, Measurements, join

# On a CPU a copy of this size is still in the cache when the kernel reads it.
_CPU_COPY_BYTES = 12 * 2**20


def measure_batch(kernel: Kernel, operands: Mapping[str, Tensor], memory: int) -> Measurements:
    """Measure every frame, in (batch, lead, channel) order."""
    task = kernel.task
    frames = tuple(operands["target"].shape[:3])
    common = {name: operands[name][0, 0].contiguous() for name in task.common}
    full = {name: x if x.shape[:3] == frames else x.expand(*frames, *x.shape[3:]) for name, x in operands.items()}
    copied = sum(
        x.numel() * x.element_size() for name, x in full.items() if name not in common and not x.is_contiguous()
    )
    limit = min(memory // 3, _CPU_COPY_BYTES) if task.device.type == "cpu" else memory // 3
    if copied <= limit:
        slabs = [full]
    else:
        most = max(limit * math.prod(frames) // copied, task.shape.leads)
        slabs = [{name: x[index] for name, x in full.items()} for index in _slabs(frames, most)]
    return join(
        [
            kernel(
                {name: common[name] if name in common else x.contiguous().flatten(0, 2) for name, x in slab.items()},
                memory - min(copied, limit),
            )
            for slab in slabs
        ]
    )


def _slabs(frames: tuple[int, ...], most: int) -> Iterator[tuple[slice, ...]]:
    """Consecutive blocks of at most `most` frames, as equal as they can be."""
    axis = next(axis for axis in range(3) if math.prod(frames[axis + 1 :]) <= most)
    pieces = math.ceil(frames[axis] / (most // math.prod(frames[axis + 1 :])))
    step = math.ceil(frames[axis] / pieces)
    for outer in itertools.product(*map(range, frames[:axis])):
        for start in range(0, frames[axis], step):
            yield (*(slice(index, index + 1) for index in outer), slice(start, start + step))
