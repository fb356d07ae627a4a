"""One update's arrays in the standard axis order, and views of parts of them."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from stfmetrics.measure.arrays import send
from stfmetrics.measure.fields import PARTNER
from stfmetrics.measure.statistic import Shape

# A sample with fewer values is sooner copied than scored in a call of its own.
_LARGE_SAMPLE = 2**20


def has_values(name: str) -> bool:
    """Whether an input is a field in the data's terms, which may have gaps, and not a mask or the like."""
    return name.removeprefix(PARTNER) not in ("mask", "weight", "member_mask", "channel", "softness")


@dataclass
class Batch:
    shape: Shape
    device: torch.device
    #: What the frames are cut from, by name. Each starts with (sample, lead, channel), of full length or 1.
    inputs: dict[str, Tensor]
    #: The inputs that are the same for every frame.
    common: frozenset[str] = frozenset()
    #: What goes with each sample: `sample_weight` (sample, lead, channel or 1), `sample_id` (sample,), any series
    #: (sample, step), and `slot` (sample, lead), the place among the state's leads and groups.
    extras: dict[str, Tensor] = field(default_factory=dict)
    #: If the batch holds only some of the state's leads or channels, how many those are. Else 0.
    all_leads: int = 0
    all_channels: int = 0
    first_channel: int = 0
    #: It is scored for a loss, whose gradient goes back into its fields.
    keeps_graph: bool = False
    #: Counts of bad values that were on an accelerator, by the message that `compute()` will raise.
    faults: dict[str, Tensor] = field(default_factory=dict)

    def require(self, valid: Tensor, message: str) -> Tensor:
        """Raise now if the values are on the CPU. Elsewhere that would wait, so count them for `compute()`."""
        if not valid.is_cpu:
            self.faults[message] = (~valid).sum()
        elif not valid.all():
            raise ValueError(message)
        return send(valid, self.device)

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def is_large(self, sample_values: int) -> bool:
        return sample_values >= _LARGE_SAMPLE and self.on_cpu

    def signature(self) -> Hashable:
        """All that a plan depends on, which the count of samples is not part of."""
        inputs = tuple(
            (name, x.dtype, x.shape[3:], self.spacing(name), self.member_spacing(name))
            for name, x in self.inputs.items()
        )
        extras = tuple((name, x.shape[1:]) for name, x in self.extras.items())
        whole = self.all_leads, self.all_channels
        return self.shape[1:], self.device, inputs, self.common, extras, whole, self.keeps_graph

    def spacing(self, name: str) -> int:
        """How many values lie from one of an input's frames to the next, or 0 if they must be copied to be used."""
        values = self.inputs[name]
        if name not in self.common and values.shape[:3] != self.shape[:3]:
            return 0
        size = math.prod(values.shape[3:])
        if values.is_contiguous():
            return size
        # Frames with gaps between them, such as one channel of many.
        axes = [(length, step) for length, step in zip(values.shape[:3], values.stride(), strict=False) if length > 1]
        is_even = all(outer == length * step for (_, outer), (length, step) in itertools.pairwise(axes))
        if not (self.on_cpu and axes and is_even):
            return 0
        is_usable = self.member_spacing(name) or (axes[-1][1] > size and values[0, 0, 0].is_contiguous())
        return axes[-1][1] if is_usable else 0

    def member_spacing(self, name: str) -> int:
        """How far apart a frame's members lie, if a large sample has other frames between them. Else 0."""
        values = self.inputs[name]
        if values.ndim < 6 or not self.is_large(values.shape[3] * values.stride(3)):
            return 0
        members = values[0, 0, 0]
        return values.stride(3) if members[0].is_contiguous() and not members.is_contiguous() else 0

    def part(self, index: tuple[slice, ...]) -> "Batch":
        """Some of the samples, of their leads, and of their channels."""
        if not index:
            return self

        def cut(values: Tensor) -> Tensor:
            return values[
                tuple(part if size > 1 else slice(None) for part, size in zip(index, values.shape, strict=False))
            ]

        inputs, extras = {name: cut(x) for name, x in self.inputs.items()}, self.extras
        if len(index) > 1 and "slot" not in extras:
            extras = {"slot": torch.arange(self.shape.leads, device=self.device).expand(self.shape[:2])} | extras
        shape = Shape._make(inputs["target"].shape[:3] + self.shape[3:])
        return replace(self, shape=shape, inputs=inputs, extras={k: cut(x) for k, x in extras.items()})

    def first_sample(self) -> "Batch":
        return self.part((slice(1),))

    def as_single_frames(self) -> "Batch":
        """Each frame as a sample of its own, if that takes no copy. Tiles may then end anywhere."""
        if not all(map(self.spacing, self.inputs)):
            return self
        inputs = {name: x.view(-1, 1, 1, *x.shape[3:]) for name, x in self.inputs.items()}
        shape = Shape._make(inputs["target"].shape[:3] + self.shape[3:])
        return Batch(shape, self.device, inputs, self.common, keeps_graph=self.keeps_graph)


def spaced_strides(shape: tuple[int, ...], spacing: int, member_spacing: int) -> tuple[int, ...]:
    """The strides of a (sample, lead, channel, ...) input whose frames and members are this far apart."""
    leading = (math.prod(shape[axis + 1 : 3]) * (spacing or math.prod(shape[3:])) for axis in range(3))
    inner = [math.prod(shape[axis + 1 :]) for axis in range(3, len(shape))]
    return (*leading, member_spacing, *inner[1:]) if spacing and member_spacing else (*leading, *inner)
