"""The statistic protocol: a frozen object whose pure tensor function turns frames into a few sums."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform

import torch
from torch import Tensor

from stfmetrics.measure.arrays import Constant

if TYPE_CHECKING:
    from stfmetrics.measure.frames import Frames


class Shape(NamedTuple):
    """The size of a batch. `members` is 1 for a deterministic forecast."""

    samples: int
    leads: int
    channels: int
    members: int
    height: int
    width: int


class Peak(NamedTuple):
    """One number for each frame, shape (N,), of which the state keeps the maximum in place of the sum."""

    values: Tensor


Measured = Mapping[str, Tensor | Peak]


class Sums:
    """One statistic's sums and peaks, as attributes.

    The leading axes (replicate, lead, group, channel, region) are the core's, so a formula indexes only
    from the end, where the statistic's own axes are. A peak is a scalar.
    """

    def __init__(self, fields: Mapping[str, Tensor], siblings: Mapping["Statistic", "Sums"] | None = None) -> None:
        self.fields = fields
        self._siblings = {} if siblings is None else siblings

    def __getattr__(self, name: str) -> Tensor:
        try:
            return vars(self)["fields"][name]
        except KeyError:
            raise AttributeError(f"No sum is named {name!r}.") from None

    def of(self, statistic: "Statistic") -> "Sums":
        """The sums of another of the metric's statistics."""
        return self._siblings[statistic]

    def pooled(self) -> Self:
        """These sums and their siblings over all leads, with a lead axis of length 1."""
        siblings: dict[Statistic, Any] = {}
        for statistic, sums in self._siblings.items():
            fields = {name: x.sum(1, keepdim=True) if x.ndim else x for name, x in sums.fields.items()}
            siblings[statistic] = type(sums)(fields, siblings)
        return next(siblings[statistic] for statistic, sums in self._siblings.items() if sums is self)


@dataclass_transform(frozen_default=True)
class Statistic:
    """Subclass it, annotate the settings as in a dataclass, and write `measure`.

    Statistics of one class with equal settings are the same statistic, and a suite computes it once.
    """

    #: The class that presents the sums to a formula.
    sums_type: ClassVar[type[Sums]] = Sums
    #: `measure` needs all of a sample's leads together, and reads them with `Frames.by_lead`. One channel only.
    whole_samples: ClassVar[bool] = False
    #: It reads `Frames.members`, so the member count may not change.
    uses_members: ClassVar[bool] = False
    #: Its sums are multiplied by `sample_weight`.
    weighted: ClassVar[bool] = True
    #: Optional keywords of `update`: (batch, step) arrays, found among the sums that `per_frame` gets.
    series: ClassVar[tuple[str, ...]] = ()

    #: What its sums are found by in other ranks, checkpoints and files. Fix it with `class X(Statistic, name=...)`.
    saved_name: ClassVar[str] = ""
    #: Raise it, with `version=`, when the sums change their meaning.
    saved_version: ClassVar[int] = 1

    def __init_subclass__(cls, name: str | None = None, version: int = 1) -> None:
        cls.saved_name, cls.saved_version = name or cls.__name__, version
        dataclass(frozen=True)(cls)

    @property
    def span(self) -> int:
        """How many consecutive leads make one step of the result: 2 for a velocity."""
        return 1

    @property
    def pointwise(self) -> bool:
        """True if a cell's terms depend on that cell alone. Compiled, it then stores no maps and takes large tiles."""
        return False

    @property
    def compilable(self) -> bool:
        """False if `measure` reads values on the host, or has shapes that depend on them."""
        return not self.whole_samples

    @property
    def fields(self) -> Mapping[str, Constant | None]:
        """Further arrays laid out like the target, for `Frames.field`. `update` takes each None as a keyword."""
        return {}

    def measure(self, frames: "Frames") -> Measured:
        """Named sums of shape (N, region, ...) for N single-channel frames, as `frames.total` gives them."""
        raise NotImplementedError

    def per_frame(self, sums: Sums) -> Mapping[str, Tensor] | None:
        """Optionally, the terms to accumulate in place of `sums`, whose axes are (batch, lead, channel, region, ...).

        Channels are already pooled, unless `per_channel`. A frame with nothing scored must give zeros.
        """
        return None

    def rebase(self, sums: Sums, shifts: Sums) -> Mapping[str, Tensor] | None:
        """For sums taken about a peak: the sums that change when each peak rises by its entry in `shifts`."""
        return None

    def check(self, shape: Shape) -> None:
        """Raise a `ValueError` if a batch of this shape cannot be measured."""

    def passes(self, shape: Shape) -> int:
        """About how many tensor operations `measure` makes over a frame. It decides when compiling will pay."""
        return 10

    def maps(self, shape: Shape) -> int:
        """About how many frame-sized arrays `measure` holds at once. It bounds the size of a tile."""
        return 4

    def compiled_maps(self, shape: Shape) -> int:
        """About how many it holds when compiled, where a map is freed later or never made."""
        return 0 if self.pointwise else self.maps(shape)

    def width(self, shape: Shape) -> int:
        """About how many sums `measure` gives for a frame and region. It bounds how many wait to be added."""
        return 8


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """A quotient that is NaN, never infinite, where it is undefined."""
    return numerator / denominator.masked_fill(denominator == 0, torch.nan)


def require_one_channel(shape: Shape, quantity: str) -> None:
    if shape.channels != 1:
        raise ValueError(
            f"This score takes one channel of {quantity}, but the data has {shape.channels}. "
            "Select that channel, or correct `layout=`."
        )


class Coverage(Statistic, name="coverage", version=2):
    """What every metric keeps: its frames, its scored cells, and how many others had no finite forecast."""

    pointwise = True
    weighted = False

    def measure(self, frames: "Frames") -> Measured:
        broken = frames.broken_cells()
        return {"frames": torch.ones_like(broken), "broken": broken, "cells": frames.cells}

    def passes(self, shape: Shape) -> int:
        return 6

    def width(self, shape: Shape) -> int:
        return 3


COVERAGE = Coverage()
